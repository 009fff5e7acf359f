//! Solves one pair's problems by SMO or, for the linear kernel, in the weights where that is
//! better.

use std::sync::OnceLock;

use crate::formulation::Formulation;
use crate::linear::{self, Data, Hyperplane, Intercept, Task};
use crate::run::{Run, Stop};
use crate::smo::{Settings, Solution, Solver, State};
use crate::source::{SMALL, Source};
use crate::{Error, Result};

/// Pair updates that SMO gets, when it goes first, before the linear solver takes over.
const SMO_BUDGET: u64 = 50_000;

/// After a stall with a gap above this share of the targets, smaller values of C are tried. These
/// are C times a typical kernel value, over the targets' size.
const LARGE_GAP: f64 = 0.1;
const SAFER_COSTS: [f64; 5] = [1.0, 1e2, 1e4, 1e6, 1e8];

pub struct Machine<'a, 'k> {
    pub solver: Solver<'a>,
    pub samples: &'a [u32],
    pub targets: &'a [f64],
    pub source: &'a Source<'k>,
    /// Shared by all pairs, and made by the first that needs it.
    pub data: &'a OnceLock<Option<Data<'k>>>,
    pub run: &'a Run<'a>,
    /// Whether the last solve was in the weights. SMO cannot go on from there, since the slopes
    /// came from weights that the coefficients add up to only roughly.
    pub primal: bool,
}

/// Where a pair's last solve ended.
#[derive(Clone)]
pub struct Paused(pub State, pub bool);

impl Machine<'_, '_> {
    pub fn pause(&self) -> Paused {
        Paused(self.solver.state.clone(), self.primal)
    }

    pub fn resume(&mut self, Paused(state, primal): Paused) {
        (self.solver.state, self.primal) = (state, primal);
    }

    /// A C that is beyond the precision, or infinite on classes that overlap, stalls anywhere. The
    /// optimum hardly changes once C is large, so that for the largest C that converges takes the
    /// place of such a `solution`, if its loss is lower. The gap is still that of the true problem.
    fn retreat(
        &mut self,
        formulation: Formulation,
        weights: &[f64],
        solution: Solution,
        settings: &Settings,
    ) -> Result<Solution> {
        let size = self.targets.iter().map(|y| y.abs()).sum::<f64>() / weights.len() as f64;
        if solution.stop != Stop::Stalled || solution.gap < LARGE_GAP * size.min(1.0) {
            return Ok(solution);
        }
        let loss = |state: &State, solution: &Solution| -> f64 {
            let each =
                |i: usize| formulation.loss(self.targets[i], state.product[i] + solution.levels[0]);
            (0..weights.len()).map(|i| weights[i] * each(i)).sum()
        };
        let unit = size
            / self.source.typical_roughness
            / (weights.iter().sum::<f64>() / weights.len() as f64);
        let (mut updates, mut best) = (solution.updates, (self.solver.state.clone(), solution));
        self.solver.reset();
        for safer in SAFER_COSTS.iter().map_while(|cost| formulation.with_lower_c(cost * unit)) {
            let budget = SMO_BUDGET + 100 * weights.len() as u64;
            let max_updates = budget.min(settings.max_updates.saturating_sub(updates));
            let dual = safer.dual(self.targets, weights);
            let found = self.solver.solve(&dual, &Settings { max_updates, ..*settings })?;
            updates += found.updates;
            if found.stop != Stop::Converged {
                break;
            }
            if loss(&self.solver.state, &found) < loss(&best.0, &best.1) {
                let gap = self.solver.gap(&formulation.dual(self.targets, weights));
                let stop = if gap <= settings.tol { Stop::Converged } else { Stop::Stalled };
                best = (self.solver.state.clone(), Solution { gap, stop, ..found });
            }
        }
        self.solver.state = best.0;
        Ok(Solution { updates, ..best.1 })
    }

    /// Also gives the weights if it solved for them. They are then more accurate than any sum of
    /// support vectors.
    pub fn solve(
        &mut self,
        formulation: Formulation,
        weights: &[f64],
        settings: &Settings,
    ) -> Result<(Solution, Option<Hyperplane>)> {
        let dual = formulation.dual(self.targets, weights);
        let labels: Vec<u32> = self.targets.iter().map(|&sign| u32::from(sign > 0.0)).collect();
        let linear = match formulation {
            Formulation::Svc { c, squared } => {
                Some((c, Task::OneVsRest { labels: &labels, first: 1, squared, l1: false }))
            }
            Formulation::Svr { c, epsilon } => {
                Some((c, Task::Regression { targets: self.targets, epsilon, squared: false }))
            }
            _ => None,
        };
        let Some((vectors, (c, task))) =
            self.source.linear().zip(linear.filter(|(c, _)| c.is_finite()))
        else {
            if std::mem::take(&mut self.primal) {
                self.solver.reset();
            }
            let solution = self.solver.solve(&dual, settings)?;
            return Ok((self.retreat(formulation, weights, solution, settings)?, None));
        };
        // SMO goes first where it must agree with other kernels, or keep to the user's count.
        let narrow = linear::suits_newton(&vectors.matrix, self.samples.len());
        let mut updates = 0;
        if !self.primal
            && (self.samples.len() <= SMALL || !narrow || settings.max_updates < u64::MAX / 2)
        {
            let budget = if narrow || self.samples.len() <= SMALL {
                SMO_BUDGET
            } else {
                20 * SMO_BUDGET + 200 * self.samples.len() as u64
            };
            let solution = self.solver.solve(
                &dual,
                &Settings { max_updates: settings.max_updates.min(budget), ..*settings },
            )?;
            if solution.stop != Stop::Stalled
                && (solution.stop != Stop::IterationLimit || settings.max_updates <= budget)
            {
                return Ok((solution, None));
            }
            updates = solution.updates;
        }
        let data = self.data.get_or_init(|| {
            Data::new(vectors.matrix, Intercept::Scaled(f64::INFINITY), true, self.run).ok()
        });
        let data = data.as_ref().ok_or(Error::Interrupted)?;
        let costs: Vec<f64> = weights.iter().map(|weight| c * weight).collect();
        let found = linear::solve_dual(data, self.samples, task, &costs, settings.tol, self.run)?;
        self.primal = true;
        let solution = self.solver.adopt(&dual, found.beta, found.product);
        // The gap takes for granted that the coefficients add up to the weights.
        let gap = match found.report.stop {
            Stop::Converged => solution.gap,
            _ => solution.gap.max(found.report.gap),
        };
        let stop = match found.report.stop {
            _ if gap <= settings.tol => Stop::Converged,
            Stop::OutOfTime => Stop::OutOfTime,
            _ => Stop::Stalled,
        };
        let updates = updates + found.report.iterations;
        Ok((Solution { updates, gap, stop, ..solution }, Some(found.hyperplane)))
    }
}
