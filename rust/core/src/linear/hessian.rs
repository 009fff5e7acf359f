//! Weighted sums of the rows' outer products: the Hessian of a loss.

use oxsvm_plugin::RowBuffer;
use oxsvm_simd::headroom::zeros;
use oxsvm_simd::{Aligned, Panels, Real, transpose, vectorized};

use super::design::{Design, add_to, part_rows};
use super::loss::HessianTerm;
use crate::Result;
use crate::runtime::{Run, map};

/// Dense rows in one matrix product, and lines of its result at a time.
const BLOCK: usize = 384;
const LINES: usize = 48;

/// The columns that a Hessian is over, in order. The intercept comes after them.
pub struct Selection<'a> {
    pub columns: &'a [u32],
    /// Each column's index among them, or `u32::MAX`.
    pub index_of: &'a [u32],
}

pub fn by_row(terms: &[HessianTerm]) -> impl Iterator<Item = &[HessianTerm]> {
    terms.chunk_by(|a, b| a.row == b.row)
}

/// The [`outer_products`] of one output, kept up to date by adding only what changed.
#[derive(Default)]
pub struct Hessian {
    pub sums: Vec<f64>,
    terms: Vec<HessianTerm>,
    /// The most terms that `sums` has held since it was last made afresh.
    peak: usize,
    /// Whether any of `sums` came from single precision.
    is_single: bool,
}

impl Hessian {
    /// The `selection` must be the same each time.
    pub fn update(
        &mut self,
        design: &Design,
        terms: Vec<HessianTerm>,
        selection: Option<&Selection>,
        single: bool,
        run: &Run,
    ) -> Result<()> {
        let products =
            |terms: &[HessianTerm]| outer_products(design, terms, selection, single, run);
        let changes = difference(&terms, &self.terms);
        self.peak = self.peak.max(terms.len());
        // Taking most of a sum away would leave mostly its rounding error, and a narrower smoothing
        // magnifies that.
        let is_stale = 16 * terms.len() < self.peak || (self.is_single && !single);
        self.is_single = single;
        if self.sums.is_empty() || changes.len() >= terms.len() || is_stale {
            (self.sums, self.peak) = (products(&terms)?, terms.len());
        } else {
            add_to(&mut self.sums, &products(&changes)?);
        }
        self.terms = terms;
        Ok(())
    }
}

/// What must be added to the `old` Hessian terms to give the `new` ones.
fn difference(new: &[HessianTerm], old: &[HessianTerm]) -> Vec<HessianTerm> {
    let negated = |term: &HessianTerm| HessianTerm { value: -term.value, ..*term };
    let (mut changes, mut old) = (Vec::new(), old.iter().peekable());
    for term in new {
        while let Some(gone) = old.next_if(|other| other.row < term.row) {
            changes.push(negated(gone));
        }
        let value =
            term.value - old.next_if(|other| other.row == term.row).map_or(0.0, |same| same.value);
        changes.extend((value != 0.0).then_some(HessianTerm { value, ..*term }));
    }
    changes.extend(old.map(negated));
    changes
}

/// Far from the optimum, `rows_per_weight` rows can stand for all in a Hessian of `size` weights for
/// each of the `coupled` outputs. Returns their terms, or all if that would save little.
pub fn sample(
    design: &Design,
    terms: &[HessianTerm],
    size: usize,
    coupled: usize,
    rows_per_weight: usize,
) -> Vec<HessianTerm> {
    let is_coupled = coupled > 1;
    let count = |(rows, products), row: &[HessianTerm]| {
        (rows + 1.0, products + (row.len() * (row.len() + 1) / 2) as f64)
    };
    let (rows, products) = match is_coupled {
        true => by_row(terms).fold((0.0, 0.0), count),
        false => (terms.len() as f64, terms.len() as f64),
    };
    let wanted = (rows_per_weight * size * coupled + 500) as f64;
    // A sample would miss the rare columns of sparse data.
    if (design.matrix.is_sparse() && !is_coupled)
        || rows < 1.5 * wanted
        || products * design.shape.outer_cost() < 3.0 * rows * design.shape.product_cost()
    {
        return terms.to_vec();
    }
    let sampled = |term: &&HessianTerm| {
        f64::from(term.row.wrapping_mul(0x9E37_79B9)) < wanted / rows * f64::from(u32::MAX)
    };
    let scaled = |term: &HessianTerm| HessianTerm { value: term.value * rows / wanted, ..*term };
    terms.iter().filter(sampled).map(scaled).collect()
}

/// Σ value * x xᵀ over `terms`, with the bias last in x. Entry (i, j ≥ i) is at `i * size + j`.
/// `single` allows products in single precision.
pub fn outer_products(
    design: &Design,
    terms: &[HessianTerm],
    selection: Option<&Selection>,
    single: bool,
    run: &Run,
) -> Result<Vec<f64>> {
    let size = selection.map_or(design.width(), |selection| selection.columns.len()) + 1;
    let cycles = terms.len() as f64 * design.shape.outer_cost();
    let parts = map(cycles, terms.chunks(part_rows(terms.len(), cycles, size * size)), |terms| {
        let (mut sums, mut scratch) = (zeros(size * size), Aligned::default());
        for terms in terms.chunks(BLOCK) {
            match design.matrix.is_sparse() {
                true => add_sparse(design, terms, selection, size, &mut sums),
                false if single => {
                    add_dense::<f32>(design, terms, selection, size, &mut sums, &mut scratch)
                }
                false => add_dense::<f64>(design, terms, selection, size, &mut sums, &mut scratch),
            }
            run.check()?;
        }
        Ok(sums)
    })?;
    let total = parts.into_iter().reduce(|mut total, part| {
        add_to(&mut total, &part);
        total
    });
    Ok(total.unwrap_or_else(|| zeros(size * size)))
}

fn add_sparse(
    design: &Design,
    terms: &[HessianTerm],
    selection: Option<&Selection>,
    size: usize,
    sums: &mut [f64],
) {
    let (mut buffer, mut entries) = (RowBuffer::default(), Vec::new());
    for term in terms {
        let row = design.row(term.row as usize, &mut buffer);
        entries.clear();
        entries.extend(
            row.indices.unwrap_or_default().iter().zip(row.values).map(|(&j, &x)| (j as usize, x)),
        );
        if let Some(selection) = selection {
            entries.iter_mut().for_each(|entry| entry.0 = selection.index_of[entry.0] as usize);
            entries.retain(|entry| entry.0 != u32::MAX as usize);
        }
        entries.sort_unstable_by_key(|entry| entry.0);
        entries.push((size - 1, design.bias()));
        // Four lines at a time spill a little below the diagonal, but make fewer short loops.
        for first in (0..entries.len()).step_by(4) {
            let line = |k: usize| {
                entries.get(first + k).map_or((0, 0.0), |&(i, x)| (i * size, term.value * x))
            };
            let lines = [line(0), line(1), line(2), line(3)];
            for &(j, y) in &entries[first..] {
                lines.iter().for_each(|&(start, scale)| sums[start + j] += scale * y);
            }
        }
    }
}

fn add_dense<T: Real>(
    design: &Design,
    terms: &[HessianTerm],
    selection: Option<&Selection>,
    size: usize,
    sums: &mut [f64],
    scratch: &mut Aligned<f64>,
) {
    let (count, stride, mut buffer) =
        (terms.len(), size.next_multiple_of(32), RowBuffer::default());
    let scratch: &mut [T] =
        bytemuck::cast_slice_mut(scratch.scratch(2 * size * count + LINES * stride));
    let (by_row, rest) = scratch.split_at_mut(size * count);
    let (by_column, products) = rest.split_at_mut(size * count);
    vectorized!(|_| for (term, line) in terms.iter().zip(by_row.chunks_mut(size)) {
        let values = design.row(term.row as usize, &mut buffer).values;
        match selection {
            Some(selection) => line
                .iter_mut()
                .zip(selection.columns)
                .for_each(|(out, &j)| *out = T::of(values[j as usize])),
            None => line.iter_mut().zip(values).for_each(|(out, &x)| *out = T::of(x)),
        }
        line[size - 1] = T::of(design.bias());
    });
    let panels = Panels::from_lines(by_row, size);
    transpose((count, size), |i| &by_row[i * size..], by_column, |j| j * count);
    let factors: Vec<T> = terms.iter().map(|term| T::of(term.value)).collect();
    vectorized!(|_| for column in by_column.chunks_mut(count) {
        column.iter_mut().zip(&factors).for_each(|(x, &factor)| *x *= factor);
    });
    for first in (0..size).step_by(LINES) {
        let lines: Vec<&[T]> = by_column.chunks(count).skip(first).take(LINES).collect();
        let start = first / 32 * 32;
        panels.dots(&lines, start..size, None, products, stride);
        vectorized!(
            |_| for (i, line) in (first..).zip(products.chunks(stride).take(lines.len())) {
                sums[i * size..][i..size]
                    .iter_mut()
                    .zip(&line[i - start..])
                    .for_each(|(sum, x)| *sum += x.wide());
            }
        );
    }
}
