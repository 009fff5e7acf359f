//! The pairs' models side by side, in LIBSVM's layout.
//!
//! Support vectors are grouped by class. For classes i < j, the coefficients of i's vectors are in
//! row j − 1 and those of j's in row i.

use oxsvm_simd::SparseRows;
use oxsvm_simd::headroom::{reserve, zeros};

use super::pair::PairModel;
use super::{TrainingSet, class_pairs};
use crate::run::Stop;
use crate::{Error, Result};

/// A borrowed model's coefficients.
pub struct Coefficients<'a> {
    /// The sample of each support vector.
    pub(crate) support: &'a [u32],
    /// Where each class's support vectors start, and the last one's end.
    pub(crate) starts: Vec<usize>,
    pub(crate) values: &'a [f64],
    pub(crate) intercepts: &'a [f64],
}

impl<'a> Coefficients<'a> {
    /// `counts` says how many support vectors each class has.
    pub fn new(
        support: &'a [u32],
        counts: &[u32],
        values: &'a [f64],
        intercepts: &'a [f64],
    ) -> Result<Self> {
        let mut starts = vec![0];
        counts.iter().for_each(|&count| starts.push(starts[starts.len() - 1] + count as usize));
        let others = counts.len().saturating_sub(1).max(1);
        let consistent = starts[counts.len()] == support.len()
            && values.len() == others * support.len()
            && intercepts.len() == (counts.len() * others / 2).max(1);
        let disagreement = || Error::Invalid("The fitted attributes do not agree.".into());
        consistent.then_some(Self { support, starts, values, intercepts }).ok_or_else(disagreement)
    }

    pub(crate) fn classes(&self) -> usize {
        self.starts.len() - 1
    }

    /// The index and coefficient of each support vector that a pair may use.
    pub(crate) fn terms(&self, (i, j): (usize, usize)) -> impl Iterator<Item = (usize, f64)> {
        let class = move |class: usize, row: usize| {
            (self.starts[class]..self.starts[class + 1])
                .map(move |s| (s, self.values[row * self.support.len() + s]))
        };
        class(i, j.saturating_sub(1)).chain(class(j, i).filter(move |_| i != j))
    }
}

/// Everything but the coefficients, for consecutive pairs.
#[derive(Default)]
pub struct ByPair {
    pub intercepts: Vec<f64>,
    pub margins: Vec<f64>,
    pub updates: Vec<u64>,
    /// Platt's a and b, if they were asked for.
    pub sigmoids: Vec<f64>,
    /// The scores of the held-out samples.
    pub held_out: Vec<f64>,
    /// The pairs of a linear kernel that kept their weights, and a row of weights for each.
    pub weighted: Vec<u32>,
    pub weights: SparseRows<f64>,
    /// The worst over the pairs.
    pub gap: f64,
    pub stop: Stop,
}

fn extend<T: Copy>(values: &mut Vec<T>, more: &[T]) {
    reserve(values, more.len());
    values.extend_from_slice(more);
}

impl ByPair {
    fn append(&mut self, later: Self) {
        for (row, pair) in later.weighted.iter().enumerate() {
            let (columns, weights) = later.weights.get(row);
            self.weights.push_row(columns, weights.iter().copied());
            extend(&mut self.weighted, &[self.intercepts.len() as u32 + pair]);
        }
        extend(&mut self.intercepts, &later.intercepts);
        extend(&mut self.margins, &later.margins);
        extend(&mut self.updates, &later.updates);
        extend(&mut self.sigmoids, &later.sigmoids);
        extend(&mut self.held_out, &later.held_out);
        (self.gap, self.stop) = (self.gap.max(later.gap), self.stop.max(later.stop));
    }
}

/// The models of consecutive pairs, without the overhead of arrays for each.
#[derive(Default)]
pub(super) struct PairModels {
    /// A row for each pair, whose features are samples.
    terms: SparseRows<f64>,
    rest: ByPair,
}

impl PairModels {
    pub fn push(&mut self, model: PairModel) {
        let Self { terms, rest } = self;
        terms.reserve(model.terms.len());
        terms.features.extend(model.terms.iter().map(|term| term.0));
        terms.values.extend(model.terms.iter().map(|term| term.1));
        terms.end_row();
        if let Some(hyperplane) = model.hyperplane {
            rest.weighted.push(rest.intercepts.len() as u32);
            rest.weights.push_row(&hyperplane.columns, hyperplane.weights);
        }
        rest.intercepts.push(model.intercept);
        rest.margins.push(model.margin);
        rest.updates.push(model.updates);
        rest.sigmoids.extend(model.sigmoid.iter().flat_map(|sigmoid| [sigmoid.a, sigmoid.b]));
        extend(&mut rest.held_out, &model.held_out);
        (rest.gap, rest.stop) = (rest.gap.max(model.gap), rest.stop.max(model.stop));
    }
}

#[derive(Default)]
pub struct Fitted {
    pub support: Vec<u32>,
    pub counts: Vec<u32>,
    pub coefficients: Vec<f64>,
    pub by_pair: ByPair,
}

impl Fitted {
    /// `runs` holds every pair of the set, in order.
    pub(super) fn gather(set: &TrainingSet, runs: Vec<PairModels>) -> Self {
        const UNUSED: u32 = u32::MAX;
        let (mut fitted, mut index_of) = (Self::default(), vec![UNUSED; set.weights.len()]);
        runs.iter().flat_map(|run| &run.terms.features).for_each(|&s| index_of[s as usize] = 0);
        let mut ends = Vec::new();
        for &class in &set.classes {
            let start = fitted.support.len();
            fitted
                .support
                .extend(class.iter().filter(|&&sample| index_of[sample as usize] != UNUSED));
            fitted.counts.push((fitted.support.len() - start) as u32);
            ends.push(fitted.support.len());
        }
        (0..).zip(&fitted.support).for_each(|(index, &sample)| index_of[sample as usize] = index);

        let (width, mut pairs) = (fitted.support.len(), class_pairs(set.classes.len()));
        fitted.coefficients = zeros((set.classes.len() - 1).max(1) * width);
        for run in runs {
            for (pair, (i, j)) in (0..run.terms.count()).zip(&mut pairs) {
                let (samples, values) = run.terms.get(pair);
                for (&sample, &value) in samples.iter().zip(values) {
                    let index = index_of[sample as usize] as usize;
                    let row = if index < ends[i] { j.saturating_sub(1) } else { i };
                    fitted.coefficients[row * width + index] = value;
                }
            }
            fitted.by_pair.append(run.rest);
        }
        fitted
    }
}
