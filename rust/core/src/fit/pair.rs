//! One binary, regression or one-class problem, from its samples to its finished scores.

use super::{Options, TrainingSet};
use crate::formulation::{Formulation, Reading};
use crate::probability::Sigmoid;
use crate::run::{Run, Stop};
use crate::smo::{Settings, Solver, Workspace};
use crate::source::Source;
use crate::{Error, Result};

/// Folds for Platt scaling.
pub const FOLDS: usize = 5;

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

    pub fn solve(
        &self,
        path: &[Formulation],
        options: &Options,
        index: u64,
        source: &Source,
        workspace: &mut Workspace,
        run: &Run,
    ) -> Result<Vec<PairModel>> {
        let (samples, targets, weights) = self.members(path[0].classifies());
        let settings = Settings {
            tol: options.tol,
            shrinking: options.shrinking,
            max_updates: options.max_updates,
        };
        let mut solver = Solver::new(&samples, source, workspace, run);
        if let Some(start) = &self.set.start {
            solver.seed(start.of_pair(self.classes, &samples, self.set.weights.len()))?;
        }
        let solve_one = |&formulation: &Formulation| {
            let solution = solver.solve(&formulation.dual(&targets, &weights), &settings)?;
            let Reading { scale, intercept } = formulation.read(&solution)?;
            let square: f64 =
                solver.state.beta.iter().zip(&solver.state.product).map(|(b, p)| b * p).sum();
            let held_out = solver.evaluate(self.set.held_out, options.tol / scale.abs())?;
            let mut model = PairModel {
                terms: solver
                    .terms()
                    .into_iter()
                    .map(|(sample, beta)| (sample, scale * beta))
                    .collect(),
                intercept,
                margin: 1.0 / (scale.abs() * square.max(0.0).sqrt()),
                updates: solution.updates,
                gap: solution.gap,
                stop: solution.stop,
                held_out: held_out.into_iter().map(|product| scale * product + intercept).collect(),
                ..PairModel::default()
            };
            if let Some(vectors) = source.kernel().linear() {
                let (weights, shift) = vectors.collapse(&model.terms)?;
                (model.weights, model.intercept) = (Some(weights), intercept + shift);
            }
            if !(model.intercept + model.terms.iter().map(|term| term.1).sum::<f64>()).is_finite() {
                return Err(Error::Overflow);
            }
            if let Some(seed) = options.calibration_seed {
                let folds = assign_folds(&targets, seed.wrapping_add(index << 32));
                let (scores, stop) = cross_validate(
                    &mut solver,
                    formulation,
                    (&targets, &weights),
                    &folds,
                    &settings,
                )?;
                (model.sigmoid, model.stop) =
                    (Some(Sigmoid::fit(&scores, &targets, &weights)), model.stop.max(stop));
            }
            Ok(model)
        };
        path.iter().map(solve_one).collect()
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
    solver: &mut Solver,
    formulation: Formulation,
    (signs, weights): (&[f64], &[f64]),
    folds: &[usize],
    settings: &Settings,
) -> Result<(Vec<f64>, Stop)> {
    let (full, mut scores, mut stop) =
        (solver.state.clone(), vec![0.0; signs.len()], Stop::Converged);
    let settings = Settings { tol: settings.tol.max(crate::knob("FOLDTOL", 0.0)), ..*settings };
    for fold in 0..FOLDS.min(signs.len()) {
        let weights: Vec<f64> =
            weights.iter().zip(folds).map(|(&w, &f)| if f == fold { 0.0 } else { w }).collect();
        let solution = solver.solve(&formulation.dual(signs, &weights), &settings)?;
        // A fold with no margin says nothing about its samples.
        let Reading { scale, intercept } =
            formulation.read(&solution).unwrap_or(Reading { scale: 0.0, intercept: 0.0 });
        for i in (0..signs.len()).filter(|&i| folds[i] == fold) {
            scores[i] = scale * solver.state.product[i] + intercept;
        }
        if solution.stop == Stop::OutOfTime {
            stop = Stop::OutOfTime;
        }
        solver.state = full.clone();
    }
    Ok((scores, stop))
}
