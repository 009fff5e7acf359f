//! The samples of a fit, and of each of its problems: a class pair, or an output.

use super::{Calibration, Formulation};
use crate::data::Indicator;
use crate::model::{Coefficients, pair_count, pair_index};

/// The samples of one fit.
pub struct TrainingSet<'a> {
    /// The samples of each class, ascending, all with positive weight. Regression and several
    /// labels have one class.
    pub classes: Vec<&'a [u32]>,
    /// By sample.
    pub weights: &'a [f64],
    /// How many there are of the one class.
    pub outputs: usize,
    /// For regression: by sample, for all outputs or for each in turn.
    pub targets: &'a [f64],
    /// Empty, or one for each output.
    pub quantiles: &'a [f64],
    pub labels: Option<Indicator<'a>>,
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
        pair_count(self.classes.len()) * self.outputs
    }

    /// The problems that each sample is in.
    pub(super) fn problems_per_sample(&self) -> usize {
        (self.classes.len() - 1).max(self.outputs)
    }

    /// The sum over the problems of their squared sizes.
    pub(super) fn kernel_values(&self) -> f64 {
        let sizes = || self.classes.iter().map(|class| class.len() as f64);
        let squares: f64 = sizes().map(|size| size * size).sum();
        let across = sizes().sum::<f64>().powi(2) * self.outputs as f64;
        self.classes.len().saturating_sub(2) as f64 * squares + across
    }

    pub(super) fn largest_pair(&self) -> Pair<'_> {
        let mut order = Vec::from_iter(0..self.classes.len());
        order.sort_by_key(|&class| self.classes[class].len());
        let (a, b) = (order[order.len() - 1], order[order.len().saturating_sub(2)]);
        Pair { set: self, first: a.min(b), second: a.max(b) }
    }
}

/// Two classes, or the only class and one of its outputs.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub set: &'a TrainingSet<'a>,
    pub first: usize,
    pub second: usize,
}

/// A problem's samples. A classifier's targets are 1 for the first `positives`, and then −1.
pub struct Members {
    pub samples: Vec<u32>,
    pub targets: Vec<f64>,
    pub weights: Vec<f64>,
    pub positives: usize,
    /// What the weights of the positives include, and those of the rest.
    factors: [f64; 2],
}

impl Pair<'_> {
    fn is_output(&self) -> bool {
        self.set.classes.len() == 1
    }

    pub fn len(&self) -> usize {
        let second = if self.is_output() { 0 } else { self.set.classes[self.second].len() };
        self.set.classes[self.first].len() + second
    }

    /// Its place among the set's problems.
    pub fn index(&self) -> usize {
        if self.is_output() {
            self.second
        } else {
            pair_index(self.first, self.second, self.set.classes.len())
        }
    }

    /// The same with this output's quantile.
    pub fn adapt(&self, formulation: Formulation) -> Formulation {
        match (formulation, self.set.quantiles.get(self.second)) {
            (Formulation::Svr { c, epsilon, .. }, Some(&quantile)) => {
                Formulation::Svr { c, epsilon, quantile }
            }
            _ => formulation,
        }
    }

    pub fn members(&self) -> Members {
        let TrainingSet { ref classes, weights, targets, labels, factors, .. } = *self.set;
        let of = |samples: &[u32], values: &[f64]| {
            Vec::from_iter(samples.iter().map(|&s| values[s as usize]))
        };
        let signed = |sides: [&[u32]; 2], factors| {
            let (samples, positives) = (sides.concat(), sides[0].len());
            let targets =
                Vec::from_iter((0..samples.len()).map(|i| if i < positives { 1.0 } else { -1.0 }));
            Members { weights: of(&samples, weights), samples, targets, positives, factors }
        };
        if !self.is_output() {
            let pair = [self.first, self.second];
            return signed(pair.map(|class| classes[class]), pair.map(|class| factors[class]));
        }
        let Some(labels) = labels else {
            let targets = of(classes[0], &targets[self.second * weights.len() % targets.len()..]);
            return Members { targets, ..signed([classes[0], &[]], [1.0; 2]) };
        };
        let (factors, mut sides) =
            ([true, false].map(|is_set| labels.factor(self.second, is_set)), [vec![], vec![]]);
        for (&sample, is_set) in classes[0].iter().zip(labels.column(self.second, classes[0])) {
            sides[usize::from(!is_set)]
                .extend((factors[usize::from(!is_set)] > 0.0).then_some(sample));
        }
        let mut members = signed([&sides[0], &sides[1]], factors);
        (0..members.samples.len()).for_each(|i| members.weights[i] *= members.factor(i));
        members
    }

    /// The `start`'s coefficient for each of its `members`.
    pub fn coefficients(&self, start: &Coefficients, members: &Members) -> Vec<f64> {
        let ((first, second), mut beta) =
            (members.samples.split_at(members.positives), vec![0.0; members.samples.len()]);
        for (index, value) in start.terms((self.first, self.second)) {
            let find = |class: &[u32]| class.binary_search(&start.support[index]).ok();
            if let Some(member) = find(first).or_else(|| Some(first.len() + find(second)?)) {
                beta[member] = value;
            }
        }
        beta
    }

    /// The score of a label that is the same for all its `members`.
    pub fn constant(&self, members: &Members) -> Option<f64> {
        let is_constant = members.positives == 0 || members.positives == members.samples.len();
        (self.set.labels.is_some() && is_constant).then_some(if members.positives == 0 {
            -1.0
        } else {
            1.0
        })
    }
}

impl Members {
    fn factor(&self, member: usize) -> f64 {
        self.factors[usize::from(member >= self.positives)]
    }

    /// How many observations each member stands for. A class's factor prices its errors and does
    /// not make it commoner, and weights below 1 on average give only the proportions.
    pub fn frequencies(&self) -> Vec<f64> {
        let (own, count) = (|i: usize| self.weights[i] / self.factor(i), self.weights.len());
        let mean = (0..count).map(own).sum::<f64>() / count as f64;
        (0..count).map(|i| own(i) / mean.min(1.0)).collect()
    }
}
