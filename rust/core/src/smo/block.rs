//! SMO on a block of variables whose kernel values are all at hand.
//!
//! Pairs are chosen with second-order information (Fan, Chen and Lin, 2005). Slopes are kept
//! relative to the level and in units of the gap, so single precision always has digits to spare.

use oxsvm_simd::prelude::*;
use oxsvm_simd::{
    Aligned, Real, lanes, load, prefetch_beyond, rough_inverse_root, splat, vectorized,
};

use super::best::Best;
use super::rows::Rows;
use crate::Result;
use crate::face::Variable;
use crate::kernel::{GRAIN, Stretch};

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
pub struct Block<T> {
    /// The kernel's, ridge included.
    pub diagonal: Aligned<T>,
    pub variables: Vec<Variable>,
    /// What one unit of `slope` stands for.
    pub(super) unit: f64,
    pub(super) slope: Aligned<T>,
    /// What has been taken from each group's slopes since they were loaded.
    origins: [f64; 2],
    /// Zero, or far below any slope if the variable cannot rise.
    rise: Aligned<T>,
    /// The diagonal, or infinity if the variable cannot fall. Its step would then gain nothing.
    stiffness: Aligned<T>,
}

/// How a run of pair updates ended.
pub struct Outcome {
    pub updates: u64,
    /// The objective's fall.
    pub gained: f64,
    /// Whether the block's gap met its target.
    pub solved: bool,
    /// Where each group's slopes meet, from the level that they were given against.
    pub shifts: [f64; 2],
}

/// The stretches of one group.
#[inline(always)]
fn stretches<'a, T>(rows: &Rows<'a, T>, group: usize) -> &'a [Stretch] {
    &rows.layout.cover.stretches[rows.layout.groups[group].clone()]
}

impl<T: Real> Block<T> {
    /// Takes each variable's slope less its group's level. The public fields must be set.
    pub fn load(&mut self, slopes: &[f64], gap: f64) {
        let size = self.variables.len();
        // A power of two scales without rounding.
        (self.unit, self.origins) = (gap.log2().ceil().exp2(), [0.0; 2]);
        for values in [&mut self.slope, &mut self.rise, &mut self.stiffness] {
            values.scratch(size);
        }
        for i in 0..size {
            self.slope[i] = T::of((slopes[i] / self.unit).clamp(-1e9, 1e9));
            self.mark(i);
        }
    }

    #[inline(always)]
    pub(super) fn mark(&mut self, i: usize) {
        let Variable { value, low, high } = self.variables[i];
        self.rise[i] = T::of(if value < high { 0.0 } else { -BLOCKED });
        self.stiffness[i] = if value > low { self.diagonal[i] } else { T::of(f64::INFINITY) };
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
        let (mut risers, mut updates, mut gained) = ([0; 2], 0, 0.0);
        self.shift_slopes(simd, rows, None, &mut risers);
        loop {
            let (mut pair, mut best) = (None, 0.0);
            for (group, &i) in risers.iter().enumerate().take(rows.layout.groups.len()) {
                if !stretches(rows, group).is_empty() && self.rise[i] == T::default() {
                    rows.require(&[i])?;
                    let (j, gain) = self.find_partner(simd, rows, i, group);
                    if gain > best {
                        (pair, best) = (Some((i, j)), gain);
                    }
                }
            }
            // The gap is at least the pair's, so it seldom needs a pass of its own.
            let width = pair.map_or(0.0, |(i, j)| (self.slope[i] - self.slope[j]).wide());
            if width <= target || updates == most {
                let (gap, shifts) = self.measure(simd, rows, risers);
                let solved = pair.is_none() || gap <= target;
                if solved || updates == most {
                    return Ok(Outcome { updates, gained, solved, shifts });
                }
            }
            let Some((i, j)) = pair else { unreachable!("a block with no pair is solved") };
            updates += 1;
            if T::SINGLE && updates % UPDATES_TO_RECENTRE == 0 {
                self.recentre(rows, risers);
            }
            rows.require(&[i, j])?;
            let (step, gain) = self.move_pair(rows, i, j);
            gained += gain;
            self.shift_slopes(simd, rows, Some((i, j, T::of(step / self.unit))), &mut risers);
        }
    }

    /// Brings the slopes back to about zero, where they have the most digits to tell them apart.
    #[inline(always)]
    fn recentre(&mut self, rows: &Rows<T>, risers: [usize; 2]) {
        for (group, &i) in risers.iter().enumerate().take(rows.layout.groups.len()) {
            let origin = if self.rise[i] == T::default() { self.slope[i] } else { T::default() };
            self.origins[group] += origin.wide();
            for Stretch { slots, .. } in stretches(rows, group) {
                self.slope[slots.clone()].iter_mut().for_each(|slope| *slope -= origin);
            }
        }
    }

    /// The gap, and the middle of each group's extremes.
    #[inline(always)]
    fn measure<S: Simd>(&self, simd: S, rows: &Rows<T>, risers: [usize; 2]) -> (f64, [f64; 2]) {
        let (n, mut gap, mut middles) = (lanes::<T, S>(simd), 0.0f64, [0.0; 2]);
        for (group, &i) in risers.iter().enumerate().take(rows.layout.groups.len()) {
            if !stretches(rows, group).is_empty() && self.rise[i] == T::default() {
                let mut lowest = splat(simd, self.slope[i]);
                for Stretch { slots, .. } in stretches(rows, group) {
                    let slopes = self.slope[slots.clone()].chunks_exact(n);
                    for (slope, stiffness) in
                        slopes.zip(self.stiffness[slots.clone()].chunks_exact(n))
                    {
                        let can_fall = load(simd, stiffness).simd_lt(T::of(f64::INFINITY));
                        lowest = lowest.min(can_fall.select(load(simd, slope), lowest));
                    }
                }
                let width = (self.slope[i] - lowest.reduce_min()).wide();
                middles[group] =
                    (self.origins[group] + self.slope[i].wide() - 0.5 * width) * self.unit;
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
        let width = (self.slope[i] - self.slope[j]).wide() * self.unit;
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

    /// The variable whose fall gains about the most together with i's rise, and that gain.
    #[inline(always)]
    fn find_partner<S: Simd>(
        &self,
        simd: S,
        rows: &Rows<T>,
        i: usize,
        group: usize,
    ) -> (usize, f64) {
        let (row, least) = (rows.get(i), T::of(self.least_curvature(i)));
        let (slope_i, diagonal_i) = (splat(simd, self.slope[i]), splat(simd, self.diagonal[i]));
        let mut best = Best::<T, S>::new(simd);
        for Stretch { slots, offset } in stretches(rows, group) {
            best.seek(slots.start);
            let own =
                grains(&self.slope[slots.clone()]).zip(grains(&self.stiffness[slots.clone()]));
            for ((slope, stiffness), row) in own.zip(grains(&row[*offset..])) {
                prefetch_beyond(row, READ_AHEAD);
                best.offer(
                    #[inline(always)]
                    |at| {
                        let curvature = load(simd, &row[at..])
                            .mul_add(T::of(-2.0), diagonal_i + load(simd, &stiffness[at..]));
                        let curvature = curvature.max(splat(simd, least));
                        let width = slope_i - load(simd, &slope[at..]);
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
                let width = (self.slope[i] - self.slope[j]).wide();
                let curvature =
                    self.diagonal[i] + self.stiffness[j] - T::of(2.0) * row[rows.column(j)];
                width * width.abs() / curvature.wide().max(least.wide())
            },
        )
    }

    /// Applies a pair's step to the slopes, and finds each group's best variable to raise.
    #[inline(always)]
    fn shift_slopes<S: Simd>(
        &mut self,
        simd: S,
        rows: &Rows<T>,
        moved: Option<(usize, usize, T)>,
        risers: &mut [usize; 2],
    ) {
        for (group, riser) in risers.iter_mut().enumerate().take(rows.layout.groups.len()) {
            let (mut best, mut lift) = (Best::<T, S>::new(simd), T::of(8.7));
            // Measured from the last riser, ties do not depend on what all the slopes have in
            // common.
            if let (Some((i, j, step)), column) = (moved, rows.column(*riser)) {
                lift -= self.slope[*riser] + (rows.get(j)[column] - rows.get(i)[column]) * step;
            }
            for Stretch { slots, offset } in stretches(rows, group) {
                let (raised, lowered, step) = match moved {
                    Some((i, j, step)) => (&rows.get(i)[*offset..], &rows.get(j)[*offset..], step),
                    None => (&self.diagonal[..], &self.diagonal[..], T::default()),
                };
                best.seek(slots.start);
                let slopes = self.slope[slots.clone()].as_chunks_mut::<GRAIN>().0.iter_mut();
                let own = slopes.zip(grains(&self.rise[slots.clone()]));
                for ((slope, rise), (raised, lowered)) in
                    own.zip(grains(raised).zip(grains(lowered)))
                {
                    prefetch_beyond(lowered, READ_AHEAD);
                    best.offer(
                        #[inline(always)]
                        |at| {
                            let change = load(simd, &lowered[at..]) - load(simd, &raised[at..]);
                            let new = change.mul_add(step, load(simd, &slope[at..]));
                            new.store_slice(&mut slope[at..at + lanes::<T, S>(simd)]);
                            load(simd, &rise[at..]) + if T::SINGLE { new } else { new + lift }
                        },
                    );
                }
            }
            (*riser, _) = best.winner(
                #[inline(always)]
                |i| (self.slope[i] + self.rise[i]).wide(),
            );
        }
    }
}

#[inline(always)]
fn grains<T>(values: &[T]) -> std::slice::Iter<'_, [T; GRAIN]> {
    values.as_chunks().0.iter()
}
