//! The Newton direction from a system with one unknown a Hessian term, if those are fewer than
//! weights.
//!
//! The Hessian is P + AᵀS⁻¹A, where P is the penalty and a row of A is one Hessian term. By Woodbury's
//! identity its inverse is P⁻¹ − P⁻¹Aᵀ(S + AP⁻¹Aᵀ)⁻¹AP⁻¹.

use oxsvm_plugin::{Matrix, RowBuffer};
use oxsvm_simd::headroom::zeros;
use oxsvm_simd::vectorized;

use super::direction::System;
use crate::Result;
use crate::data::rows::{add_row, dot_row};
use crate::kernel::{Formula, Gram, Vectors};
use crate::linalg::Cholesky;
use crate::linear::hessian::by_row;
use crate::linear::loss::HessianTerm;
use crate::runtime::Run;

/// The subtraction loses as many digits as the Hessian's trace has.
const LARGEST_TRACE: f64 = 1e9;

/// A row of A: a sample's score in one output, less its score in another if outputs are coupled.
struct Contrast {
    /// Among the rows with curvature.
    row: usize,
    output: usize,
    base: Option<usize>,
    softness: f64,
}

impl Contrast {
    fn terms(&self) -> impl Iterator<Item = (usize, f64)> {
        [(self.output, 1.0)].into_iter().chain(self.base.map(|base| (base, -1.0)))
    }

    fn overlap(&self, other: &Self) -> f64 {
        let same = |a: Option<usize>, b: Option<usize>| f64::from(a.is_some() && a == b);
        let (own, theirs) = (Some(self.output), Some(other.output));
        same(own, theirs) + same(self.base, other.base)
            - same(own, other.base)
            - same(self.base, theirs)
    }
}

/// Replaces `vector` with the direction, or returns false if this is not the best way to it.
pub fn solve(system: &System, vector: &mut [f64], run: &Run) -> Result<bool> {
    let (design, coupled) = (system.design, system.outputs > 1);
    let count = system.terms.len() - if coupled { system.rows() } else { 0 };
    if !design.shape.suits_woodbury(count, system.rows(), vector.len())
        || system.intercept_penalty == 0.0
    {
        return Ok(false);
    }
    let rows: Vec<u32> = by_row(system.terms).map(|terms| terms[0].row).collect();
    let (side, leverage) = (design.width() + 1, design.bias() / system.intercept_penalty);
    let products = products(system, &rows, run)?;
    let contrasts = contrasts(system);
    let entry = |i: usize, j: usize| {
        let (a, b) = (&contrasts[i], &contrasts[j]);
        let own = if a.row == b.row { a.softness } else { 0.0 };
        a.overlap(b) * (products[a.row * rows.len() + b.row] + leverage + own)
    };
    let trace: f64 = (0..count).map(|i| entry(i, i) / contrasts[i].softness).sum();
    let factor = (trace < LARGEST_TRACE).then(|| Cholesky::new(count, entry, 0.0, 1));
    let Some(factor) = factor.flatten() else { return Ok(false) };
    run.note(|| "route: Woodbury's identity".into());

    vector.chunks_mut(side).for_each(|weights| weights[side - 1] /= system.intercept_penalty);
    let (mut shares, mut buffer) = (vec![0.0; count], RowBuffer::default());
    vectorized!(|simd| for (contrast, share) in contrasts.iter().zip(&mut shares) {
        let row = design.row(rows[contrast.row] as usize, &mut buffer);
        for (output, sign) in contrast.terms() {
            let weights = &vector[output * side..][..side];
            *share += sign * (dot_row(simd, row, weights) + design.bias() * weights[side - 1]);
        }
    });
    factor.solve(&mut shares);
    vectorized!(|simd| for (contrast, share) in contrasts.iter().zip(shares) {
        let row = design.row(rows[contrast.row] as usize, &mut buffer);
        for (output, sign) in contrast.terms() {
            let weights = &mut vector[output * side..][..side];
            add_row(simd, weights, -sign * share, row);
            weights[side - 1] -= sign * share * leverage;
        }
    });
    Ok(true)
}

fn contrasts(system: &System) -> Vec<Contrast> {
    let of_row = |(row, terms): (usize, &'_ [HessianTerm])| {
        let base = (system.outputs > 1).then_some(terms[0].output as usize);
        let contrast = |term: &HessianTerm| Contrast {
            row,
            output: term.output as usize,
            base,
            softness: system.inverse_curvature / term.value,
        };
        terms[usize::from(base.is_some())..].iter().map(contrast).collect::<Vec<_>>()
    };
    by_row(system.terms).enumerate().flat_map(of_row).collect()
}

/// The dot products among `rows`.
fn products(system: &System, rows: &[u32], run: &Run) -> Result<Vec<f64>> {
    let (width, mut buffer) = (system.design.width(), RowBuffer::default());
    let mut values = zeros(rows.len() * width);
    for (&row, line) in rows.iter().zip(values.chunks_mut(width.max(1))) {
        system.design.row(row as usize, &mut buffer).for_each(|column, x| line[column] = x);
    }
    let matrix = Matrix::dense(&values, rows.len(), width);
    let gram = Gram::Vectors(Vectors::new(Formula::Linear { centred: false }, matrix));
    let (all, mut out) = (Vec::from_iter(0..rows.len() as u32), zeros(rows.len().pow(2)));
    gram.fill_square(&all, &mut out, run)?;
    Ok(out)
}
