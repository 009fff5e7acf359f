//! The Newton direction: by a Cholesky factor if there are few weights, else by
//! [`conjugate`](super::conjugate) gradients.

use super::woodbury;
use crate::Result;
use crate::linalg::Cholesky;
use crate::linear::design::Design;
use crate::linear::hessian::{Hessian, by_row, outer_products, sample};
use crate::linear::loss::HessianTerm;
use crate::plan::linear::Direction;
use crate::runtime::{Run, map};

/// Far from the optimum, a Hessian from this many rows for each weight is good enough.
const ROWS_PER_WEIGHT: usize = 4;
/// Single precision will do while the trace is below this: its error is then small beside the
/// penalty's curvature of 1.
const LARGEST_SINGLE_TRACE: f64 = 1e6;

/// The Newton system, of the penalty's Hessian and the loss's. While it is solved, vectors are by
/// output and then by column.
pub struct System<'a> {
    pub method: Direction,
    pub design: &'a Design<'a>,
    pub outputs: usize,
    pub terms: &'a [HessianTerm],
    pub inverse_curvature: f64,
    pub intercept_penalty: f64,
}

/// Crammer and Singer's Hessian, a block for each pair of outputs from the rows that bend in both.
fn coupled(
    system: &System,
    terms: &[HessianTerm],
    products: &(dyn Fn(&[HessianTerm]) -> Result<Vec<f64>> + Sync),
) -> Result<Vec<f64>> {
    let side = system.design.width() + 1;
    let size = side * system.outputs;
    let (mut sums, mut rows_of) =
        (oxsvm_simd::headroom::zeros(size * size), vec![Vec::new(); system.outputs]);
    for row in by_row(terms) {
        row.iter()
            .enumerate()
            .for_each(|(i, term)| rows_of[term.output as usize].push((&row[i..], row.len())));
    }
    let cycles = terms.len() as f64 * system.design.shape.outer_cost();
    map(cycles, sums.chunks_mut(side * size).zip(rows_of).enumerate(), |(a, (sums, rows))| {
        let mut blocks = vec![Vec::new(); system.outputs];
        for (later, count) in rows {
            for term in later {
                let share = f64::from(term.output as usize == a) - 1.0 / count as f64;
                blocks[term.output as usize]
                    .push(HessianTerm { value: term.value * share, ..*term });
            }
        }
        for (b, block) in blocks.iter().enumerate().filter(|(_, block)| !block.is_empty()) {
            for (i, line) in products(block)?.chunks(side).enumerate() {
                (i..side).for_each(|j| {
                    (sums[i * size + b * side + j], sums[j * size + b * side + i]) =
                        (line[j], line[j])
                });
            }
        }
        Ok(())
    })?;
    Ok(sums)
}

impl System<'_> {
    /// `neg_gradient` and the result are laid out as weights are. `rough` says that the optimum is far.
    /// `None` if no damping makes the system positive definite, as when it has overflowed.
    pub fn solve(
        &self,
        hessian: &mut Hessian,
        neg_gradient: &[f64],
        rough: bool,
        run: &Run,
    ) -> Result<Option<Vec<f64>>> {
        let (side, size, outputs) = (self.design.width() + 1, neg_gradient.len(), self.outputs);
        let mut vector: Vec<f64> =
            (0..outputs).flat_map(|k| neg_gradient[k..].iter().step_by(outputs).copied()).collect();
        let mut penalties = vec![1.0; size];
        penalties[side - 1..]
            .iter_mut()
            .step_by(side)
            .for_each(|penalty| *penalty = self.intercept_penalty);
        if self.method == Direction::ConjugateGradient {
            vector = self.iterate(vector, &penalties, run)?;
        } else if !woodbury::solve(self, &mut vector, run)? {
            self.update(hessian, rough, run)?;
            let inverse = 1.0 / self.inverse_curvature;
            let entry = |i: usize, j: usize| {
                hessian.sums[i * size + j] * inverse + if i == j { penalties[i] } else { 0.0 }
            };
            let Some(factor) = Cholesky::new(size, entry, f64::EPSILON, 5) else {
                return Ok(None);
            };
            factor.solve(&mut vector);
        }
        let mut direction: Vec<f64> =
            (0..side).flat_map(|j| vector[j..].iter().step_by(side).copied()).collect();
        // The loss ignores what all outputs share, so in a huge column only rounding would set it.
        for column in direction.chunks_exact_mut(outputs).filter(|_| outputs > 1) {
            let mean = column.iter().sum::<f64>() / outputs as f64;
            column.iter_mut().for_each(|weight| *weight -= mean);
        }
        Ok(Some(direction))
    }

    /// How many have terms.
    pub fn rows(&self) -> usize {
        if self.outputs == 1 { self.terms.len() } else { by_row(self.terms).count() }
    }

    /// Brings the loss's `hessian` up to date.
    pub(super) fn update(&self, hessian: &mut Hessian, rough: bool, run: &Run) -> Result<()> {
        let design = self.design;
        let terms = match rough {
            true => sample(design, self.terms, design.width() + 1, self.outputs, ROWS_PER_WEIGHT),
            false => self.terms.to_vec(),
        };
        let trace = terms.iter().map(|term| term.value).sum::<f64>() * design.mean_square()
            / self.inverse_curvature;
        let single = design.width() > 32 && trace < LARGEST_SINGLE_TRACE;
        if self.outputs == 1 {
            return hessian.update(design, terms, None, single, run);
        }
        let products = |terms: &[HessianTerm]| outer_products(design, terms, None, single, run);
        hessian.sums = coupled(self, &terms, &products)?;
        Ok(())
    }
}
