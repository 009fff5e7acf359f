//! Every kernel value among some samples, computed once.

use oxsvm_plugin::{Layout, Matrix, Values};
use oxsvm_simd::{Aligned, Real, transpose};

use crate::Result;
use crate::error::aligned;
use crate::kernel::{Gram, Lookup};
use crate::run::{Run, for_each};

/// Rows that are computed together.
const STRIP: usize = 64;

pub struct Table {
    values: Square,
    side: usize,
    /// By sample.
    places: Vec<u32>,
}

enum Square {
    Single(Aligned<f32>),
    Double(Aligned<f64>),
}

impl Table {
    /// `None` if the time ran out first.
    pub fn new(gram: &Gram, samples: &[u32], single: bool, run: &Run) -> Result<Option<Self>> {
        let values = match single {
            true => fill(gram, samples, run)?.map(Square::Single),
            false => fill(gram, samples, run)?.map(Square::Double),
        };
        let mut places = vec![0; samples.iter().max().map_or(0, |&last| last as usize + 1)];
        (0..).zip(samples).for_each(|(place, &sample)| places[sample as usize] = place);
        Ok(values.map(|values| Self { values, side: samples.len(), places }))
    }

    pub fn gram(&self) -> Gram<'_> {
        let values = match &self.values {
            Square::Single(values) => Values::Single((**values).into()),
            Square::Double(values) => Values::Double((**values).into()),
        };
        let matrix =
            Matrix { rows: self.side, columns: self.side, values, layout: Layout::RowMajor };
        Gram::Lookup(Lookup { matrix, places: Some(&self.places) })
    }
}

/// Computes one triangle and mirrors it.
fn fill<T: Real>(gram: &Gram, samples: &[u32], run: &Run) -> Result<Option<Aligned<T>>> {
    let side = samples.len();
    let mut table = aligned::<T>(side, side, "the kernel cache")?;
    let strip = if let Gram::Function(_) = gram { 4 * STRIP } else { STRIP };
    let cycles = (side * side) as f64 * gram.cost();
    for_each(cycles, table.chunks_mut(strip * side).enumerate(), |(index, lines)| {
        let first = index * strip;
        let columns = gram.columns::<T>(&samples[first..side.min(first + strip)])?;
        for start in (first..side).step_by(4096).take_while(|_| !run.out_of_time()) {
            gram.sweep(&samples[start..side.min(start + 4096)], &columns, &mut |tile| {
                tile.transpose_to(lines, |column| column * side + start);
                run.check()
            })?;
        }
        Ok(())
    })?;
    if run.out_of_time() {
        return Ok(None);
    }
    mirror(&mut table, side, 0)?;
    Ok(Some(table))
}

/// Copies the upper triangle to the lower, in the square whose rows `lines` start at row `first`.
fn mirror<T: Real>(lines: &mut [T], side: usize, first: usize) -> Result<()> {
    let half = lines.len() / side / 2;
    if half == 0 {
        return Ok(());
    }
    let (top, bottom) = lines.split_at_mut(half * side);
    let cycles = (half * half) as f64;
    for_each(cycles, bottom.chunks_mut(STRIP * side).enumerate(), |(index, lines)| {
        let (count, column) = (lines.len() / side, first + half + index * STRIP);
        transpose((half, count), |i| &top[i * side + column..], lines, |j| j * side + first);
        Ok(())
    })?;
    for_each(cycles, [(top, first), (bottom, first + half)].into_iter(), |(lines, first)| {
        mirror(lines, side, first)
    })
}
