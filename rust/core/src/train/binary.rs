//! One binary, regression or one-class problem, from its samples to its model.

use std::sync::OnceLock;

use oxsvm_plugin::RowBuffer;

use super::Options;
use super::fitted::PairModel;
use super::formulation::{Formulation, Reading};
use super::pair::{Members, Pair};
use crate::data::Hyperplane;
use crate::kernel::{Extent, Term, Vectors};
use crate::linear::{self, Data, Intercept};
use crate::plan::{self, Plan};
use crate::runtime::Stop;
use crate::smo::{Settings, Solution, Solver, State};
use crate::store::KernelStore;
use crate::{Error, Result};

/// A linear kernel's pair keeps its weights if its support vectors' scores could be off by more.
const MOST_EXPANSION_ERROR: f64 = 1e-9;
/// After a stall with a gap above this share of the targets, smaller values of C are tried. These
/// are C times a typical kernel value, over the targets' size.
const LARGE_GAP: f64 = 0.1;
const SAFER_COSTS: [f64; 5] = [1.0, 1e2, 1e4, 1e6, 1e8];

/// The samples of a linear kernel, and their form for the primal solver once a pair has needed it.
pub struct Linear<'a> {
    vectors: &'a Vectors<'a>,
    data: OnceLock<Option<Data<'a>>>,
    /// By sample, for pairs that need not form their weights.
    extents: OnceLock<Vec<Extent>>,
}

impl<'a> Linear<'a> {
    pub fn new(vectors: &'a Vectors<'a>) -> Self {
        Self { vectors, data: OnceLock::new(), extents: OnceLock::new() }
    }

    /// What the centre adds to the intercept, if the `terms` are accurate enough to be the model.
    fn shift(&self, terms: &[Term]) -> Option<f64> {
        let extents = self.extents.get_or_init(|| self.vectors.extents());
        let (mut total, mut longest, mut shift) = (0.0, 0.0f64, 0.0);
        for &(sample, factor) in terms {
            let Extent { length, overlap } = extents[sample as usize];
            (total, longest) = (total + factor.abs() * length, longest.max(length));
            shift -= factor * overlap;
        }
        (f64::EPSILON * total * longest <= MOST_EXPANSION_ERROR).then_some(shift)
    }
}

pub struct Binary<'a, 'k> {
    pub pair: Pair<'a>,
    pub members: &'a Members,
    pub options: &'a Options,
    pub store: &'a KernelStore<'a>,
    pub linear: Option<&'a Linear<'k>>,
    pub solver: Solver<'a>,
}

impl Binary<'_, '_> {
    /// Starts from the last solution, or from `start` if there is one.
    pub fn fit(&mut self, formulation: Formulation, start: Option<Vec<f64>>) -> Result<PairModel> {
        start.into_iter().try_for_each(|beta| self.solver.seed(beta))?;
        let (solution, solved_for) = self.solve(formulation, &self.members.weights)?;
        let reading = formulation.read(&solution);
        let mut model = match reading.scale {
            0.0 => {
                PairModel::blank(self.pair.set, self.linear.is_some() && self.options.all_weights)
            }
            _ => PairModel {
                gap: solution.gap,
                stop: solution.stop,
                ..self.model(&reading, solved_for)?
            },
        };
        model.updates = solution.updates;
        if let Some(calibration) = &self.pair.set.calibration {
            let scores =
                Vec::from_iter(self.solver.state.product.iter().map(|&sum| reading.score(sum)));
            let (sigmoid, stop) = calibration.fit(self, formulation, &scores)?;
            (model.sigmoid, model.stop) = (Some(sigmoid), model.stop.max(stop));
        }
        // Only a unique optimum is the same from every start.
        if model.stop != Stop::Converged || !self.options.convex {
            self.solver.reset();
        }
        Ok(model)
    }

    fn model(&self, reading: &Reading, solved_for: Option<Hyperplane>) -> Result<PairModel> {
        let (Reading { scale, intercept }, state) = (*reading, &self.solver.state);
        let (held_out, mut buffer) = (self.pair.set.held_out, RowBuffer::default());
        let sums = match solved_for.as_ref().zip(self.linear) {
            Some((hyperplane, Linear { vectors, .. })) => held_out
                .iter()
                .map(|&row| hyperplane.at(vectors.matrix.row(row as usize, &mut buffer)))
                .collect(),
            None if held_out.is_empty() => vec![],
            None => self.solver.product_at(held_out, self.options.settings.tol / scale.abs())?,
        };
        let mut model = PairModel {
            terms: state
                .terms(&self.members.samples)
                .into_iter()
                .map(|t| (t.0, scale * t.1))
                .collect(),
            held_out: sums.into_iter().map(|sum| reading.score(sum)).collect(),
            intercept,
            ..PairModel::default()
        };
        let mut square: f64 =
            state.beta.iter().zip(&state.product).map(|(b, sum)| scale * b * scale * sum).sum();
        if let Some(linear) = self.linear {
            let is_wanted = self.options.all_weights || solved_for.is_some();
            model.intercept += match (!is_wanted).then(|| linear.shift(&model.terms)).flatten() {
                Some(shift) => shift,
                None => {
                    let own =
                        solved_for.map_or_else(|| linear.vectors.collapse(&model.terms), Ok)?;
                    square = own.weights.iter().map(|weight| weight * weight).sum();
                    model.hyperplane.insert(own).shift
                }
            };
        }
        model.margin = if square < 0.0 { f64::INFINITY } else { square.abs().sqrt().recip() };
        let total = model.intercept + model.terms.iter().map(|term| term.1).sum::<f64>();
        total.is_finite().then_some(model).ok_or(Error::Overflow)
    }

    /// Also gives the weights if it solved for them. They are then more accurate than any sum of
    /// support vectors.
    pub fn solve(
        &mut self,
        formulation: Formulation,
        weights: &[f64],
    ) -> Result<(Solution, Option<Hyperplane>)> {
        let (Members { samples, targets, .. }, settings) = (self.members, &self.options.settings);
        let (dual, run) = (formulation.dual(targets, weights), self.store.run);
        let solver = self.store.plan.solver(samples.len(), settings.max_updates < u64::MAX / 2);
        let primal = formulation.primal(targets).filter(|_| solver != plan::Solver::Smo);
        let Some(((c, task), Linear { vectors, data, .. })) = primal.zip(self.linear) else {
            if self.solver.state.primal {
                self.solver.reset();
            }
            let solution = self.solver.solve(&dual, settings)?;
            return Ok((self.fall_back(formulation, weights, solution)?, None));
        };
        let mut updates = 0;
        if let (plan::Solver::SmoThenPrimal(budget), false) = (solver, self.solver.state.primal) {
            let max_updates = settings.max_updates.min(budget);
            let solution = self.solver.solve(&dual, &Settings { max_updates, ..*settings })?;
            let slow = solution.stop == Stop::IterationLimit && settings.max_updates > budget;
            if solution.stop != Stop::Stalled && !slow {
                return Ok((solution, None));
            }
            run.note(|| "hand-over: from SMO to the primal solver".into());
            updates = solution.updates;
        }
        let free = Intercept::Scaled(f64::INFINITY);
        let data = data.get_or_init(|| Data::new(vectors.matrix, free, true, run).ok());
        let costs = Vec::from_iter(weights.iter().map(|weight| c * weight));
        let found = linear::solve_dual(
            data.as_ref().ok_or(Error::Interrupted)?,
            samples,
            task,
            &costs,
            settings.tol,
            run,
        )?;
        let solution = self.solver.adopt(&dual, found.beta, found.product);
        // That gap takes for granted that the coefficients add up to the weights.
        let gap = solution.gap.max(if found.report.stop == Stop::Converged {
            0.0
        } else {
            found.report.gap
        });
        let stop = match found.report.stop {
            _ if gap <= settings.tol => Stop::Converged,
            Stop::OutOfTime => Stop::OutOfTime,
            _ => Stop::Stalled,
        };
        (self.solver.state.primal, updates) = (true, updates + found.report.iterations);
        Ok((Solution { updates, gap, stop, ..solution }, Some(found.hyperplane)))
    }

    /// A C that is beyond the precision, or infinite on classes that overlap, stalls anywhere. The
    /// optimum hardly changes once C is large, so that for the largest C that converges takes the
    /// place of such a `solution`, if its loss is lower. The gap is still that of the true problem.
    fn fall_back(
        &mut self,
        formulation: Formulation,
        weights: &[f64],
        solution: Solution,
    ) -> Result<Solution> {
        let (targets, settings) = (&self.members.targets, &self.options.settings);
        let mean =
            |values: &[f64]| values.iter().map(|x| x.abs()).sum::<f64>() / values.len() as f64;
        if solution.stop != Stop::Stalled || solution.gap < LARGE_GAP * mean(targets).min(1.0) {
            return Ok(solution);
        }
        let loss = |state: &State, solution: &Solution| -> f64 {
            let each =
                |i: usize| formulation.loss(targets[i], state.product[i] + solution.biases[0]);
            (0..weights.len()).map(|i| weights[i] * each(i)).sum()
        };
        let unit = mean(targets) / self.store.bounds.typical / mean(weights);
        let (mut updates, mut best) = (solution.updates, (self.solver.state.clone(), solution));
        self.solver.reset();
        for safer in SAFER_COSTS.iter().map_while(|cost| formulation.with_lower_c(cost * unit)) {
            self.store.run.note(|| "hand-over: to a lower C, after a stall".into());
            let max_updates = Plan::fallback_budget(weights.len())
                .min(settings.max_updates.saturating_sub(updates));
            let found = self
                .solver
                .solve(&safer.dual(targets, weights), &Settings { max_updates, ..*settings })?;
            updates += found.updates;
            if found.stop != Stop::Converged {
                break;
            }
            let state = self.solver.state.clone();
            if loss(&state, &found) < loss(&best.0, &best.1) {
                let whole = formulation.dual(targets, weights);
                let gap = self.solver.adopt(&whole, state.beta.clone(), state.product.clone()).gap;
                let stop = if gap <= settings.tol { Stop::Converged } else { Stop::Stalled };
                best = (state, Solution { gap, stop, ..found });
            }
        }
        self.solver.state = best.0;
        Ok(Solution { updates, ..best.1 })
    }
}
