//! Every kernel value among some samples, computed once.

use std::any::Any;

use oxsvm_plugin::{Layout, Matrix, Values};
use oxsvm_simd::{Aligned, INDEX_SPAN, Real, transpose};

use crate::Result;
use crate::kernel::{GRAIN, Gram, Lookup};
use crate::run::{Run, for_each};

/// Rows that are computed together.
const STRIP: usize = 64;

/// Rows are padded to whole vectors.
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
    /// `None` if the time ran out first. It takes over the memory of an `old` table of its shape.
    pub(crate) fn new(
        gram: &Gram,
        samples: &[u32],
        single: bool,
        old: Option<Self>,
        run: &Run,
    ) -> Result<Option<Self>> {
        let is_single = |old: &Self| old.values::<f32>().is_some();
        let old = old.filter(|old| old.side == samples.len() && is_single(old) == single);
        let (side, stride) = (samples.len(), samples.len().next_multiple_of(GRAIN));
        let mut values = match old {
            Some(old) => old.values,
            None if single => Square::Single(Aligned::zeroed(side * stride)),
            None => Square::Double(Aligned::zeroed(side * stride)),
        };
        match &mut values {
            Square::Single(values) => fill(gram, samples, values, run)?,
            Square::Double(values) => fill(gram, samples, values, run)?,
        }
        let mut places = vec![0; samples.iter().max().map_or(0, |&last| last as usize + 1)];
        (0..).zip(samples).for_each(|(place, &sample)| places[sample as usize] = place);
        Ok((!run.out_of_time()).then_some(Self { values, side, places }))
    }

    /// Computes the values among `samples` again, in double precision before they are rounded.
    pub fn refine(&mut self, gram: &Gram, mut samples: Vec<u32>, run: &Run) -> Result<()> {
        samples.sort_by_key(|&sample| self.place(sample));
        let (places, stride) =
            (Vec::from_iter(samples.iter().map(|&s| self.place(s))), self.stride());
        let Square::Single(values) = &mut self.values else { return Ok(()) };
        let columns = gram.columns::<f64>(&samples)?;
        let lines = values.chunks_mut(stride).enumerate();
        let mut lines = Vec::from_iter(lines.filter(|line| places.binary_search(&line.0).is_ok()));
        let cycles = 2.0 * (samples.len() as f64).powi(2) * gram.cost();
        for_each(
            cycles,
            samples.chunks(4 * STRIP).zip(lines.chunks_mut(4 * STRIP)),
            |(rows, lines)| {
                gram.sweep(rows, &columns, &mut |tile| {
                    for row in tile.rows.clone() {
                        let pairs = places[tile.columns.clone()].iter().zip(tile.line(row));
                        pairs.for_each(|(&place, &value)| lines[row].1[place] = value as f32);
                    }
                    run.check()
                })
            },
        )
    }

    /// All the values, if they are of this type.
    pub fn values<T: Real>(&self) -> Option<&[T]> {
        let values: &dyn Any = match &self.values {
            Square::Single(values) => values,
            Square::Double(values) => values,
        };
        values.downcast_ref::<Aligned<T>>().map(|values| &values[..])
    }

    /// The number of a sample's row, and of its column.
    pub fn place(&self, sample: u32) -> usize {
        self.places[sample as usize] as usize
    }

    pub fn stride(&self) -> usize {
        self.side.next_multiple_of(GRAIN)
    }

    pub fn gram(&self) -> Gram<'_> {
        let values = match &self.values {
            Square::Single(values) => Values::Single((**values).into()),
            Square::Double(values) => Values::Double((**values).into()),
        };
        let matrix =
            Matrix { rows: self.side, columns: self.stride(), values, layout: Layout::RowMajor };
        Gram::Lookup(Lookup { matrix, places: Some(&self.places) })
    }
}

/// Computes one triangle and mirrors it.
fn fill<T: Real>(gram: &Gram, samples: &[u32], table: &mut [T], run: &Run) -> Result<()> {
    let (side, stride) = (samples.len(), samples.len().next_multiple_of(GRAIN));
    let strip = match gram {
        Gram::Function(_) => 4 * STRIP,
        // An index of sparse columns pays best on many, but threads need strips to share.
        Gram::Vectors(_) if !gram.is_dense() => {
            (side / 12).next_multiple_of(STRIP).clamp(STRIP, INDEX_SPAN)
        }
        _ => STRIP,
    };
    let cycles = (side * side) as f64 * gram.cost();
    for_each(cycles, table.chunks_mut(strip * stride).enumerate(), |(index, lines)| {
        let first = index * strip;
        let columns = gram.columns::<T>(&samples[first..side.min(first + strip)])?;
        for start in (first..side).step_by(4096).take_while(|_| !run.out_of_time()) {
            gram.sweep(&samples[start..side.min(start + 4096)], &columns, &mut |tile| {
                tile.transpose_to(lines, |column| column * stride + start);
                run.check()
            })?;
        }
        Ok(())
    })?;
    if run.out_of_time() { Ok(()) } else { mirror(table, stride, 0) }
}

/// Copies the upper triangle to the lower, in the square whose rows `lines` start at row `first`.
fn mirror<T: Real>(lines: &mut [T], stride: usize, first: usize) -> Result<()> {
    let half = lines.len() / stride / 2;
    if half == 0 {
        return Ok(());
    }
    let (top, bottom) = lines.split_at_mut(half * stride);
    let cycles = (half * half) as f64;
    for_each(cycles, bottom.chunks_mut(STRIP * stride).enumerate(), |(index, lines)| {
        let (count, column) = (lines.len() / stride, first + half + index * STRIP);
        transpose((half, count), |i| &top[i * stride + column..], lines, |j| j * stride + first);
        Ok(())
    })?;
    for_each(cycles, [(top, first), (bottom, first + half)].into_iter(), |(lines, first)| {
        mirror(lines, stride, first)
    })
}
