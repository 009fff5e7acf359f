//! What sweeps are used for: writing blocks out, and multiplying them by a vector.

use oxsvm_simd::{Real, dot, vectorized};

use super::{Columns, Gram, Tile};
use crate::Result;
use crate::run::{Run, for_each, task_rows};

/// Columns packed at a time for a product: enough to hide the cost of fetching each row.
const PRODUCT_SPAN: usize = 1024;
/// Rows in a task: enough to hide the cost of laying out each sparse panel.
const TASK_ROWS: usize = 2048;

impl<T: Real> Tile<'_, T> {
    fn copy_to(&self, out: &mut [T], stride: usize) {
        for row in self.rows.clone() {
            out[row * stride..][self.columns.clone()].copy_from_slice(self.line(row));
        }
    }

    /// Writes the value at (row, column) to `out[start(column) + row]`.
    pub(crate) fn transpose_to(&self, out: &mut [T], start: impl Fn(usize) -> usize) {
        for (offset, column) in self.columns.clone().enumerate() {
            let line = &mut out[start(column)..][self.rows.clone()];
            let values = &self.values[offset..];
            line.iter_mut().enumerate().for_each(|(row, out)| *out = values[row * self.stride]);
        }
    }
}

impl Gram<'_> {
    /// Writes the block row by row, on this thread.
    pub(super) fn write<T: Real>(
        &self,
        rows: &[u32],
        columns: &Columns<T>,
        out: &mut [T],
        stride: usize,
    ) -> Result<()> {
        self.sweep(rows, columns, &mut |tile| {
            tile.copy_to(out, stride);
            Ok(())
        })
    }

    /// Writes the block of `rows` and `columns` to `out`, row by row.
    pub fn fill<T: Real>(
        &self,
        rows: &[u32],
        columns: &Columns<T>,
        out: &mut [T],
        run: &Run,
    ) -> Result<()> {
        let (stride, height) = (columns.count().max(1), task_rows(rows.len(), 12, TASK_ROWS));
        let cycles = out.len() as f64 * self.cost();
        for_each(cycles, rows.chunks(height).zip(out.chunks_mut(height * stride)), |(rows, out)| {
            self.sweep(rows, columns, &mut |tile| {
                tile.copy_to(out, stride);
                run.check()
            })
        })
    }

    /// `out[r] += Σ K(rows[r], sample) * factor` over the `terms`, with no block stored.
    pub fn add_product<T: Real>(
        &self,
        rows: &[u32],
        terms: &[(u32, f64)],
        out: &mut [f64],
        run: &Run,
    ) -> Result<()> {
        if let Self::Lookup(lookup) = self {
            return lookup.add_product(rows, terms, out, run);
        }
        if let Some(vectors) = self.linear() {
            return vectors.add_linear_product(rows, terms, out, run);
        }
        for terms in terms.chunks(PRODUCT_SPAN) {
            let (mut samples, mut factors): (Vec<u32>, Vec<T>) =
                terms.iter().map(|&(sample, factor)| (sample, T::of(factor))).unzip();
            if let Self::Vectors(_) = self {
                // The tile computes whole vectors anyway, and a ragged end would slow each sum.
                samples.resize(terms.len().next_multiple_of(8), samples[0]);
                factors.resize(samples.len(), T::default());
            }
            let columns = self.columns::<T>(&samples)?;
            let height = task_rows(rows.len(), 12, TASK_ROWS);
            let cycles = (rows.len() * samples.len()) as f64 * self.cost();
            for_each(cycles, rows.chunks(height).zip(out.chunks_mut(height)), |(rows, out)| {
                self.sweep(rows, &columns, &mut |tile| {
                    let factors = &factors[tile.columns.clone()];
                    vectorized!(simd => for row in tile.rows.clone() {
                        out[row] += dot(simd, tile.line(row), factors).wide();
                    });
                    run.check()
                })
            })?;
        }
        Ok(())
    }
}
