//! SMO (Platt, 1998) on a working set whose kernel values are all at hand.
//!
//! Pairs are chosen with second-order information (Fan, Chen and Lin, 2005). Gradients are kept
//! relative to the bias and in units of the gap, so single precision always has digits to spare.

use oxsvm_simd::prelude::*;
use oxsvm_simd::{
    Aligned, Real, lanes, load, prefetch_beyond, rough_inverse_root, splat, vectorized,
};

use super::argmax::Best;
use super::rows::Rows;
use crate::Result;
use crate::kernel::{AlignedRun, GRAIN};
use crate::linalg::active_set::Bounded;

/// Stands in for infinity, whose bits cannot carry an index.
const BLOCKED: f64 = 1e20;

/// Steps between similar samples go up to this share past their best, which shortens the zigzag
/// along flat valleys. Small problems, whose exact answers people compare, never do.
const OVERSHOOT: f64 = 0.35;

/// Too rarely to cost anything, and often enough that the gap has not shrunk by much.
const UPDATES_TO_RECENTRE: u64 = 64;

/// Rows come from far out in memory, and the processor's own prefetching stops at each page.
const READ_AHEAD: usize = 1024;

/// Everything is by slot.
#[derive(Default)]
pub struct Pairs<T> {
    /// The kernel's, ridge included.
    pub diagonal: Aligned<T>,
    pub variables: Vec<Bounded>,
    /// What one unit of `neg_gradient` stands for.
    pub(super) unit: f64,
    pub(super) neg_gradient: Aligned<T>,
    /// What has been taken from each group's gradients since they were loaded.
    origins: [f64; 2],
    /// Zero, or far below any gradient outside I_up.
    i_up: Aligned<T>,
    /// The diagonal, or infinity outside I_low. The step would then gain nothing.
    low_diagonal: Aligned<T>,
}

/// How a run of SMO iterations ended.
pub struct Outcome {
    pub updates: u64,
    /// The objective's fall.
    pub gained: f64,
    /// Whether the working set's gap met its target.
    pub solved: bool,
    /// Where each group's gradients meet, from the bias that they were given against.
    pub shifts: [f64; 2],
}

/// The runs of one group.
#[inline(always)]
fn runs<'a, T>(rows: &Rows<'a, T>, group: usize) -> &'a [AlignedRun] {
    &rows.layout.runs.runs[rows.layout.groups[group].clone()]
}

impl<T: Real> Pairs<T> {
    /// Takes each variable's gradient less its group's bias. The public fields must be set.
    pub fn load(&mut self, neg_gradients: &[f64], gap: f64) {
        let size = self.variables.len();
        // A power of two scales without rounding.
        (self.unit, self.origins) = (gap.log2().ceil().exp2(), [0.0; 2]);
        for values in [&mut self.neg_gradient, &mut self.i_up, &mut self.low_diagonal] {
            values.scratch(size);
        }
        for i in 0..size {
            self.neg_gradient[i] = T::of((neg_gradients[i] / self.unit).clamp(-1e9, 1e9));
            self.mark(i);
        }
    }

    #[inline(always)]
    pub(super) fn mark(&mut self, i: usize) {
        let Bounded { value, low, high } = self.variables[i];
        self.i_up[i] = T::of(if value < high { 0.0 } else { -BLOCKED });
        self.low_diagonal[i] = if value > low { self.diagonal[i] } else { T::of(f64::INFINITY) };
    }

    /// Updates pairs until the gap is at most `target`, or `most` are done.
    pub fn update_pairs(&mut self, target: f64, most: u64, rows: &mut Rows<T>) -> Result<Outcome> {
        vectorized!(|simd| self.iterate(simd, target / self.unit, most, rows))
    }

    #[inline(always)]
    fn iterate<S: Simd>(
        &mut self,
        simd: S,
        target: f64,
        most: u64,
        rows: &mut Rows<T>,
    ) -> Result<Outcome> {
        let (mut best_up, mut updates, mut gained) = ([0; 2], 0, 0.0);
        self.update_gradient(simd, rows, None, &mut best_up);
        loop {
            let (mut pair, mut best) = (None, 0.0);
            for (group, &i) in best_up.iter().enumerate().take(rows.layout.groups.len()) {
                if !runs(rows, group).is_empty() && self.i_up[i] == T::default() {
                    rows.require(&[i])?;
                    let (j, gain) = self.find_partner(simd, rows, i, group);
                    if gain > best {
                        (pair, best) = (Some((i, j)), gain);
                    }
                }
            }
            // The gap is at least the pair's, so it seldom needs a pass of its own.
            let width =
                pair.map_or(0.0, |(i, j)| (self.neg_gradient[i] - self.neg_gradient[j]).wide());
            if width <= target || updates == most {
                let (gap, shifts) = self.measure(simd, rows, best_up);
                let solved = pair.is_none() || gap <= target;
                if solved || updates == most {
                    return Ok(Outcome { updates, gained, solved, shifts });
                }
            }
            let Some((i, j)) = pair else { unreachable!("a working set with no pair is solved") };
            updates += 1;
            if T::SINGLE && updates % UPDATES_TO_RECENTRE == 0 {
                self.recentre(rows, best_up);
            }
            rows.require(&[i, j])?;
            let (step, gain) = self.move_pair(rows, i, j);
            gained += gain;
            self.update_gradient(simd, rows, Some((i, j, T::of(step / self.unit))), &mut best_up);
        }
    }

    /// Brings the gradients back to about zero, where they have the most digits to tell them apart.
    #[inline(always)]
    fn recentre(&mut self, rows: &Rows<T>, best_up: [usize; 2]) {
        for (group, &i) in best_up.iter().enumerate().take(rows.layout.groups.len()) {
            let origin =
                if self.i_up[i] == T::default() { self.neg_gradient[i] } else { T::default() };
            self.origins[group] += origin.wide();
            for AlignedRun { slots, .. } in runs(rows, group) {
                self.neg_gradient[slots.clone()]
                    .iter_mut()
                    .for_each(|neg_gradient| *neg_gradient -= origin);
            }
        }
    }

    /// The gap, and the middle of each group's maximal violating pair.
    #[inline(always)]
    fn measure<S: Simd>(&self, simd: S, rows: &Rows<T>, best_up: [usize; 2]) -> (f64, [f64; 2]) {
        let (n, mut gap, mut middles) = (lanes::<T, S>(simd), 0.0f64, [0.0; 2]);
        for (group, &i) in best_up.iter().enumerate().take(rows.layout.groups.len()) {
            if !runs(rows, group).is_empty() && self.i_up[i] == T::default() {
                let mut lowest = splat(simd, self.neg_gradient[i]);
                for AlignedRun { slots, .. } in runs(rows, group) {
                    let neg_gradients = self.neg_gradient[slots.clone()].chunks_exact(n);
                    for (neg_gradient, low_diagonal) in
                        neg_gradients.zip(self.low_diagonal[slots.clone()].chunks_exact(n))
                    {
                        let in_i_low = load(simd, low_diagonal).simd_lt(T::of(f64::INFINITY));
                        lowest = lowest.min(in_i_low.select(load(simd, neg_gradient), lowest));
                    }
                }
                let width = (self.neg_gradient[i] - lowest.reduce_min()).wide();
                middles[group] =
                    (self.origins[group] + self.neg_gradient[i].wide() - 0.5 * width) * self.unit;
                gap = gap.max(width);
            }
        }
        (gap, middles)
    }

    /// Curvature below this is rounding error, or belongs to an indefinite kernel.
    #[inline(always)]
    fn least_curvature(&self, i: usize) -> f64 {
        0.01 * T::EPSILON * self.diagonal[i].wide().abs() + if T::SINGLE { 1e-25 } else { 1e-280 }
    }

    /// Raises i and lowers j by the best step within their bounds. Returns it, and its gain.
    #[inline(always)]
    fn move_pair(&mut self, rows: &Rows<T>, i: usize, j: usize) -> (f64, f64) {
        let (raised, lowered, own, other) =
            (rows.get(i), rows.get(j), rows.column(i), rows.column(j));
        let (first, second) = (raised[own].wide(), lowered[other].wide());
        let curvature = ((first - raised[other].wide()) + (second - lowered[own].wide()))
            .max(self.least_curvature(i));
        let width = (self.neg_gradient[i] - self.neg_gradient[j]).wide() * self.unit;
        let mut ideal = width / curvature;
        if T::SINGLE && curvature < first + second {
            ideal *= 1.0 + OVERSHOOT * (1.0 - curvature / (first + second));
        }
        let (up, down) = (self.variables[i], self.variables[j]);
        let step = ideal.min(up.high - up.value).min(down.value - down.low);
        self.variables[i].shift(step);
        self.variables[j].shift(-step);
        self.mark(i);
        self.mark(j);
        (step, step * (width - 0.5 * step * curvature))
    }

    /// The variable in I_low that gains about the most together with i, and that gain.
    #[inline(always)]
    fn find_partner<S: Simd>(
        &self,
        simd: S,
        rows: &Rows<T>,
        i: usize,
        group: usize,
    ) -> (usize, f64) {
        let (row, least) = (rows.get(i), T::of(self.least_curvature(i)));
        let (neg_gradient_i, diagonal_i) =
            (splat(simd, self.neg_gradient[i]), splat(simd, self.diagonal[i]));
        let mut best = Best::<T, S>::new(simd);
        for AlignedRun { slots, offset } in runs(rows, group) {
            best.seek(slots.start);
            let own = grains(&self.neg_gradient[slots.clone()])
                .zip(grains(&self.low_diagonal[slots.clone()]));
            for ((neg_gradient, low_diagonal), row) in own.zip(grains(&row[*offset..])) {
                prefetch_beyond(row, READ_AHEAD);
                best.offer(
                    #[inline(always)]
                    |at| {
                        let curvature = load(simd, &row[at..])
                            .mul_add(T::of(-2.0), diagonal_i + load(simd, &low_diagonal[at..]));
                        let curvature = curvature.max(splat(simd, least));
                        let width = neg_gradient_i - load(simd, &neg_gradient[at..]);
                        // With an indefinite kernel the path decides the optimum, so small
                        // problems make the exact choice, as LIBSVM does.
                        match T::SINGLE {
                            true => width * rough_inverse_root::<T, S>(curvature),
                            false => width * width.abs() / curvature,
                        }
                    },
                );
            }
        }
        best.winner(
            #[inline(always)]
            |j| {
                let width = (self.neg_gradient[i] - self.neg_gradient[j]).wide();
                let curvature =
                    self.diagonal[i] + self.low_diagonal[j] - T::of(2.0) * row[rows.column(j)];
                width * width.abs() / curvature.wide().max(least.wide())
            },
        )
    }

    /// Applies a pair's step to the gradients, and finds each group's maximum in I_up.
    #[inline(always)]
    fn update_gradient<S: Simd>(
        &mut self,
        simd: S,
        rows: &Rows<T>,
        moved: Option<(usize, usize, T)>,
        best_up: &mut [usize; 2],
    ) {
        for (group, best_of_group) in best_up.iter_mut().enumerate().take(rows.layout.groups.len())
        {
            let (mut best, mut lift) = (Best::<T, S>::new(simd), T::of(8.7));
            // Measured from the last maximum in I_up, ties do not depend on what all the gradients have in
            // common.
            if let (Some((i, j, step)), column) = (moved, rows.column(*best_of_group)) {
                lift -= self.neg_gradient[*best_of_group]
                    + (rows.get(j)[column] - rows.get(i)[column]) * step;
            }
            for AlignedRun { slots, offset } in runs(rows, group) {
                let (raised, lowered, step) = match moved {
                    Some((i, j, step)) => (&rows.get(i)[*offset..], &rows.get(j)[*offset..], step),
                    None => (&self.diagonal[..], &self.diagonal[..], T::default()),
                };
                best.seek(slots.start);
                let neg_gradients =
                    self.neg_gradient[slots.clone()].as_chunks_mut::<GRAIN>().0.iter_mut();
                let own = neg_gradients.zip(grains(&self.i_up[slots.clone()]));
                for ((neg_gradient, i_up), (raised, lowered)) in
                    own.zip(grains(raised).zip(grains(lowered)))
                {
                    prefetch_beyond(lowered, READ_AHEAD);
                    best.offer(
                        #[inline(always)]
                        |at| {
                            let change = load(simd, &lowered[at..]) - load(simd, &raised[at..]);
                            let new = change.mul_add(step, load(simd, &neg_gradient[at..]));
                            new.store_slice(&mut neg_gradient[at..at + lanes::<T, S>(simd)]);
                            load(simd, &i_up[at..]) + if T::SINGLE { new } else { new + lift }
                        },
                    );
                }
            }
            (*best_of_group, _) = best.winner(
                #[inline(always)]
                |i| (self.neg_gradient[i] + self.i_up[i]).wide(),
            );
        }
    }
}

#[inline(always)]
fn grains<T>(values: &[T]) -> std::slice::Iter<'_, [T; GRAIN]> {
    values.as_chunks().0.iter()
}
