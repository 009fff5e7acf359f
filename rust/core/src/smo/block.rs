//! SMO on a block of variables whose kernel values are all at hand.
//!
//! Pairs are chosen with second-order information (Fan, Chen and Lin, 2005). Slopes are kept
//! relative to the level and in units of the gap, so single precision always has digits to spare.

use std::ops::Range;

use oxsvm_simd::prelude::*;
use oxsvm_simd::{Aligned, Real, Vector, lanes, load, splat, vectorized};

use super::rows::{Fetch, Rows};
use crate::Result;
use crate::face::Variable;

/// Each group is padded to a multiple of the widest vector, with variables that cannot move.
pub const PADDING: usize = 16;
/// Enough for the two sides of a medium problem, with padding.
const INDEX_BITS: u32 = 13;
/// Stands in for infinity, whose bits cannot carry an index.
const BLOCKED: f64 = 1e30;

#[derive(Default)]
pub struct Block<T> {
    /// The kernel, ridge included.
    pub rows: Rows<T>,
    pub diagonal: Aligned<T>,
    pub variables: Vec<Variable>,
    /// The variables that share each sum.
    pub groups: Vec<Range<usize>>,
    /// What one unit of `slope` stands for.
    pub(super) unit: f64,
    pub(super) slope: Aligned<T>,
    rise: Aligned<T>,
    fall: Aligned<T>,
}

/// How a run of pair updates ended.
pub struct Outcome {
    pub updates: u64,
    /// Whether the block's gap met its target.
    pub solved: bool,
    /// Where each group's slopes meet, from the level that they were given against.
    pub shifts: [f64; 2],
}

impl<T: Real> Block<T> {
    /// Takes each variable's slope less its group's level. The public fields must be set.
    pub fn load(&mut self, slopes: &[f64], gap: f64) {
        let size = self.variables.len();
        // A power of two scales without rounding.
        self.unit = gap.log2().ceil().exp2();
        for values in [&mut self.slope, &mut self.rise, &mut self.fall] {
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
        self.fall[i] = T::of(if value > low { 0.0 } else { BLOCKED });
    }

    #[inline(always)]
    pub(super) fn require(&mut self, variables: &[usize], fetch: Fetch<T>) -> Result<()> {
        if variables.iter().all(|&variable| self.rows.has(variable)) {
            return Ok(());
        }
        self.rows.load(variables, fetch)
    }

    /// Σ step * row over the `steps`, whose rows must be present.
    pub fn product(&self, steps: impl Iterator<Item = (usize, f64)>) -> Vec<f64> {
        let mut sums = vec![0.0; self.variables.len()];
        vectorized!(_ => for (variable, step) in steps {
            sums.iter_mut().zip(self.rows.get(variable)).for_each(|(sum, k)| *sum += step * k.wide());
        });
        sums
    }

    /// Updates pairs until the gap is at most `target`, or `most` are done.
    pub fn update_pairs(&mut self, target: f64, most: u64, fetch: Fetch<T>) -> Result<Outcome> {
        vectorized!(simd => self.iterate(simd, target / self.unit, most, fetch))
    }

    #[inline(always)]
    fn iterate<S: Simd>(
        &mut self,
        simd: S,
        target: f64,
        most: u64,
        fetch: Fetch<T>,
    ) -> Result<Outcome> {
        let mut risers = [0; 2];
        self.shift_slopes(simd, None, T::default(), &mut risers);
        let mut outcome = Outcome { updates: 0, solved: false, shifts: [0.0; 2] };
        loop {
            let (mut pair, mut best, mut gap) = (None, 0.0, 0.0f64);
            for group in 0..self.groups.len() {
                let (i, range) = (risers[group], self.groups[group].clone());
                if !range.is_empty() && self.rise[i] == T::default() {
                    self.require(&[i], fetch)?;
                    let (j, gain, widest) = self.find_partner(simd, i, range);
                    outcome.shifts[group] = (self.slope[i].wide() - 0.5 * widest) * self.unit;
                    gap = gap.max(widest);
                    if gain > best && self.fall[j] == T::default() && self.slope[j] < self.slope[i]
                    {
                        (pair, best) = (Some((i, j)), gain);
                    }
                }
            }
            let Some(pair) = pair.filter(|_| gap > target) else {
                return Ok(Outcome { solved: true, ..outcome });
            };
            if outcome.updates == most {
                return Ok(outcome);
            }
            outcome.updates += 1;
            self.require(&[pair.0, pair.1], fetch)?;
            let step = self.move_pair(pair);
            self.shift_slopes(simd, Some(pair), T::of(step / self.unit), &mut risers);
        }
    }

    /// Curvature below this is rounding error, or belongs to an indefinite kernel.
    #[inline(always)]
    fn least_curvature(&self, i: usize) -> f64 {
        0.01 * T::EPSILON * self.diagonal[i].wide().abs() + if T::SINGLE { 1e-25 } else { 1e-280 }
    }

    /// Raises i and lowers j by the best step within their bounds, and returns it.
    #[inline(always)]
    fn move_pair(&mut self, (i, j): (usize, usize)) -> f64 {
        let (raised, lowered) = (self.rows.get(i), self.rows.get(j));
        let curvature =
            (raised[i].wide() - raised[j].wide()) + (lowered[j].wide() - lowered[i].wide());
        let ideal = (self.slope[i] - self.slope[j]).wide() * self.unit
            / curvature.max(self.least_curvature(i));
        let (up, down) = (self.variables[i], self.variables[j]);
        let step = ideal.min(up.high - up.value).min(down.value - down.low);
        self.variables[i].shift(step);
        self.variables[j].shift(-step);
        self.mark(i);
        self.mark(j);
        step
    }

    /// The variable whose fall gains most together with i's rise, that gain, and the group's gap.
    #[inline(always)]
    fn find_partner<S: Simd>(&self, simd: S, i: usize, range: Range<usize>) -> (usize, f64, f64) {
        let n = lanes::<T, S>(simd);
        let (zero, least) =
            (splat(simd, T::default()), splat(simd, T::of(self.least_curvature(i))));
        let (slope_i, diagonal_i) = (splat(simd, self.slope[i]), splat(simd, self.diagonal[i]));
        let (mut best, mut widest) = (Best::<T, S>::new(simd, range.start), zero);
        let slopes =
            self.slope[range.clone()].chunks_exact(n).zip(self.fall[range.clone()].chunks_exact(n));
        let kernel = self.rows.get(i)[range.clone()]
            .chunks_exact(n)
            .zip(self.diagonal[range].chunks_exact(n));
        for ((slope, fall), (row, diagonal)) in slopes.zip(kernel) {
            let width = (slope_i - load(simd, slope) - load(simd, fall)).max(zero);
            let curvature = load(simd, row)
                .mul_add(splat(simd, T::of(-2.0)), diagonal_i + load(simd, diagonal));
            best.offer(width * width / curvature.max(least));
            widest = widest.max(width);
        }
        let (j, gain) = best.winner();
        (j, gain, widest.reduce_max().wide())
    }

    /// Applies a pair's step to the slopes, and finds each group's best variable to raise.
    #[inline(always)]
    fn shift_slopes<S: Simd>(
        &mut self,
        simd: S,
        pair: Option<(usize, usize)>,
        step: T,
        risers: &mut [usize; 2],
    ) {
        let (n, size) = (lanes::<T, S>(simd), self.variables.len());
        let unmoved = (&self.diagonal[..], &self.diagonal[..]);
        let (raised, lowered) = pair.map_or(unmoved, |(i, j)| (self.rows.get(i), self.rows.get(j)));
        for (riser, range) in risers.iter_mut().zip(&self.groups) {
            // Measured from the last riser, ties do not depend on what all the slopes have in common.
            let last = self.slope[*riser] + (lowered[*riser] - raised[*riser]) * step;
            let lift = T::of(8.7) - if pair.is_some() { last } else { T::default() };
            let mut best = Best::<T, S>::new(simd, range.start);
            let raised = raised[range.clone()].chunks_exact(n);
            let lowered = lowered[range.clone()].chunks_exact(n);
            let slopes = self.slope[range.clone()]
                .chunks_exact_mut(n)
                .zip(self.rise[range.clone()].chunks_exact(n));
            for ((slope, rise), (raised, lowered)) in slopes.zip(raised.zip(lowered)) {
                let shifted =
                    (load(simd, lowered) - load(simd, raised)).mul_add(step, load(simd, slope));
                shifted.store_slice(slope);
                best.offer(if T::SINGLE { shifted } else { shifted + lift } + load(simd, rise));
            }
            *riser = best.winner().0.min(size - 1);
        }
    }
}

/// A running maximum that carries its index in its lowest bits, so that one instruction tracks both.
struct Best<T: Real, S: Simd> {
    simd: S,
    value: Vector<T, S>,
    index: <Vector<T, S> as SimdFloat<S>>::Bits,
}

impl<T: Real, S: Simd> Best<T, S> {
    /// Double precision gives up more bits than the index needs, and rounds them, so that values
    /// which differ only by rounding error tie, and the choice does not depend on that error.
    const MASK: u64 = if T::SINGLE { (1 << INDEX_BITS) - 1 } else { (1 << 26) - 1 };

    #[inline(always)]
    fn new(simd: S, first: usize) -> Self {
        let lane = <Vector<T, S> as SimdFloat<S>>::Bits::from_fn(
            simd,
            #[inline(always)]
            |lane| T::bits(lane as u64),
        );
        Self {
            simd,
            value: splat(simd, T::of(f64::NEG_INFINITY)),
            index: lane + T::bits(first as u64),
        }
    }

    #[inline(always)]
    fn offer(&mut self, values: Vector<T, S>) {
        let bits =
            if T::SINGLE { values.to_bits() } else { values.to_bits() + T::bits(Self::MASK / 2) };
        self.value =
            Vector::<T, S>::from_bits((bits & T::bits(!Self::MASK)) | self.index).max(self.value);
        self.index += T::bits(lanes::<T, S>(self.simd) as u64);
    }

    #[inline(always)]
    fn winner(self) -> (usize, f64) {
        let value = self.value.reduce_max();
        ((value.pattern() & ((1 << INDEX_BITS) - 1)) as usize, value.wide())
    }
}
