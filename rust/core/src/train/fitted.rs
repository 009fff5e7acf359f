//! Gathers the pairs' models into one, in the [layout](crate::model::Coefficients) of LIBSVM.

use oxsvm_simd::SparseRows;
use oxsvm_simd::headroom::{reserve, zeros};

use super::pair::{Pair, TrainingSet};
use crate::data::Hyperplane;
use crate::kernel::Term;
use crate::model::{Sigmoid, problems, row_for};
use crate::runtime::Stop;

/// A pair's model. A positive score favours its first class.
#[derive(Default)]
pub struct PairModel {
    pub terms: Vec<Term>,
    pub intercept: f64,
    /// For the linear kernel, if it is wanted or the terms cannot stand for it.
    pub hyperplane: Option<Hyperplane>,
    pub margin: f64,
    pub updates: u64,
    pub gap: f64,
    pub stop: Stop,
    pub sigmoid: Option<Sigmoid>,
    pub held_out: Vec<f64>,
}

impl PairModel {
    /// One that scores 0.
    pub fn blank(set: &TrainingSet, weighted: bool) -> Self {
        let (held_out, hyperplane) =
            (vec![0.0; set.held_out.len()], weighted.then(Hyperplane::default));
        Self { held_out, hyperplane, ..Self::default() }
    }

    /// For a label that never varies, and so always has this `score`.
    pub fn constant(set: &TrainingSet, weighted: bool, score: f64) -> Self {
        let sigmoid = set.calibration.as_ref().map(|_| Sigmoid::certain(score > 0.0));
        let held_out = vec![score; set.held_out.len()];
        Self {
            intercept: score,
            margin: f64::INFINITY,
            sigmoid,
            held_out,
            ..Self::blank(set, weighted)
        }
    }

    /// For a pair that the time limit left no room for: its starting model, or a blank one.
    pub fn unsolved(pair: &Pair, weighted: bool) -> Self {
        let mut model = Self::blank(pair.set, weighted && pair.set.start.is_none());
        (model.margin, model.gap, model.stop) = (f64::NAN, f64::INFINITY, Stop::OutOfTime);
        model.sigmoid = pair.set.calibration.as_ref().map(|_| Sigmoid::default());
        if let Some(start) = &pair.set.start {
            let members = pair.members();
            let terms = members.samples.iter().copied().zip(pair.coefficients(start, &members));
            model.terms = terms.filter(|term| term.1 != 0.0).collect();
            model.intercept = start.intercepts[pair.index()];
        }
        model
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
    /// The worst so far.
    pub fn gap(&self) -> f64 {
        self.rest.gap
    }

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

        let (width, mut pairs) = (fitted.support.len(), problems(set.classes.len(), set.outputs));
        fitted.coefficients = zeros(set.problems_per_sample() * width);
        for run in runs {
            for (pair, (i, j)) in (0..run.terms.count()).zip(&mut pairs) {
                let (samples, values) = run.terms.get(pair);
                for (&sample, &value) in samples.iter().zip(values) {
                    let index = index_of[sample as usize] as usize;
                    let row = if index < ends[i] { row_for(j, set.classes.len()) } else { i };
                    fitted.coefficients[row * width + index] = value;
                }
            }
            fitted.by_pair.append(run.rest);
        }
        fitted
    }
}
