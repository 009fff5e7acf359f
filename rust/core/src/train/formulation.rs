//! The five support vector machines, each as a [`Dual`] and a way to read its solution.

use crate::linear::Task;
use crate::runtime::Stop;
use crate::smo::{Dual, Solution, Unit};

/// Cortes and Vapnik (1995); Vapnik (1995) for regression; Schölkopf and others (2000) for the nu
/// forms, and (2001) for one class.
#[derive(Clone, Copy, Debug)]
pub enum Formulation {
    Svc {
        c: f64,
        squared: bool,
    },
    NuSvc {
        nu: f64,
    },
    /// With the pinball loss of Takeuchi and others (2006): a target above the tube costs 2 `quantile`
    /// times C, and one below it 2 (1 − `quantile`) times.
    Svr {
        c: f64,
        epsilon: f64,
        quantile: f64,
    },
    NuSvr {
        c: f64,
        nu: f64,
    },
    OneClass {
        nu: f64,
    },
}

/// A model's score is `scale` * Kβ + `intercept`.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub scale: f64,
    pub intercept: f64,
}

impl Reading {
    pub fn score(&self, product: f64) -> f64 {
        self.scale * product + self.intercept
    }
}

impl Formulation {
    /// C and the loss, if a linear kernel can be solved in its weights.
    pub(crate) fn primal(self, targets: &[f64]) -> Option<(f64, Task<'_>)> {
        match self {
            Self::Svc { c, squared } => Some((c, Task::Signs { signs: targets, squared })),
            Self::Svr { c, epsilon, quantile: 0.5 } => {
                Some((c, Task::Regression { targets, epsilon, squared: false }))
            }
            _ => None,
        }
        .filter(|(c, _)| c.is_finite())
    }

    /// The same with C lowered to `lower`, if the solution would be feasible for this one.
    pub(crate) fn with_lower_c(self, lower: f64) -> Option<Self> {
        match self {
            Self::Svc { c, squared } if lower < c => Some(Self::Svc { c: lower, squared }),
            Self::Svr { c, epsilon, quantile } if lower < c => {
                Some(Self::Svr { c: lower, epsilon, quantile })
            }
            _ => None,
        }
    }

    /// How far a score is outside the tube, or short of the margin.
    pub(crate) fn loss(self, target: f64, score: f64) -> f64 {
        match self {
            Self::Svr { epsilon, quantile, .. } => {
                let share = if target > score { quantile } else { 1.0 - quantile };
                2.0 * share * ((target - score).abs() - epsilon).max(0.0)
            }
            _ => (1.0 - target * score).max(0.0),
        }
    }

    /// A classifier's `targets` are ±1. A sample of zero weight cannot move.
    pub(crate) fn dual(self, targets: &[f64], weights: &[f64]) -> Dual {
        let n = targets.len();
        // The bound on one side of zero, for the samples that `allowed` picks by target.
        let bounds = |c: f64, allowed: fn(f64) -> bool| -> Vec<f64> {
            (0..n)
                .map(|i| if weights[i] > 0.0 && allowed(targets[i]) { c * weights[i] } else { 0.0 })
                .collect()
        };
        let [all, positive, negative]: [fn(f64) -> bool; 3] = [|_| true, |y| y > 0.0, |y| y < 0.0];
        let zeros = || vec![0.0; n];
        let two_sided =
            |high: Vec<f64>, low: Vec<f64>| ([zeros(), low].concat(), [high, zeros()].concat());
        let total: f64 = weights.iter().sum();
        let base = |(low, high): (Vec<f64>, Vec<f64>)| Dual {
            target: targets.to_vec(),
            ridge: vec![],
            epsilon: 0.0,
            low,
            high,
            sums: vec![0.0],
            unit: Unit::Absolute,
        };
        match self {
            Self::Svc { c, squared: false } => base((bounds(-c, negative), bounds(c, positive))),
            Self::Svc { c, squared: true } => Dual {
                ridge: weights.iter().map(|&w| if w > 0.0 { 0.5 / (c * w) } else { 0.0 }).collect(),
                ..base((bounds(f64::NEG_INFINITY, negative), bounds(f64::INFINITY, positive)))
            },
            Self::NuSvc { nu } => {
                let (high, low) = (bounds(1.0, positive), bounds(-1.0, negative));
                // The caller refuses an infeasible nu, but a calibration fold may still have one.
                let half = (0.5 * nu * total).min(high.iter().sum()).min(-low.iter().sum::<f64>());
                Dual {
                    target: zeros(),
                    sums: vec![half, -half],
                    unit: Unit::Margin,
                    ..base(two_sided(high, low))
                }
            }
            Self::Svr { c, epsilon, quantile } => {
                let (above, below) = (2.0 * quantile * c, 2.0 * (1.0 - quantile) * c);
                Dual { epsilon, ..base(two_sided(bounds(above, all), bounds(-below, all))) }
            }
            Self::NuSvr { c, nu } => {
                let half = 0.5 * c * nu * total;
                Dual { sums: vec![half, -half], ..base(two_sided(bounds(c, all), bounds(-c, all))) }
            }
            Self::OneClass { nu } => Dual {
                target: zeros(),
                sums: vec![nu * total],
                unit: Unit::Bias,
                ..base((zeros(), bounds(1.0, all)))
            },
        }
    }

    /// NuSVC with no margin has no answer, and reads as a score of zero.
    pub(crate) fn read(self, solution: &Solution) -> Reading {
        let [positive, negative] = solution.biases;
        let (middle, margin) = (0.5 * (positive + negative), 0.5 * (negative - positive));
        match self {
            Self::NuSvr { .. } => Reading { scale: 1.0, intercept: middle },
            Self::NuSvc { .. } if margin == 0.0 && solution.stop > Stop::Stalled => {
                Reading { scale: 1.0, intercept: middle }
            }
            Self::NuSvc { .. }
                if margin == 0.0 || (solution.stop == Stop::Stalled && solution.gap > 0.1) =>
            {
                Reading { scale: 0.0, intercept: 0.0 }
            }
            Self::NuSvc { .. } => Reading { scale: 1.0 / margin, intercept: middle / margin },
            // Only samples at their upper bound are then outside, and they weigh at most nu.
            Self::OneClass { .. } => {
                Reading { scale: 1.0, intercept: positive.max(solution.safe_bias) }
            }
            _ => Reading { scale: 1.0, intercept: positive },
        }
    }
}
