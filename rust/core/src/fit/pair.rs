//! One binary, regression or one-class problem, from its samples to its finished scores.

use std::sync::OnceLock;

use oxsvm_plugin::RowBuffer;
use oxsvm_simd::headroom::Headroom;

use super::machine::Machine;
pub use super::machine::Paused;
use super::model::PairModels;
use super::{Coefficients, Options, TrainingSet};
use crate::formulation::{Formulation, Reading};
use crate::kernel::Gram;
use crate::linear::{Data, Hyperplane};
use crate::probability::Sigmoid;
use crate::run::{Run, Stop};
use crate::smo::{Settings, Solver, Workspace};
use crate::source::{SMALL, Source};
use crate::{Error, Result};

/// What the solver holds for each sample, at most.
const SAMPLE_BYTES: usize = 400;
/// A linear kernel's pair keeps its weights if its support vectors' scores could be off by more.
const MOST_EXPANSION_ERROR: f64 = 1e-9;

/// What all the pairs of a call have in common.
#[derive(Clone, Copy)]
pub struct Shared<'a, 'k> {
    pub options: &'a Options,
    pub gram: &'a Gram<'k>,
    /// `None` if the time ran out before it was ready.
    pub source: Option<&'a Source<'k>>,
    pub data: &'a OnceLock<Option<Data<'k>>>,
    pub run: &'a Run<'a>,
}

pub struct Pair<'a> {
    pub set: &'a TrainingSet<'a>,
    pub classes: (usize, usize),
}

/// A pair's model. A positive score favours its first class.
#[derive(Default)]
pub struct PairModel {
    /// The sample and coefficient of each support vector, the first class's first.
    pub terms: Vec<(u32, f64)>,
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

impl Pair<'_> {
    /// Its place among the set's pairs.
    fn index(&self) -> usize {
        let (i, j) = self.classes;
        (i * (2 * self.set.classes.len() - i - 1) / 2 + j).saturating_sub(i + 1)
    }

    /// The `start`'s coefficient for each member.
    fn coefficients(&self, start: &Coefficients) -> Vec<f64> {
        let [first, second] = [self.classes.0, self.classes.1].map(|class| self.set.classes[class]);
        let mut beta = vec![0.0; self.len()];
        for (index, value) in start.terms(self.classes) {
            let find = |class: &[u32]| class.binary_search(&start.support[index]).ok();
            if let Some(member) = find(first).or_else(|| Some(first.len() + find(second)?)) {
                beta[member] = value;
            }
        }
        beta
    }
    pub fn len(&self) -> usize {
        let (first, second) = self.classes;
        self.set.classes[first].len()
            + if first == second { 0 } else { self.set.classes[second].len() }
    }

    /// The samples, their targets and their weights.
    fn members(&self, classifies: bool) -> (Vec<u32>, Vec<f64>, Vec<f64>) {
        let (first, second) = (self.set.classes[self.classes.0], self.set.classes[self.classes.1]);
        let samples = if classifies { [first, second].concat() } else { first.to_vec() };
        let by_sample =
            |values: &[f64]| samples.iter().map(|&sample| values[sample as usize]).collect();
        let targets = match classifies {
            true => [vec![1.0; first.len()], vec![-1.0; second.len()]].concat(),
            false => by_sample(self.set.targets),
        };
        let weights = by_sample(self.set.weights);
        (samples, targets, weights)
    }

    /// How many observations each member stands for. A class's factor prices its errors and does
    /// not make it commoner, and weights below 1 on average give only the proportions.
    fn frequencies(&self, weights: &[f64]) -> Vec<f64> {
        let (split, (first, second)) = (self.set.classes[self.classes.0].len(), self.classes);
        let own = |i: usize| weights[i] / self.set.factors[if i < split { first } else { second }];
        let mean = (0..weights.len()).map(own).sum::<f64>() / weights.len() as f64;
        (0..weights.len()).map(|i| own(i) / mean.min(1.0)).collect()
    }

    /// The share of support vectors in a rough solution on [`SMALL`] of the samples.
    pub fn support_share(
        &self,
        source: &Source,
        formulation: Formulation,
        run: &Run,
    ) -> Result<f64> {
        let (samples, targets, weights) = self.members(formulation.classifies());
        let whole = formulation.dual(&targets, &weights);
        let (dual, members) = whole.thinned(samples.len().div_ceil(SMALL));
        let few = Vec::from_iter(members.into_iter().map(|member| samples[member]));
        let mut workspace = Workspace::default();
        let mut solver = Solver::new(&few, source, &mut workspace, run);
        solver.solve(&dual, &Settings::rough(4 * few.len()))?;
        Ok(solver.state.terms(&few).len() as f64 / few.len() as f64)
    }

    /// Adds a model for each of `path` to `models`.
    pub fn solve(
        &self,
        shared: &Shared,
        path: &[Formulation],
        paused: Option<Paused>,
        workspace: &mut Workspace,
        models: &mut [PairModels],
    ) -> Result<Option<Paused>> {
        let Shared { options, source, data, run, .. } = *shared;
        let (Some(source), Some(())) = (source, run.in_time(run.check())?) else {
            return self.leave_unsolved(shared, path[0], models).map(|()| None);
        };
        let _headroom = Headroom::claim(SAMPLE_BYTES * self.len());
        let (samples, targets, weights) = self.members(path[0].classifies());
        let (solver, targets) = (Solver::new(&samples, source, workspace, run), &targets[..]);
        let mut machine =
            Machine { solver, samples: &samples, targets, source, data, run, primal: false };
        let mut start = self.set.start.as_ref().filter(|_| paused.is_none());
        paused.into_iter().for_each(|paused| machine.resume(paused));
        for (step, &formulation) in path.iter().enumerate() {
            let seeded = start.take().map_or(Ok(()), |s| machine.solver.seed(self.coefficients(s)));
            let model =
                seeded.and_then(|()| self.model(&mut machine, formulation, &weights, options));
            let Some(model) = run.in_time(model)? else {
                return self
                    .leave_unsolved(shared, formulation, &mut models[step..])
                    .map(|()| None);
            };
            // Only a unique optimum is the same from every start.
            if model.stop != Stop::Converged || !options.convex {
                machine.solver.reset();
                machine.primal = false;
            }
            models[step].push(model);
        }
        Ok(Some(Paused(machine.solver.state, machine.primal)))
    }

    /// Gives a pair that the time limit left no room for its starting model, or one that scores 0.
    fn leave_unsolved(
        &self,
        shared: &Shared,
        formulation: Formulation,
        models: &mut [PairModels],
    ) -> Result<()> {
        for models in models {
            let mut model = PairModel {
                margin: f64::NAN,
                gap: f64::INFINITY,
                stop: Stop::OutOfTime,
                sigmoid: self.set.calibration.as_ref().map(|_| Sigmoid::default()),
                ..self.blank(shared.gram.linear().is_some() && shared.options.all_weights)
            };
            if let Some(start) = &self.set.start {
                let members = self.members(formulation.classifies()).0.into_iter();
                model.terms =
                    members.zip(self.coefficients(start)).filter(|t| t.1 != 0.0).collect();
                (model.intercept, model.hyperplane) = (start.intercepts[self.index()], None);
            }
            models.push(model);
        }
        Ok(())
    }

    fn blank(&self, weighted: bool) -> PairModel {
        let held_out = vec![0.0; self.set.held_out.len()];
        PairModel {
            held_out,
            hyperplane: weighted.then(Hyperplane::default),
            ..PairModel::default()
        }
    }

    fn model(
        &self,
        machine: &mut Machine,
        formulation: Formulation,
        weights: &[f64],
        options: &Options,
    ) -> Result<PairModel> {
        let Options { tol, shrinking, max_updates, all_weights, .. } = *options;
        let settings = Settings { tol, shrinking, max_updates };
        let (solution, solved_for) = machine.solve(formulation, weights, &settings)?;
        let (Reading { scale, intercept }, vectors) =
            (formulation.read(&solution), machine.source.linear());
        let scores = |state: &crate::smo::State| {
            Vec::from_iter(state.product.iter().map(|product| scale * product + intercept))
        };
        let mut model =
            PairModel { updates: solution.updates, ..self.blank(vectors.is_some() && all_weights) };
        if scale != 0.0 {
            let held_out = match solved_for.as_ref().zip(vectors) {
                Some((hyperplane, vectors)) => {
                    let mut buffer = RowBuffer::default();
                    let at =
                        |&row: &u32| hyperplane.at(vectors.matrix.row(row as usize, &mut buffer));
                    self.set.held_out.iter().map(at).collect()
                }
                None if self.set.held_out.is_empty() => vec![],
                None => machine.solver.follow(self.set.held_out, tol / scale.abs())?,
            };
            model.held_out = held_out.into_iter().map(|sum| scale * sum + intercept).collect();
            let state = &machine.solver.state;
            model.terms = state.terms(machine.samples);
            model.terms.iter_mut().for_each(|term| term.1 *= scale);
            let pairs = state.beta.iter().zip(&state.product);
            let mut square: f64 = pairs.map(|(beta, sum)| scale * beta * scale * sum).sum();
            (model.intercept, model.gap, model.stop) = (intercept, solution.gap, solution.stop);
            if let Some(vectors) = vectors {
                let keep = all_weights
                    || solved_for.is_some()
                    || vectors.expansion_error(&model.terms) > MOST_EXPANSION_ERROR;
                let hyperplane = solved_for.map_or_else(|| vectors.collapse(&model.terms), Ok)?;
                square = hyperplane.weights.iter().map(|weight| weight * weight).sum();
                model.intercept += hyperplane.shift;
                model.hyperplane = keep.then_some(hyperplane);
            }
            model.margin = if square < 0.0 { f64::INFINITY } else { square.abs().sqrt().recip() };
            if !(model.intercept + model.terms.iter().map(|term| term.1).sum::<f64>()).is_finite() {
                return Err(Error::Overflow);
            }
        }
        if let Some(calibration) = &self.set.calibration {
            let members =
                (&scores(&machine.solver.state)[..], weights, &self.frequencies(weights)[..]);
            let (sigmoid, stop) =
                calibration.fit(machine, (formulation, &settings), members, self.index() as u64)?;
            (model.sigmoid, model.stop) = (Some(sigmoid), model.stop.max(stop));
        }
        Ok(model)
    }
}
