//! The schedule of the augmented Lagrangian's smoothing.
//!
//! A narrow smoothing speeds the multipliers but slows Newton's method. Near a hard margin any loss is
//! almost a wall, and each step ends at the next few rows that it meets. So the smoothing then starts
//! wide and narrows gently, for a squared loss too.

use std::ops::Range;

use crate::linear::design::Design;
use crate::linear::loss::Loss;
use crate::plan::linear::Direction;

/// A wide smoothing is a share of coordinate descent's, and narrows by a gentle factor. Conjugate
/// gradients take longer the narrower it is, where a factorisation does not.
const WIDE_AND_GENTLE: (f64, f64) = (0.1, 2.0);
const WIDER_AND_GENTLER: (f64, f64) = (1.0, 1.3);
/// A squared loss is smoothed only if that starts above this range, and until it falls below it.
const SQUARED: Range<f64> = 2.0..10.0;
/// The usual factor by which the smoothing narrows each time the multipliers move.
const NARROWING: f64 = 6.0;
/// So many steps in a row below this length show a smoothing that is too narrow, and it widens.
const MOST_SHORT_STEPS: usize = 5;
const SHORT_STEP: f64 = 0.05;
const WIDENING: f64 = 10.0;
/// The narrowest smoothing, relative to the targets. Below it rounding would show in the duals.
const NARROWEST: f64 = 1e-8;

pub struct Smoothing {
    pub value: f64,
    /// Its range. The top is that of a step of coordinate descent.
    limits: Range<f64>,
    is_squared: bool,
    is_gentle: bool,
    gentle_narrowing: f64,
    short_steps: usize,
}

impl Smoothing {
    /// `duals` are those of a warm start.
    pub fn new(
        design: &Design,
        loss: &Loss,
        direction: Direction,
        duals: Option<&[f64]>,
        target_scale: f64,
    ) -> Self {
        let (widest, is_squared) = (design.dual_curvature(&loss.costs), loss.is_squared());
        let unit = if is_squared { 1.0 } else { target_scale };
        let is_gentle = design.shape.may_separate(loss.outputs, widest / unit);
        let (share, gentle_narrowing) = match direction {
            Direction::Cholesky => WIDE_AND_GENTLE,
            Direction::ConjugateGradient => WIDER_AND_GENTLER,
        };
        let wide = if is_gentle && widest.is_finite() { share * widest } else { 0.0 };
        // Smoothing around zeros would undo a start that has only weights.
        let lacks_duals = duals.is_some_and(|duals| duals.iter().all(|&dual| dual == 0.0));
        let value = match is_squared {
            false => wide.max(target_scale * if duals.is_some() { 0.5 } else { 2.0 }),
            true if wide > SQUARED.end && !lacks_duals && !loss.is_quadratic() => wide,
            true => 0.0,
        };
        let narrowest = if is_squared { SQUARED.start } else { NARROWEST * target_scale };
        Self {
            value,
            limits: narrowest..widest,
            is_squared,
            is_gentle,
            gentle_narrowing,
            short_steps: 0,
        }
    }

    /// As the multipliers move. It waits if their last stage took many `steps`. That stage left a
    /// `share` of the gap.
    pub fn narrow(&mut self, steps: u64, share: f64) {
        self.value /= match (steps <= 4, share > 0.3) {
            (false, false) => 1.0,
            _ if self.is_gentle && share < 0.9 => self.gentle_narrowing,
            (true, _) => NARROWING,
            (false, true) => NARROWING.sqrt(),
        };
        if self.value < self.limits.start {
            self.value = if self.is_squared { 0.0 } else { self.limits.start };
        }
    }

    /// Takes the `length` of a step, and returns whether that made it widen.
    pub fn widen_after(&mut self, length: f64) -> bool {
        self.short_steps = if length < SHORT_STEP { self.short_steps + 1 } else { 0 };
        let has_room = self.value > 0.0 && self.value < self.limits.end;
        let widens = has_room && self.short_steps >= MOST_SHORT_STEPS;
        if widens {
            (self.value, self.is_gentle, self.short_steps) = (WIDENING * self.value, true, 0);
        }
        widens
    }
}
