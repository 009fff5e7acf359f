//! Models that are a weight for each column.
//!
//! They minimise a penalty on the weights plus a [`loss`] on each row's scores. Each solver is one
//! file, and all stop on a duality gap, which bounds the objective's error whatever the scale of
//! the columns.

mod coordinate;
mod data;
mod design;
mod hessian;
mod l1;
mod lanes;
mod loss;
mod newton;
mod weights;

use std::ops::Range;
use std::sync::Mutex;

pub(crate) use data::Data;
use design::Design;
use loss::Loss;
use oxsvm_plugin::Matrix;
use oxsvm_simd::headroom::{Headroom, zeros};

use crate::data::Hyperplane;
use crate::plan::Forced;
use crate::plan::linear::{Plan, Shape, Solver};
use crate::runtime::{Phase, Run, Stop, lock, map, threads};
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Intercept {
    None,
    /// Penalised as the weight of a column that holds this value. Infinity leaves it free.
    Scaled(f64),
}

#[derive(Clone, Copy)]
pub enum Task<'a> {
    /// One output for each class from `first` on, against the rest.
    OneVsRest {
        labels: &'a [u32],
        first: u32,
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
    Regression {
        targets: &'a [f64],
        epsilon: f64,
        squared: bool,
    },
}

impl Task<'_> {
    fn is_squared(self) -> bool {
        match self {
            Self::OneVsRest { squared, .. }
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

pub struct Problem<'a> {
    pub matrix: Matrix<'a>,
    /// The rows to fit. `costs` is by row of `matrix`, and positive on these.
    pub rows: &'a [u32],
    pub costs: &'a [f64],
    pub task: Task<'a>,
    pub intercept: Intercept,
}

/// Writes to `out`, which must be zero: each column's weight in each output, then the intercepts.
pub fn fit(
    problem: &Problem,
    limits: Limits,
    forced: &Forced,
    out: &mut [f64],
    run: &Run,
) -> Result<Report> {
    let Problem { matrix, rows, costs, task, intercept } = *problem;
    let (outputs, l1) =
        (out.len() / (matrix.columns + 1), matches!(task, Task::OneVsRest { l1: true, .. }));
    let coupled = if let Task::CrammerSinger { .. } = task { outputs } else { 1 };
    let aim = Limits { tol: design::shape(&matrix, matrix.rows).tol(limits.tol), ..limits };
    let reports = run.execute(20.0 * (matrix.stored() * outputs) as f64, || {
        let data = run.time(Phase::Preparation, || Data::new(matrix, intercept, !l1, run));
        let Some(data) = run.in_time(data)? else { return Ok(vec![vec![Report::UNSOLVED]]) };
        let (design, out) = (data.design(rows), Mutex::new(out));
        let mean_cost =
            rows.iter().map(|&row| costs[row as usize]).sum::<f64>() / rows.len() as f64;
        let (squared, dual_curvature) = (task.is_squared(), mean_cost * design.mean_square());
        let shape = Shape { rows: design.shape, outputs, coupled, squared, l1, dual_curvature };
        let plan = Plan::new(&shape, aim.tol, threads(), forced);
        run.note(|| format!("plan: {plan}"));
        let together = plan.outputs_together;
        run.solve_each(outputs.div_ceil(together), usize::MAX, |(), index| {
            if run.is_overdue()? {
                return Ok(Some(vec![Report::UNSOLVED]));
            }
            let own = index * together..outputs.min((index + 1) * together);
            let _headroom = Headroom::claim(own.len() * (64 * design.len() + 16 * design.width()));
            let loss_of = |outputs| Loss::new(task, rows, costs, outputs);
            let points = begin(&data, &design, &loss_of, own.clone(), &plan, aim, run)?;
            map(f64::INFINITY, own.step_by(coupled).zip(points), |(first, mut point)| {
                if plan.solver != Solver::ProximalNewton && point.report.stop == Stop::Stalled {
                    if plan.solver == Solver::CoordinateDescent {
                        run.note(|| "hand-over: from coordinate descent to Newton's method".into());
                    }
                    let loss = loss_of(first..first + coupled);
                    point = newton::solve(&design, &loss, point, aim, plan.direction, None, run)?.0;
                }
                let mut out = lock(&out);
                for k in 0..coupled {
                    let weights =
                        Vec::from_iter(point.weights[k..].iter().step_by(coupled).copied());
                    data.restore(&weights, |column, weight| {
                        out[column * outputs + first + k] = weight
                    });
                }
                Ok(point.report)
            })
            .map(Some)
        })
    })?;
    let worst = reports.into_iter().flatten().fold(Report::default(), |a, b| Report {
        iterations: a.iterations.max(b.iterations),
        gap: a.gap.max(b.gap),
        stop: a.stop.max(b.stop),
    });
    Ok(Report { stop: if worst.gap <= limits.tol { Stop::Converged } else { worst.stop }, ..worst })
}

/// A point for each problem among `outputs`. With the L2 penalty, one that is `Stalled` is left to
/// Newton's method.
fn begin(
    data: &Data,
    design: &Design,
    loss_of: &dyn Fn(Range<usize>) -> Loss,
    outputs: Range<usize>,
    plan: &Plan,
    limits: Limits,
    run: &Run,
) -> Result<Vec<Iterate>> {
    if plan.solver == Solver::CoordinateDescent {
        return run.time(Phase::CoordinateDescent, || {
            coordinate::solve(design, &loss_of(outputs), plan, limits, run)
        });
    }
    let mut point = Iterate::origin(design, outputs.len());
    if plan.solver == Solver::ProximalNewton {
        let (_headroom, loss) =
            (Headroom::claim(96 * (design.len() + design.width())), loss_of(outputs));
        run.time(Phase::ProximalNewton, || match data.origin() {
            Some(origin) => l1::offsets::solve(design, origin, loss, &mut point, limits, run),
            None => l1::solve(design, &loss, &mut point, limits, run),
        })?;
    }
    Ok(vec![point])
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
