//! Models that are a weight for each column.
//!
//! They minimise a penalty on the weights plus a [`loss`] on each row's scores. Each solver is one
//! file, and all stop on a duality gap, which bounds the objective's error whatever the scale of
//! the columns.

mod conjugate;
mod coordinate;
mod curvature;
mod data;
mod design;
mod l1;
mod l1_offsets;
mod lanes;
mod lasso;
mod loss;
mod newton;
mod outer;
pub(crate) mod rows;
mod scores;
mod woodbury;

pub(crate) use data::Data;
use design::Design;
use loss::Loss;
use oxsvm_plugin::{Matrix, Row};
use oxsvm_simd::headroom::{Headroom, zeros};
pub use scores::{Weights, scores};

use crate::run::{Run, Stop, threads};
use crate::{Error, Result};

/// A problem is solved almost exactly if both its entries and those of its smaller Gram matrix are
/// fewer than this, since that takes no time.
const TINY: usize = 50_000;
const TINY_TOL: f64 = 1e-10;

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
    CrammerSinger {
        labels: &'a [u32],
    },
    Regression {
        targets: &'a [f64],
        epsilon: f64,
        squared: bool,
    },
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
pub(crate) struct Point {
    /// By column, and then the intercepts.
    pub weights: Vec<f64>,
    /// By row: the dual variables, over the rows' costs.
    pub duals: Vec<f64>,
    pub report: Report,
}

impl Point {
    fn origin(design: &Design, outputs: usize) -> Self {
        Self {
            weights: zeros((design.width() + 1) * outputs),
            duals: zeros(design.len() * outputs),
            report: Report { gap: f64::INFINITY, ..Report::default() },
        }
    }
}

impl Limits {
    /// Why to stop at this report, if at all.
    fn verdict(&self, report: &Report, run: &Run) -> Result<Option<Stop>> {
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

/// Fits on the `rows` of `matrix`. `costs` is by row of `matrix`, and positive on those.
///
/// Writes to `out`, which must be zero: each column's weight in each output, then the intercepts.
pub fn fit(
    (matrix, rows, costs): (Matrix, &[u32], &[f64]),
    task: Task,
    intercept: Intercept,
    limits: Limits,
    out: &mut [f64],
    run: &Run,
) -> Result<Report> {
    let outputs = out.len() / (matrix.columns + 1);
    let tiny = matrix.stored() < TINY && matrix.columns.min(matrix.rows) <= TINY.isqrt();
    let aim = Limits { tol: if tiny { limits.tol.min(TINY_TOL) } else { limits.tol }, ..limits };
    let mut report = run.execute(20.0 * (matrix.stored() * outputs) as f64, || {
        let round = !matches!(task, Task::OneVsRest { l1: true, .. });
        let Some(data) = run.in_time(Data::new(matrix, intercept, round, run))? else {
            return Ok(Report::UNSOLVED);
        };
        let design = data.design(rows);
        let (mut worst, out) = (Report::default(), std::sync::Mutex::new(out));
        let keep = |first: usize, point: Point| {
            let (count, mut out) =
                (point.weights.len() / (design.width() + 1), crate::run::lock(&out));
            for k in 0..count {
                let weights: Vec<f64> = point.weights[k..].iter().step_by(count).copied().collect();
                data.restore(&weights, |column, weight| out[column * outputs + first + k] = weight);
            }
            point.report
        };
        for report in solve(
            (&design, data.origin()),
            &|outputs| Loss::new(task, rows, costs, outputs),
            (task, outputs),
            aim,
            &keep,
            run,
        )? {
            worst.iterations = worst.iterations.max(report.iterations);
            (worst.gap, worst.stop) = (worst.gap.max(report.gap), worst.stop.max(report.stop));
        }
        Ok(worst)
    })?;
    if report.gap <= limits.tol {
        report.stop = Stop::Converged;
    }
    Ok(report)
}

/// Chooses the solvers. Coordinate descent goes first unless Newton's method is cheap, and hands
/// over wherever it is not closing the gap fast enough to beat it.
fn solve(
    (design, origin): (&Design, Option<data::Origin>),
    loss_of: &(dyn Fn(std::ops::Range<usize>) -> Loss + Sync),
    (task, outputs): (Task, usize),
    limits: Limits,
    keep: &(dyn Fn(usize, Point) -> Report + Sync),
    run: &Run,
) -> Result<Vec<Report>> {
    if let Task::OneVsRest { l1: true, .. } = task {
        return run.solve_each((outputs, 1), usize::MAX, |(), k, _| {
            if run.in_time(run.check())?.is_none() {
                return Ok(Report::UNSOLVED);
            }
            let _headroom = Headroom::claim(160 * design.len() + 96 * design.width());
            let (loss, mut point) = (loss_of(k..k + 1), Point::origin(design, 1));
            match origin {
                Some(origin) => l1_offsets::solve(design, origin, loss, &mut point, limits, run)?,
                None => l1::solve(design, &loss, &mut point, limits, run)?,
            }
            Ok(keep(k, point))
        });
    }
    let size = if let Task::CrammerSinger { .. } = task { outputs } else { 1 };
    let headroom = |outputs| Headroom::claim(outputs * (64 * design.len() + 16 * design.width()));
    let first = (headroom(size), loss_of(0..size)).1;
    let rival = newton::cost(design, &first) / coordinate::epoch_cost(design, outputs, size);
    let descends = !curvature::is_explicit(design, size)
        || rival > coordinate::expected_epochs(design, &first);
    drop(first);
    // Lanes are independent, so how the outputs are grouped changes only the speed.
    let group = match descends && size == 1 {
        true => {
            outputs.div_ceil(outputs.div_ceil(coordinate::MOST_LANES).next_multiple_of(threads()))
        }
        false => size,
    };
    let reports = run.solve_each((outputs.div_ceil(group), 1), usize::MAX, |(), index, _| {
        if run.in_time(run.check())?.is_none() {
            return Ok(vec![Report::UNSOLVED]);
        }
        let range = index * group..outputs.min((index + 1) * group);
        let _headroom = headroom(range.len());
        let points = match descends {
            true => {
                coordinate::solve(design, &loss_of(range.clone()), outputs > 1, rival, limits, run)?
            }
            false => vec![Point::origin(design, size)],
        };
        crate::run::map(f64::INFINITY, range.step_by(size).zip(points), |(k, point)| {
            let finished = descends && point.report.stop != Stop::Stalled;
            Ok(keep(
                k,
                if finished {
                    point
                } else {
                    newton::solve(design, &loss_of(k..k + size), point, limits, None, run)?.0
                },
            ))
        })
    })?;
    Ok(reports.concat())
}

/// A linear function on the caller's columns, from a solver that saw them centred.
#[derive(Clone, Default)]
pub(crate) struct Hyperplane {
    /// The nonzero weights, by increasing column.
    pub columns: Vec<u32>,
    pub weights: Vec<f64>,
    /// What to add to the solver's intercept.
    pub shift: f64,
}

impl Hyperplane {
    pub fn at(&self, row: Row) -> f64 {
        let mut sum = self.shift;
        row.for_each(|column, x| {
            sum +=
                self.columns.binary_search(&(column as u32)).map_or(0.0, |at| self.weights[at] * x);
        });
        sum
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

/// Whether [`solve_dual`] is likely to beat SMO.
pub(crate) fn suits_newton(matrix: &Matrix, rows: usize) -> bool {
    matrix.columns * 8 <= rows && matrix.columns <= 400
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
    let (point, scores) =
        newton::solve(&design, &loss, Point::origin(&design, 1), limits, Some(kkt_tol), run)?;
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
