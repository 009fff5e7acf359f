//! The Newton direction: by a Cholesky factor if there are few weights, else by
//! [`conjugate`](super::conjugate) gradients.

use super::design::{Design, add_to};
use super::loss::Bend;
use super::outer::{outer_cost, outer_products};
use super::woodbury;
use crate::Result;
use crate::cholesky::Cholesky;
use crate::face::MOST_FREE;
use crate::run::{Run, map};

/// Far from the optimum, a Hessian from this many rows for each weight is good enough.
const ROWS_PER_WEIGHT: usize = 4;
/// Single precision will do while the trace is below this: its error is then small beside the
/// penalty's curvature of 1.
const LARGEST_SINGLE_TRACE: f64 = 1e6;

/// The system (penalty + bends / stiffness) direction = slope. While it is solved, vectors are by
/// output and then by column.
pub struct System<'a> {
    pub design: &'a Design<'a>,
    pub outputs: usize,
    pub bends: &'a [Bend],
    pub stiffness: f64,
    pub intercept_penalty: f64,
}

pub fn is_explicit(design: &Design, outputs: usize) -> bool {
    (design.width() + 1) * outputs <= MOST_FREE
}

pub fn by_row(bends: &[Bend]) -> impl Iterator<Item = &[Bend]> {
    bends.chunk_by(|a, b| a.row == b.row)
}

/// The bends' Hessian. With one output it is kept up to date by adding only what changed.
#[derive(Default)]
pub struct Hessian {
    sums: Vec<f64>,
    bends: Vec<Bend>,
    /// The most bends that `sums` has held since it was last made afresh.
    peak: usize,
}

impl Hessian {
    fn update(&mut self, system: &System, bends: Vec<Bend>, run: &Run) -> Result<()> {
        let trace = bends.iter().map(|bend| bend.value).sum::<f64>() * system.design.mean_square()
            / system.stiffness;
        let single = system.design.width() > 32 && trace < LARGEST_SINGLE_TRACE;
        let products = |bends: &[Bend]| outer_products(system.design, bends, None, single, run);
        if system.outputs > 1 {
            self.sums = coupled(system, &bends, &products)?;
            return Ok(());
        }
        let changes = difference(&bends, &self.bends);
        self.peak = self.peak.max(bends.len());
        // Taking most of a sum away would leave mostly its rounding error.
        if self.sums.is_empty() || changes.len() >= bends.len() || 16 * bends.len() < self.peak {
            (self.sums, self.peak) = (products(&bends)?, bends.len());
        } else {
            add_to(&mut self.sums, &products(&changes)?);
        }
        self.bends = bends;
        Ok(())
    }
}

/// Crammer and Singer's Hessian, a block for each pair of outputs from the rows that bend in both.
fn coupled(
    system: &System,
    bends: &[Bend],
    products: &(dyn Fn(&[Bend]) -> Result<Vec<f64>> + Sync),
) -> Result<Vec<f64>> {
    let side = system.design.width() + 1;
    let size = side * system.outputs;
    let (mut sums, mut rows_of) =
        (oxsvm_simd::headroom::zeros(size * size), vec![Vec::new(); system.outputs]);
    for row in by_row(bends) {
        row.iter()
            .enumerate()
            .for_each(|(i, bend)| rows_of[bend.output as usize].push((&row[i..], row.len())));
    }
    let cycles = bends.len() as f64 * outer_cost(system.design);
    map(cycles, sums.chunks_mut(side * size).zip(rows_of).enumerate(), |(a, (sums, rows))| {
        let mut blocks = vec![Vec::new(); system.outputs];
        for (later, count) in rows {
            for bend in later {
                let share = f64::from(bend.output as usize == a) - 1.0 / count as f64;
                blocks[bend.output as usize].push(Bend { value: bend.value * share, ..*bend });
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

/// What must be added to the `old` bends to give the `new` ones.
fn difference(new: &[Bend], old: &[Bend]) -> Vec<Bend> {
    let negated = |bend: &Bend| Bend { value: -bend.value, ..*bend };
    let (mut changes, mut old) = (Vec::new(), old.iter().peekable());
    for bend in new {
        while let Some(gone) = old.next_if(|other| other.row < bend.row) {
            changes.push(negated(gone));
        }
        let value =
            bend.value - old.next_if(|other| other.row == bend.row).map_or(0.0, |same| same.value);
        changes.extend((value != 0.0).then_some(Bend { value, ..*bend }));
    }
    changes.extend(old.map(negated));
    changes
}

impl System<'_> {
    /// `slope` and the result are laid out as weights are. `rough` says that the optimum is far.
    /// `None` if no damping makes the system positive definite, as when it has overflowed.
    pub fn solve(
        &self,
        hessian: &mut Hessian,
        slope: &[f64],
        rough: bool,
        run: &Run,
    ) -> Result<Option<Vec<f64>>> {
        let (side, size, outputs) = (self.design.width() + 1, slope.len(), self.outputs);
        let mut vector: Vec<f64> =
            (0..outputs).flat_map(|k| slope[k..].iter().step_by(outputs).copied()).collect();
        let mut penalties = vec![1.0; size];
        penalties[side - 1..]
            .iter_mut()
            .step_by(side)
            .for_each(|penalty| *penalty = self.intercept_penalty);
        if !is_explicit(self.design, outputs) {
            vector = self.iterate(vector, &penalties, run)?;
        } else if !woodbury::solve(self, &mut vector, run)? {
            hessian.update(
                self,
                if rough { self.thinned(size) } else { self.bends.to_vec() },
                run,
            )?;
            let inverse = 1.0 / self.stiffness;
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

    /// A sample of the rows that stands for them all, if that saves much.
    fn thinned(&self, size: usize) -> Vec<Bend> {
        let rows = by_row(self.bends).count() as f64;
        let products: f64 =
            by_row(self.bends).map(|row| (row.len() * (row.len() + 1) / 2) as f64).sum();
        let wanted = (ROWS_PER_WEIGHT * size + 500) as f64;
        // A sample would miss the rare columns of sparse data.
        if (self.design.matrix.is_sparse() && self.outputs == 1)
            || rows < 1.5 * wanted
            || products * outer_cost(self.design) < 3.0 * rows * self.design.row_cost()
        {
            return self.bends.to_vec();
        }
        let sampled = |bend: &&Bend| {
            f64::from(bend.row.wrapping_mul(0x9E37_79B9)) < wanted / rows * f64::from(u32::MAX)
        };
        self.bends
            .iter()
            .filter(sampled)
            .map(|bend| Bend { value: bend.value * rows / wanted, ..*bend })
            .collect()
    }
}
