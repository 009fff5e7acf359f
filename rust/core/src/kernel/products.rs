//! What sweeps are used for: writing blocks out, and multiplying them by a vector.

use std::ops::Range;

use oxsvm_simd::{Real, Strided, add_line_dots, transpose};

use super::external::add_expanded;
use super::gauss_transform::GaussTransform;
use super::{Columns, Gram, Term, TileValues};
use crate::Result;
use crate::plan::Expansion;
use crate::runtime::{Run, for_each, task_rows};

/// Columns packed at a time for a product: enough to hide the cost of fetching each row.
const PRODUCT_SPAN: usize = 1024;
/// With this few rows it is they that get packed, which symmetry allows.
const FEW_ROWS: usize = 32;
/// Rows in a task: enough to hide the cost of laying out each sparse panel.
const TASK_ROWS: usize = 2048;

impl<T: Real> TileValues<'_, T> {
    /// Writes the value at (row, column) to `out[start(row) + column]`.
    pub(crate) fn copy_to(&self, out: &mut [T], start: impl Fn(usize) -> usize) {
        for row in self.rows.clone() {
            out[start(row)..][self.columns.clone()].copy_from_slice(self.line(row));
        }
    }

    /// Adds Σ value * `factors[column]` over some of the tile's `columns` to `sums[row * step]`.
    pub(crate) fn add_dots(
        &self,
        columns: Range<usize>,
        factors: &[T],
        sums: &mut [f64],
        step: usize,
    ) {
        let lines = Strided {
            values: &self.values[columns.start - self.columns.start..],
            stride: self.stride,
        };
        let sums = Strided { values: &mut sums[self.rows.start * step..], stride: step };
        let add = if self.exponents { add_line_dots::<T, true> } else { add_line_dots::<T, false> };
        add(lines, self.rows.len(), &factors[columns], sums);
    }

    /// Writes the value at (row, column) to `out[start(column) + row]`.
    pub(crate) fn transpose_to(&self, out: &mut [T], start: impl Fn(usize) -> usize) {
        let start = |j| start(self.columns.start + j) + self.rows.start;
        transpose(
            (self.rows.len(), self.columns.len()),
            |i| &self.values[i * self.stride..],
            out,
            start,
        );
    }
}

impl Gram<'_> {
    /// [`Self::sweep`], as a part of `run`.
    pub(crate) fn visit<T: Real>(
        &self,
        rows: &[u32],
        columns: &Columns<T>,
        run: &Run,
        mut take: impl FnMut(TileValues<T>),
    ) -> Result<()> {
        if !matches!(self, Self::Precomputed(_)) {
            run.count_values(rows.len() * columns.count());
        }
        self.sweep(rows, columns, &mut |tile| {
            take(tile);
            run.check()
        })
    }

    /// What a product over so many `rows` costs, if some summand can be expanded.
    pub(crate) fn expansion(&self, rows: usize) -> Option<Expansion> {
        let mut found = Expansion { cycles: 0.0, rest: 0.0 };
        for (_, part) in self.summands() {
            match part {
                Self::Plugin(data) if let [build @ ..f64::INFINITY, row] = data.expansion => {
                    found.cycles += build + rows as f64 * row
                }
                _ => found.rest += part.cost(),
            }
        }
        (found.cycles > 0.0).then_some(found)
    }

    /// Writes the block row by row, on this thread.
    pub(crate) fn write<T: Real>(
        &self,
        rows: &[u32],
        columns: &Columns<T>,
        out: &mut [T],
        stride: usize,
    ) -> Result<()> {
        self.sweep(rows, columns, &mut |tile| {
            tile.copy_to(out, |row| row * stride);
            Ok(())
        })
    }

    /// Writes the block of `rows` and `columns` to `out`, whose rows may be padded.
    pub fn fill<T: Real>(
        &self,
        rows: &[u32],
        columns: &Columns<T>,
        out: &mut [T],
        run: &Run,
    ) -> Result<()> {
        let stride = (out.len() / rows.len().max(1)).max(1);
        let height = task_rows(rows.len(), 12, TASK_ROWS);
        let cycles = (rows.len() * columns.count()) as f64 * self.cost();
        for_each(cycles, rows.chunks(height).zip(out.chunks_mut(height * stride)), |(rows, out)| {
            self.visit(rows, columns, run, |tile| tile.copy_to(out, |row| row * stride))
        })
    }

    /// `out[r] += Σ K(rows[r], sample) * factor` over the `terms`, with no block stored.
    pub fn add_product<T: Real>(
        &self,
        rows: &[u32],
        terms: &[Term],
        out: &mut [f64],
        run: &Run,
    ) -> Result<()> {
        if let Self::Precomputed(precomputed) = self {
            return precomputed.add_product(rows, terms, out, run);
        }
        if let Self::Plugin(data) = self
            && add_expanded(data, rows, terms, out, run)?
        {
            return Ok(());
        }
        if self.splits() {
            return self.summands().into_iter().try_for_each(|(weight, part)| {
                part.add_product::<T>(
                    rows,
                    &Vec::from_iter(terms.iter().map(|t| (t.0, weight * t.1))),
                    out,
                    run,
                )
            });
        }
        if let Some(vectors) = self.linear() {
            return vectors.add_linear_product(rows, terms, out, run);
        }
        if let (Self::Vectors(vectors), true) = (self, T::SINGLE)
            && let Some(grid) = GaussTransform::new(vectors, terms, rows.len())
        {
            run.note(|| "route: fast Gauss transform".into());
            return grid.add_sums(rows, out, run);
        }
        if rows.len() <= FEW_ROWS {
            let (columns, samples) =
                (self.columns::<T>(rows)?, Vec::from_iter(terms.iter().map(|term| term.0)));
            return self.visit(&samples, &columns, run, |tile| {
                for row in tile.rows.clone() {
                    let sums = out[tile.columns.clone()].iter_mut().zip(tile.line(row));
                    sums.for_each(|(sum, value)| *sum += terms[row].1 * value.wide());
                }
            });
        }
        for terms in terms.chunks(PRODUCT_SPAN) {
            let (mut samples, mut factors): (Vec<u32>, Vec<T>) =
                terms.iter().map(|&(sample, factor)| (sample, T::of(factor))).unzip();
            if let Self::Vectors(_) = self {
                // The tile computes whole vectors anyway, and a ragged end would slow each sum.
                samples.resize(terms.len().next_multiple_of(8), samples[0]);
                factors.resize(samples.len(), T::default());
            }
            let columns = self.columns::<T>(&samples)?.fused();
            let height = task_rows(rows.len(), 12, TASK_ROWS);
            let cycles = (rows.len() * samples.len()) as f64 * self.cost();
            for_each(cycles, rows.chunks(height).zip(out.chunks_mut(height)), |(rows, out)| {
                self.visit(rows, &columns, run, |tile| {
                    tile.add_dots(tile.columns.clone(), &factors, out, 1)
                })
            })?;
        }
        Ok(())
    }
}
