//! Every kernel value among some samples, computed once.

use std::any::Any;

use oxsvm_plugin::{Layout, Matrix, Values};
use oxsvm_simd::{Aligned, Real};

use super::ErrorBounds;
use crate::Result;
use crate::kernel::{GRAIN, Gram, Precomputed};
use crate::plan::Precision;
use crate::runtime::{Run, for_each};

/// Rows that are computed together.
const STRIP: usize = 256;
/// The error bound from which a sample's RBF values lose a digit.
const FAR: f64 = 10.0;

/// Rows are padded to whole vectors.
pub struct GramMatrix {
    values: Square,
    side: usize,
    /// By sample.
    indices: Vec<u32>,
}

enum Square {
    Single(Aligned<f32>),
    Double(Aligned<f64>),
}

impl GramMatrix {
    pub fn new(gram: &Gram, samples: &[u32], precision: Precision, run: &Run) -> Result<Self> {
        let values = match precision {
            Precision::Double => Square::Double(fill(gram, samples, run)?),
            _ => Square::Single(fill(gram, samples, run)?),
        };
        let mut indices = vec![0; samples.iter().max().map_or(0, |&last| last as usize + 1)];
        (0..).zip(samples).for_each(|(index, &sample)| indices[sample as usize] = index);
        Ok(Self { values, side: samples.len(), indices })
    }

    /// Computes the RBF values among far `samples` again, in double precision before they are
    /// rounded. Only two far samples that are near each other lose many digits.
    pub fn refine(
        &mut self,
        gram: &Gram,
        samples: &[u32],
        bounds: &mut ErrorBounds,
        run: &Run,
    ) -> Result<()> {
        let (stride, far) = (self.stride(), FAR.max(bounds.typical));
        let Square::Single(values) = &mut self.values else { return Ok(()) };
        let is_far = |index: &usize| bounds.of(samples[*index]) > far;
        let indices = Vec::from_iter((0..self.side).filter(is_far));
        let mut lines =
            Vec::from_iter(values.chunks_mut(stride).enumerate().filter(|line| is_far(&line.0)));
        let chosen = Vec::from_iter(indices.iter().map(|&index| samples[index]));
        let (columns, cycles) =
            (gram.columns::<f64>(&chosen)?, 2.0 * (chosen.len() as f64).powi(2) * gram.cost());
        bounds.cap(far);
        for_each(cycles, chosen.chunks(STRIP).zip(lines.chunks_mut(STRIP)), |(rows, lines)| {
            gram.visit(rows, &columns, run, |tile| {
                for row in tile.rows.clone() {
                    let pairs = indices[tile.columns.clone()].iter().zip(tile.line(row));
                    pairs.for_each(|(&index, &value)| lines[row].1[index] = value as f32);
                }
            })
        })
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
    pub fn index_of(&self, sample: u32) -> usize {
        self.indices[sample as usize] as usize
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
        Gram::Precomputed(Precomputed { matrix, indices: Some(&self.indices) })
    }
}

fn fill<T: Real>(gram: &Gram, samples: &[u32], run: &Run) -> Result<Aligned<T>> {
    let mut values = Aligned::zeroed(samples.len() * samples.len().next_multiple_of(GRAIN));
    run.begin_storing();
    gram.fill_mirrored(samples, &mut values, run)?;
    run.report_stored(1.0);
    Ok(values)
}
