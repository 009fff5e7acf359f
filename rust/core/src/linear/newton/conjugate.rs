//! The Newton direction by conjugate gradients, for when there are too many weights to factor.

use oxsvm_plugin::RowBuffer;
use oxsvm_simd::vectorized;

use super::direction::System;
use crate::Result;
use crate::data::rows::{add_row, dot_row};
use crate::linalg::conjugate_gradient;
use crate::linear::design::{add_to, part_rows};
use crate::linear::hessian::by_row;
use crate::linear::loss::HessianTerm;
use crate::runtime::{Run, map};

const MOST_STEPS: usize = 1000;
/// The share of the squared residual to get down to. A looser direction understates what Newton's
/// method has left to gain, so the smoothing narrows too soon and hard problems take far longer.
const REDUCTION: f64 = 0.002;

impl System<'_> {
    /// Adds to `sums` what `add` gives for runs of whole rows.
    fn add_terms(
        &self,
        sums: &mut [f64],
        add: impl Fn(&[HessianTerm], &mut [f64]) + Sync,
        run: &Run,
    ) -> Result<()> {
        let (cycles, size) =
            (2.0 * self.terms.len() as f64 * self.design.shape.product_cost(), sums.len());
        let height = part_rows(self.design.len(), cycles, size);
        if height >= self.design.len() {
            add(self.terms, sums);
            return run.check();
        }
        let start = |row: usize| self.terms.partition_point(|term| (term.row as usize) < row);
        let parts = map(cycles, (0..self.design.len()).step_by(height), |first| {
            let mut part = vec![0.0; size];
            add(&self.terms[start(first)..start(first + height)], &mut part);
            run.check().map(|()| part)
        })?;
        parts.iter().for_each(|part| add_to(sums, part));
        Ok(())
    }

    /// Adds these terms' part of the Hessian times `vector`.
    fn add_product(&self, terms: &[HessianTerm], vector: &[f64], sums: &mut [f64]) {
        let (width, bias) = (self.design.width(), self.design.bias());
        let (mut buffer, softness) = (RowBuffer::default(), 1.0 / self.inverse_curvature);
        if self.outputs == 1 {
            // Short rows take less time than setting up the loops over outputs.
            return vectorized!(|simd| for term in terms {
                let row = self.design.row(term.row as usize, &mut buffer);
                let factor =
                    (dot_row(simd, row, vector) + bias * vector[width]) * (term.value * softness);
                add_row(simd, sums, factor, row);
                sums[width] += bias * factor;
            });
        }
        let mut scores = Vec::new();
        vectorized!(|simd| for terms in by_row(terms) {
            let row = self.design.row(terms[0].row as usize, &mut buffer);
            scores.clear();
            for term in terms {
                let weights = &vector[term.output as usize * (width + 1)..];
                scores.push(dot_row(simd, row, weights) + bias * weights[width]);
            }
            let mean = scores.iter().sum::<f64>() / scores.len() as f64;
            for (term, score) in terms.iter().zip(&scores) {
                let sums = &mut sums[term.output as usize * (width + 1)..];
                let factor = (score - mean) * (term.value * softness);
                add_row(simd, sums, factor, row);
                sums[width] += bias * factor;
            }
        });
    }

    /// The inverse of a diagonal preconditioner. The Hessian's whole diagonal would spread the many
    /// eigenvalues that equal the penalty, so only columns far above the usual size are scaled.
    fn preconditioner(&self, size: usize, run: &Run) -> Result<Vec<f64>> {
        let (side, mut diagonal) = (self.design.width() + 1, vec![0.0; size]);
        let add_squares = |terms: &[HessianTerm], sums: &mut [f64]| {
            let mut buffer = RowBuffer::default();
            for term in terms {
                let sums = &mut sums[term.output as usize * side..];
                self.design
                    .row(term.row as usize, &mut buffer)
                    .for_each(|j, x| sums[j] += term.value * x * x);
                sums[side - 1] += term.value * self.design.bias();
            }
        };
        self.add_terms(&mut diagonal, add_squares, run)?;
        let mut sizes: Vec<f64> =
            diagonal.iter().copied().filter(|&x| x > 0.0).chain([0.0]).collect();
        let middle = sizes.len() / 2;
        let usual =
            sizes.select_nth_unstable_by(middle, f64::total_cmp).1.max(self.inverse_curvature);
        Ok(diagonal.into_iter().map(|x| 1.0 / (1.0 + x / (10.0 * usual))).collect())
    }

    /// Solves roughly.
    pub(super) fn iterate(
        &self,
        residual: Vec<f64>,
        penalties: &[f64],
        run: &Run,
    ) -> Result<Vec<f64>> {
        let multiply = |vector: &[f64], out: &mut [f64]| {
            vectorized!(|_| for ((out, x), penalty) in out.iter_mut().zip(vector).zip(penalties) {
                *out = penalty * x;
            });
            self.add_terms(out, |terms, sums| self.add_product(terms, vector, sums), run)
        };
        let inverse = self.preconditioner(residual.len(), run)?;
        let most_steps = (2 * self.terms.len().min(residual.len()) + 10).min(MOST_STEPS);
        conjugate_gradient(residual, multiply, &inverse, REDUCTION, most_steps, run)
    }
}
