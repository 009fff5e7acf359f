//! One binary, regression or one-class problem, from its samples to its finished scores.

use std::sync::OnceLock;

use super::machine::{Machine, Weights};
use super::{Options, TrainingSet};
use crate::formulation::{Formulation, Reading};
use crate::linear::Data;
use crate::probability::Sigmoid;
use crate::run::{Run, Stop};
use crate::smo::{Settings, Solver, State, Workspace};
use crate::source::{SMALL, Source};
use crate::{Error, Result};

/// Folds for Platt scaling.
pub const FOLDS: usize = 5;

/// What all the pairs of a call have in common.
#[derive(Clone, Copy)]
pub struct Shared<'a, 'k> {
    pub options: &'a Options,
    pub source: &'a Source<'k>,
    pub data: &'a OnceLock<Result<Data<'k>, ()>>,
    pub run: &'a Run<'a>,
}

/// Where a pair's last solve ended.
pub struct Paused(State, Option<Weights>);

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
    /// The nonzero weights by column, for the linear kernel.
    pub weights: Option<Vec<(u32, f64)>>,
    pub margin: f64,
    pub updates: u64,
    pub gap: f64,
    pub stop: Stop,
    pub sigmoid: Option<Sigmoid>,
    pub held_out: Vec<f64>,
}

impl PairModel {
    fn without_margin(machine: &Machine, updates: u64, held_out: usize) -> Self {
        Self {
            weights: machine.source.linear().map(|_| vec![]),
            updates,
            held_out: vec![0.0; held_out],
            ..Self::default()
        }
    }
}

impl Pair<'_> {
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

    /// A model for each of `path`. `index` seeds the folds of Platt scaling.
    pub fn solve(
        &self,
        shared: &Shared,
        (index, path): (u64, &[Formulation]),
        paused: Option<Paused>,
        workspace: &mut Workspace,
    ) -> Result<(Vec<PairModel>, Paused)> {
        let Shared { options, source, data, run } = *shared;
        let (samples, targets, weights) = self.members(path[0].classifies());
        let settings = Settings {
            tol: options.tol,
            shrinking: options.shrinking,
            max_updates: options.max_updates,
        };
        let (solver, targets) = (Solver::new(&samples, source, workspace, run), &targets[..]);
        let mut machine =
            Machine { solver, samples: &samples, targets, source, data, run, weights: None };
        if let Some(Paused(state, weights)) = paused {
            (machine.solver.state, machine.weights) = (state, weights);
        } else if let Some(start) = &self.set.start {
            machine.solver.seed(start.of_pair(self.classes, &samples, self.set.weights.len()))?;
        }
        let solve_one = |&formulation: &Formulation| {
            let mut model = self.model(&mut machine, formulation, &weights, &settings)?;
            if let Some(seed) = options.calibration_seed {
                let folds = assign_folds(targets, seed.wrapping_add(index << 32));
                let (scores, stop) =
                    cross_validate(&mut machine, formulation, &weights, &folds, &settings)?;
                let sigmoid = Sigmoid::fit(&scores, targets, &self.frequencies(&weights));
                (model.sigmoid, model.stop) = (Some(sigmoid), model.stop.max(stop));
            }
            Ok(model)
        };
        let models = path.iter().map(solve_one).collect::<Result<_>>()?;
        Ok((models, Paused(machine.solver.state, machine.weights)))
    }

    fn model(
        &self,
        machine: &mut Machine,
        formulation: Formulation,
        weights: &[f64],
        settings: &Settings,
    ) -> Result<PairModel> {
        let solution = machine.solve(formulation, weights, settings)?;
        let Reading { scale, intercept } = formulation.read(&solution);
        if scale == 0.0 {
            return Ok(PairModel::without_margin(
                machine,
                solution.updates,
                self.set.held_out.len(),
            ));
        }
        let state = &machine.solver.state;
        let mut terms = state.terms(machine.samples);
        terms.iter_mut().for_each(|term| term.1 *= scale);
        let linear = match (&machine.weights, machine.source.linear()) {
            (None, Some(vectors)) => Some(vectors.collapse(&terms)?),
            (known, _) => known.clone(),
        };
        let square: f64 = match &linear {
            Some((weights, _)) => weights.iter().map(|weight| weight.1 * weight.1).sum(),
            None => state
                .beta
                .iter()
                .zip(&state.product)
                .map(|(beta, product)| scale * beta * scale * product)
                .sum(),
        };
        let held_out = machine.evaluate(self.set.held_out, settings.tol / scale.abs())?;
        let (weights, shift) = linear.unzip();
        if !(intercept + shift.unwrap_or(0.0) + terms.iter().map(|term| term.1).sum::<f64>())
            .is_finite()
        {
            return Err(Error::Overflow);
        }
        Ok(PairModel {
            terms,
            intercept: intercept + shift.unwrap_or(0.0),
            weights,
            margin: 1.0 / square.max(0.0).sqrt(),
            updates: solution.updates,
            gap: solution.gap,
            stop: solution.stop,
            sigmoid: None,
            held_out: held_out.into_iter().map(|product| scale * product + intercept).collect(),
        })
    }
}

/// Deals each class's samples to the folds in random order.
fn assign_folds(signs: &[f64], seed: u64) -> Vec<usize> {
    let mut folds: Vec<usize> = (0..signs.len()).map(|i| i % FOLDS).collect();
    let (first, second) = folds.split_at_mut(signs.partition_point(|&sign| sign > 0.0));
    let mut random = fastrand::Rng::with_seed(seed);
    random.shuffle(first);
    random.shuffle(second);
    folds
}

/// Each sample's score from the model of the other folds, and `OutOfTime` if that cut a fold short.
///
/// A fold is the full problem with its held-out variables pinned to zero. It starts from the full
/// solution, and its held-out scores fall out of the slopes.
fn cross_validate(
    machine: &mut Machine,
    formulation: Formulation,
    weights: &[f64],
    folds: &[usize],
    settings: &Settings,
) -> Result<(Vec<f64>, Stop)> {
    let signs = machine.targets;
    let (full, mut scores, mut stop) =
        (machine.solver.state.clone(), vec![0.0; signs.len()], Stop::Converged);
    for fold in 0..FOLDS.min(signs.len()) {
        let weights: Vec<f64> =
            weights.iter().zip(folds).map(|(&w, &f)| if f == fold { 0.0 } else { w }).collect();
        let solution = machine.solve(formulation, &weights, settings)?;
        let Reading { scale, intercept } = formulation.read(&solution);
        for i in (0..signs.len()).filter(|&i| folds[i] == fold) {
            scores[i] = scale * machine.solver.state.product[i] + intercept;
        }
        if solution.stop == Stop::OutOfTime {
            stop = Stop::OutOfTime;
        }
        machine.solver.state = full.clone();
    }
    Ok((scores, stop))
}
