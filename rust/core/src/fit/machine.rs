//! Solves one pair's problems by SMO or, for the linear kernel, in the weights where that is
//! better.

use std::sync::OnceLock;

use oxsvm_plugin::RowBuffer;

use crate::formulation::Formulation;
use crate::linear::{self, Data, Intercept, Task};
use crate::run::{Run, Stop};
use crate::smo::{Settings, Solution, Solver};
use crate::source::{SMALL, Source};
use crate::{Error, Result};

/// Pair updates that SMO gets, when it goes first, before the linear solver takes over.
const SMO_BUDGET: u64 = 50_000;

pub struct Machine<'a, 'k> {
    pub solver: Solver<'a>,
    pub samples: &'a [u32],
    pub targets: &'a [f64],
    pub source: &'a Source<'k>,
    /// Shared by all pairs, and made by the first that needs it.
    pub data: &'a OnceLock<Result<Data<'k>, ()>>,
    pub run: &'a Run<'a>,
    /// If the last solve found them directly. They are then more accurate than any sum of support
    /// vectors.
    pub weights: Option<Weights>,
}

/// The nonzero weights by column, and what to add to the intercept.
pub type Weights = (Vec<(u32, f64)>, f64);

impl Machine<'_, '_> {
    pub fn solve(
        &mut self,
        formulation: Formulation,
        weights: &[f64],
        settings: &Settings,
    ) -> Result<Solution> {
        let dual = formulation.dual(self.targets, weights);
        let labels: Vec<u32> = self.targets.iter().map(|&sign| u32::from(sign > 0.0)).collect();
        let linear = match formulation {
            Formulation::Svc { c, squared } => Some((
                c,
                Task::OneVsRest { labels: &labels, first: 1, factors: &[1.0], squared, l1: false },
            )),
            Formulation::Svr { c, epsilon } => {
                Some((c, Task::Regression { targets: self.targets, epsilon, squared: false }))
            }
            _ => None,
        };
        let Some((vectors, (c, task))) =
            self.source.linear().zip(linear.filter(|(c, _)| c.is_finite()))
        else {
            return self.solver.solve(&dual, settings);
        };
        // SMO goes first where it must agree with other kernels, or keep to the user's count.
        let narrow = linear::suits_newton(&vectors.matrix, self.samples.len());
        let mut updates = 0;
        if self.weights.is_none()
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
                return Ok(solution);
            }
            updates = solution.updates;
        }
        let data = self.data.get_or_init(|| {
            Data::new(vectors.matrix, Intercept::Scaled(f64::INFINITY), true, self.run)
                .map_err(drop)
        });
        let data = data
            .as_ref()
            .map_err(|()| self.run.check().err().unwrap_or(Error::Memory("a copy of the data")))?;
        let costs: Vec<f64> = weights.iter().map(|weight| c * weight).collect();
        let found = linear::solve_dual(data, self.samples, task, &costs, settings.tol, self.run)?;
        self.weights = Some((found.weights, found.shift));
        let solution = self.solver.adopt(&dual, found.beta, found.product);
        let stop = match found.report.stop {
            Stop::OutOfTime => Stop::OutOfTime,
            Stop::Converged if solution.gap <= settings.tol => Stop::Converged,
            _ => Stop::Stalled,
        };
        Ok(Solution { updates: updates + found.report.iterations, stop, ..solution })
    }

    /// Kβ at other samples, good to `tol`.
    pub fn evaluate(&mut self, rows: &[u32], tol: f64) -> Result<Vec<f64>> {
        let (Some((weights, shift)), Some(vectors)) = (&self.weights, self.source.linear()) else {
            return self.solver.follow(rows, tol);
        };
        let mut buffer = RowBuffer::default();
        let score = |&row: &u32| {
            let mut sum = *shift;
            vectors.matrix.row(row as usize, &mut buffer).for_each(|column, x| {
                sum += weights
                    .binary_search_by_key(&(column as u32), |weight| weight.0)
                    .map_or(0.0, |at| weights[at].1 * x);
            });
            sum
        };
        Ok(rows.iter().map(score).collect())
    }
}
