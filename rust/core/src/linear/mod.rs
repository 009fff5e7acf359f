//! Models that are a weight for each column.
//!
//! They minimise a penalty on the weights plus a [`loss`] on each row's scores. Each solver is one
//! file, and all stop on a duality gap, which bounds the objective's error whatever the scale of
//! the columns.

mod coordinate;
mod data;
mod design;
mod fit;
mod hessian;
mod l1;
mod loss;
mod newton;

pub(crate) use data::Data;
use design::Design;
pub use fit::{Problem, State, fit};
use loss::Loss;
use oxsvm_simd::headroom::zeros;

use crate::data::{Hyperplane, Indicator};
use crate::plan::Forced;
use crate::runtime::{Run, Stop};
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Intercept {
    None,
    /// Penalised as the weight of a column that holds this value. Infinity leaves it free.
    Scaled(f64),
}

#[derive(Clone, Copy)]
pub enum Task<'a> {
    /// Several labels, or each class against the rest.
    Labels {
        labels: Indicator<'a>,
        squared: bool,
        l1: bool,
    },
    /// Two classes, as ±1.
    Signs {
        signs: &'a [f64],
        squared: bool,
    },
    CrammerSinger {
        labels: &'a [u32],
    },
    /// The targets are those of each output in turn.
    Regression {
        targets: &'a [f64],
        epsilon: f64,
        squared: bool,
    },
}

impl Task<'_> {
    fn is_squared(self) -> bool {
        match self {
            Self::Labels { squared, .. }
            | Self::Signs { squared, .. }
            | Self::Regression { squared, .. } => squared,
            Self::CrammerSinger { .. } => false,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// The duality gap to reach, relative to the objective.
    pub tol: f64,
    pub max_iter: u64,
}

/// How a solver ended.
#[derive(Clone, Copy, Default)]
pub struct Report {
    pub iterations: u64,
    pub gap: f64,
    pub stop: Stop,
}

impl Report {
    /// Of a problem that the time limit left unsolved.
    const UNSOLVED: Self = Self { iterations: 0, gap: f64::INFINITY, stop: Stop::OutOfTime };
}

/// Where a solver is. Both arrays have an entry for each output in turn.
pub(crate) struct Iterate {
    /// By column, and then the intercepts.
    pub weights: Vec<f64>,
    /// By row: the dual variables, over the rows' costs.
    pub duals: Vec<f64>,
    pub report: Report,
}

impl Iterate {
    fn origin(design: &Design, outputs: usize) -> Self {
        Self {
            weights: zeros((design.width() + 1) * outputs),
            duals: zeros(design.len() * outputs),
            report: Report { iterations: 0, gap: f64::INFINITY, stop: Stop::Stalled },
        }
    }
}

impl Limits {
    /// Why to stop at this report, if at all.
    fn stop_reason(&self, report: &Report, run: &Run) -> Result<Option<Stop>> {
        run.in_time(run.check())?;
        run.report_gap(report.gap);
        if report.gap.is_nan() {
            return Err(Error::Invalid(
                "The objective overflows: scale X and y, or lower C.".into(),
            ));
        }
        Ok(match () {
            () if report.gap <= self.tol => Some(Stop::Converged),
            () if report.iterations >= self.max_iter => Some(Stop::IterationLimit),
            () => run.out_of_time().then_some(Stop::OutOfTime),
        })
    }
}

/// What [`solve_dual`] finds.
pub(crate) struct DualSolution {
    pub beta: Vec<f64>,
    /// The hyperplane's value at each row.
    pub product: Vec<f64>,
    pub hyperplane: Hyperplane,
    pub report: Report,
}

/// Solves the linear kernel's problem in the weights, on to support vectors that meet `kkt_tol`.
/// `task` and `costs` are by position in `rows`.
pub(crate) fn solve_dual(
    data: &Data,
    rows: &[u32],
    task: Task,
    costs: &[f64],
    kkt_tol: f64,
    run: &Run,
) -> Result<DualSolution> {
    let (design, loss) =
        (data.design(rows), Loss::new(task, &Vec::from_iter(0..rows.len() as u32), costs, 0..1));
    let limits = Limits { tol: -1.0, max_iter: 1000 };
    let (start, direction) =
        (Iterate::origin(&design, 1), design.shape.direction(1, &Forced::default()));
    let (point, scores) =
        newton::solve(&design, &loss, start, limits, direction, Some(kkt_tol), run)?;
    let (mut weights, intercept) = (Vec::new(), point.weights[design.width()]);
    data.restore(&point.weights, |column, weight| weights.push((column as u32, weight)));
    let shift = weights.pop().map_or(0.0, |last| last.1) - intercept;
    weights.retain(|weight| weight.1 != 0.0);
    weights.sort_by_key(|weight| weight.0);
    let (columns, weights) = weights.into_iter().unzip();
    let beta = point.duals.iter().zip(costs).map(|(dual, cost)| dual * cost).collect();
    Ok(DualSolution {
        beta,
        product: scores.iter().map(|score| score - intercept).collect(),
        hyperplane: Hyperplane { columns, weights, shift },
        report: point.report,
    })
}

#[cfg(test)]
mod tests;
