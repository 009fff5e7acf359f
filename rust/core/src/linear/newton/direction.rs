//! The Newton direction: by a Cholesky factor if there are few weights, else by
//! [`conjugate`](super::conjugate) gradients.

use super::woodbury;
use crate::Result;
use crate::linalg::Cholesky;
use crate::linear::design::{Design, add_to};
use crate::linear::hessian::outer_products;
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

pub fn by_row(terms: &[HessianTerm]) -> impl Iterator<Item = &[HessianTerm]> {
    terms.chunk_by(|a, b| a.row == b.row)
}

/// The loss's Hessian. With one output it is kept up to date by adding only what changed.
#[derive(Default)]
pub struct Hessian {
    pub(super) sums: Vec<f64>,
    terms: Vec<HessianTerm>,
    /// The most terms that `sums` has held since it was last made afresh.
    peak: usize,
    /// Whether any of `sums` came from single precision.
    is_single: bool,
}

impl Hessian {
    pub(super) fn update(
        &mut self,
        system: &System,
        terms: Vec<HessianTerm>,
        run: &Run,
    ) -> Result<()> {
        let trace = terms.iter().map(|term| term.value).sum::<f64>() * system.design.mean_square()
            / system.inverse_curvature;
        let single = system.design.width() > 32 && trace < LARGEST_SINGLE_TRACE;
        let products =
            |terms: &[HessianTerm]| outer_products(system.design, terms, None, single, run);
        if system.outputs > 1 {
            self.sums = coupled(system, &terms, &products)?;
            return Ok(());
        }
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
            hessian.update(
                self,
                if rough { self.thinned(size) } else { self.terms.to_vec() },
                run,
            )?;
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

    /// A sample of the rows that stands for them all, if that saves much.
    fn thinned(&self, size: usize) -> Vec<HessianTerm> {
        let pairs = |row: &[HessianTerm]| (row.len() * (row.len() + 1) / 2) as f64;
        let rows = self.rows() as f64;
        let products = if self.outputs == 1 { rows } else { by_row(self.terms).map(pairs).sum() };
        let wanted = (ROWS_PER_WEIGHT * size + 500) as f64;
        // A sample would miss the rare columns of sparse data.
        if (self.design.matrix.is_sparse() && self.outputs == 1)
            || rows < 1.5 * wanted
            || products * self.design.shape.outer_cost()
                < 3.0 * rows * self.design.shape.product_cost()
        {
            return self.terms.to_vec();
        }
        let sampled = |term: &&HessianTerm| {
            f64::from(term.row.wrapping_mul(0x9E37_79B9)) < wanted / rows * f64::from(u32::MAX)
        };
        self.terms
            .iter()
            .filter(sampled)
            .map(|term| HessianTerm { value: term.value * rows / wanted, ..*term })
            .collect()
    }
}
