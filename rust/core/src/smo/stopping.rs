//! When a solve stops, and what its gap is measured against.

use super::problem::{Dual, Unit};
use crate::plan::{Precision, SMALL};
use crate::runtime::Stop;

/// A step whose rounding error in the gradient would be this share of its scale is refused.
const MOST_NOISE: f64 = 0.05;
/// A margin that is known to be below this share of the kernel's scale, and still unresolved after
/// this many updates a sample, counts as zero. It would stand for a C of ten million or more.
const LEAST_MARGIN: f64 = 1e-7;
const UPDATES_TO_FIND_MARGIN: u64 = 50;
/// Single precision gives up on a tolerance below this share of one term's rounding error.
const FINEST_SHARE: f64 = 0.2;

#[derive(Clone, Copy)]
pub struct Settings {
    pub tol: f64,
    pub shrinking: bool,
    /// SMO iterations, each of which updates a pair of variables.
    pub max_updates: u64,
}

impl Settings {
    /// For a solution that only guides a choice.
    pub fn rough(max_updates: usize) -> Self {
        Self { tol: 0.2, shrinking: true, max_updates: max_updates as u64 }
    }
}

/// Where a solve has got to.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The maximal violation among the active samples, and how many those are.
    pub gap: f64,
    pub active: usize,
    pub biases: [f64; 2],
    pub updates: u64,
    /// The objective's fall so far, and the largest |β|.
    pub gained: f64,
    pub largest: f64,
    /// A bound on the gradient's error.
    pub error: f64,
}

pub struct StoppingRules<'a> {
    dual: &'a Dual,
    precision: Precision,
    /// A typical kernel value, the largest |β| that the bounds allow, and the largest |target|.
    kernel_scale: f64,
    widest: f64,
    target_scale: f64,
    /// The best gap and the objective's fall at the last sign of progress, and the rounds since.
    best_gap: f64,
    best_gained: f64,
    rounds: usize,
}

/// The largest size among `start` and `values`, or NaN if any is.
pub fn largest(start: f64, values: impl Iterator<Item = f64>) -> f64 {
    values.fold(start, |most, x| if x.abs() <= most || most.is_nan() { most } else { x.abs() })
}

impl<'a> StoppingRules<'a> {
    pub fn new(dual: &'a Dual, kernel_scale: f64, precision: Precision) -> Self {
        Self {
            widest: largest(0.0, dual.low.iter().chain(&dual.high).copied()),
            target_scale: largest(0.0, dual.target.iter().copied()),
            best_gap: f64::INFINITY,
            best_gained: 0.0,
            rounds: 0,
            dual,
            precision,
            kernel_scale,
        }
    }

    /// Forgets the gaps so far, since other samples are active now.
    pub fn restart(&mut self, gained: f64) {
        (self.best_gap, self.best_gained, self.rounds) = (f64::INFINITY, gained, 0);
    }

    /// What the gap is measured against.
    pub fn unit(&self, biases: [f64; 2]) -> f64 {
        // The bias is zero if the origin lies within the data; the floor still lets that end.
        let floor = 1e-3 * self.dual.sums[0] * self.kernel_scale.min(1.0);
        let unit = match self.dual.unit {
            Unit::Absolute => 1.0,
            Unit::Margin => 0.5 * (biases[1] - biases[0]).abs(),
            Unit::Bias => biases[0].abs().max(floor),
        };
        unit.min(1.0)
    }

    /// Why to stop before the next round, if at all.
    pub fn check(
        &mut self,
        now: &Progress,
        settings: &Settings,
        out_of_time: bool,
    ) -> Option<Stop> {
        match () {
            () if now.gap <= settings.tol * self.unit(now.biases) => Some(Stop::Converged),
            () if now.updates >= settings.max_updates => Some(Stop::IterationLimit),
            () if out_of_time => Some(Stop::OutOfTime),
            () => (self.is_stalled(now, settings.tol) || self.margin_vanishes(now))
                .then_some(Stop::Stalled),
        }
    }

    /// Whether rounding error stands in the way, or neither the gap nor the objective has improved
    /// in as many rounds as visit every sample many times.
    fn is_stalled(&mut self, now: &Progress, tol: f64) -> bool {
        let Progress { gap, gained, .. } = *now;
        self.rounds += 1;
        // With a kernel of low rank the gap stays put while variables travel to their bounds.
        let travels = gap > now.error && gained - self.best_gained > 0.05 * gap * self.widest;
        if gap < 0.9 * self.best_gap || gained > 1.05 * self.best_gained || travels {
            (self.best_gap, self.best_gained, self.rounds) = (gap.min(self.best_gap), gained, 0);
        }
        let term = self.kernel_scale * now.largest;
        // The unit is known only to within the gap.
        let too_fine =
            tol * (self.unit(now.biases) + gap) < FINEST_SHARE * self.precision.epsilon() * term;
        (self.precision.next().is_some() && (too_fine || gained < self.best_gained))
            || gap < f64::EPSILON * term
            || self.rounds > 50 + now.active / 20
    }

    /// Whether much work has only pinned the margin closer and closer to zero. The gap is measured
    /// against the margin, so it would go on to the limit of precision, a thousand times as long.
    pub fn margin_vanishes(&self, now: &Progress) -> bool {
        matches!(self.dual.unit, Unit::Margin)
            && now.updates > UPDATES_TO_FIND_MARGIN * self.dual.samples().max(SMALL) as u64
            && (self.unit(now.biases)..LEAST_MARGIN * self.kernel_scale).contains(&now.gap)
    }

    /// Whether the precision can follow coefficients of the size that `now` has.
    pub fn can_represent(&self, now: &Progress) -> bool {
        let scale = match self.dual.unit {
            Unit::Absolute => self.target_scale,
            _ => self.unit(now.biases).max(now.gap),
        };
        self.precision.epsilon() * self.kernel_scale * now.largest <= MOST_NOISE * scale
    }
}
