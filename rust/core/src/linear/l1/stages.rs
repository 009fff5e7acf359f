//! The augmented Lagrangian method for a large C. Each stage minimises the loss of a lower C, with
//! margins that the multipliers shift.

use std::borrow::Cow;

use crate::linear::loss::Loss;

/// A stage ends once a full step gains less than this share of the objective. The share of C then
/// grows by this factor.
const LEAST_GAIN: f64 = 0.01;
const GROWTH: f64 = 1.2;

pub struct Stage<'a> {
    pub loss: Cow<'a, Loss>,
    whole: &'a Loss,
    /// Of the whole loss's costs.
    share: f64,
}

impl<'a> Stage<'a> {
    pub fn first(whole: &'a Loss, share: f64) -> Self {
        Self::around(whole, share, || vec![0.0; whole.costs.len()])
    }

    fn around(whole: &'a Loss, share: f64, multipliers: impl Fn() -> Vec<f64>) -> Self {
        let loss = match share < 1.0 {
            true => Cow::Owned(whole.smoothed(share, &multipliers())),
            false => Cow::Borrowed(whole),
        };
        Self { loss, whole, share: share.min(1.0) }
    }

    /// Whether its loss is the whole one.
    pub fn is_last(&self) -> bool {
        self.share >= 1.0
    }

    /// Whether a step of this `length` and relative `gain` leaves it solved.
    pub fn ends_after(&self, length: f64, gain: f64) -> bool {
        !self.is_last() && (gain <= super::NO_GAIN || (length == 1.0 && gain <= LEAST_GAIN))
    }

    /// Writes the whole loss's dual variables at these `scores`.
    pub fn write_duals(&self, scores: &[f64], duals: &mut [f64]) {
        self.loss.proximal_duals(0, scores, &vec![0.0; scores.len()], 0.0, duals);
        duals.iter_mut().for_each(|dual| *dual *= self.share);
    }

    pub fn next(&self, scores: &[f64]) -> Self {
        Self::around(self.whole, GROWTH * self.share, || {
            let mut multipliers = vec![0.0; scores.len()];
            self.write_duals(scores, &mut multipliers);
            multipliers
        })
    }
}
