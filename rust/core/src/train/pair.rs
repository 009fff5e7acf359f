//! The samples of a fit, and of each of its class pairs.

use super::Calibration;
use crate::model::{Coefficients, pair_count, pair_index};

/// The samples of one fit.
pub struct TrainingSet<'a> {
    /// The samples of each class, ascending, all with positive weight. Regression has one class.
    pub classes: Vec<&'a [u32]>,
    /// By sample. Classifiers ignore `targets`.
    pub weights: &'a [f64],
    pub targets: &'a [f64],
    /// By class, for classifiers: the factor that its samples' weights include.
    pub factors: &'a [f64],
    /// Samples to score with each fitted model.
    pub held_out: &'a [u32],
    pub start: Option<Coefficients<'a>>,
    /// If Platt scaling is wanted.
    pub calibration: Option<Calibration<'a>>,
}

impl TrainingSet<'_> {
    pub(super) fn pairs(&self) -> usize {
        pair_count(self.classes.len())
    }

    /// The sum over the pairs of their squared sizes.
    pub(super) fn kernel_values(&self) -> f64 {
        let sizes = || self.classes.iter().map(|class| class.len() as f64);
        let squares: f64 = sizes().map(|size| size * size).sum();
        self.classes.len().saturating_sub(2) as f64 * squares + sizes().sum::<f64>().powi(2)
    }

    pub(super) fn largest_pair(&self) -> Pair<'_> {
        let mut order = Vec::from_iter(0..self.classes.len());
        order.sort_by_key(|&class| self.classes[class].len());
        let (a, b) = (order[order.len() - 1], order[order.len().saturating_sub(2)]);
        Pair { set: self, first: a.min(b), second: a.max(b) }
    }
}

/// Two classes, or the only one twice.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub set: &'a TrainingSet<'a>,
    pub first: usize,
    pub second: usize,
}

/// A pair's samples, the first class's first. A classifier's targets are ±1.
pub struct Members {
    pub samples: Vec<u32>,
    pub targets: Vec<f64>,
    pub weights: Vec<f64>,
}

impl Pair<'_> {
    fn classes(&self) -> [&[u32]; 2] {
        let second = if self.first == self.second { &[] } else { self.set.classes[self.second] };
        [self.set.classes[self.first], second]
    }

    pub fn len(&self) -> usize {
        self.classes().iter().map(|class| class.len()).sum()
    }

    /// Its place among the set's pairs.
    pub fn index(&self) -> usize {
        pair_index(self.first, self.second, self.set.classes.len())
    }

    pub fn members(&self) -> Members {
        let ([first, second], samples) = (self.classes(), self.classes().concat());
        let by_sample = |values: &[f64]| samples.iter().map(|&s| values[s as usize]).collect();
        let targets = match second.len() {
            0 => by_sample(self.set.targets),
            count => [vec![1.0; first.len()], vec![-1.0; count]].concat(),
        };
        Members { targets, weights: by_sample(self.set.weights), samples }
    }

    /// The `start`'s coefficient for each member.
    pub fn coefficients(&self, start: &Coefficients) -> Vec<f64> {
        let ([first, second], mut beta) = (self.classes(), vec![0.0; self.len()]);
        for (index, value) in start.terms((self.first, self.second)) {
            let find = |class: &[u32]| class.binary_search(&start.support[index]).ok();
            if let Some(member) = find(first).or_else(|| Some(first.len() + find(second)?)) {
                beta[member] = value;
            }
        }
        beta
    }

    /// How many observations each member stands for. A class's factor prices its errors and does
    /// not make it commoner, and weights below 1 on average give only the proportions.
    pub fn frequencies(&self, weights: &[f64]) -> Vec<f64> {
        let class = |i: usize| if i < self.classes()[0].len() { self.first } else { self.second };
        let own = |i: usize| weights[i] / self.set.factors[class(i)];
        let mean = (0..weights.len()).map(own).sum::<f64>() / weights.len() as f64;
        (0..weights.len()).map(|i| own(i) / mean.min(1.0)).collect()
    }
}
