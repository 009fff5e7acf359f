//! Fits linear models on one matrix: plans each, and shares their outputs among the threads.

use std::ops::Range;
use std::sync::Mutex;

use oxsvm_plugin::Matrix;
use oxsvm_simd::headroom::Headroom;
use oxsvm_simd::spans;

use super::design::{self, Design};
use super::loss::Loss;
use super::{Data, Intercept, Iterate, Limits, Report, Task, coordinate, l1, newton};
use crate::Result;
use crate::data::copies::OwnedRows;
use crate::plan::Forced;
use crate::plan::linear::{Plan, Shape, Solver};
use crate::runtime::{Phase, Run, Stop, lock, map, threads};

pub struct Problem<'a> {
    /// The increasing rows to fit. `costs` is by row of the matrix, and positive on these.
    pub rows: &'a [u32],
    pub costs: &'a [f64],
    pub task: Task<'a>,
    pub state: Mutex<State<'a>>,
}

/// Where a fit starts, and then where it ended. All zeros is a cold start.
pub struct State<'a> {
    /// Each column's weight in each output, then the intercepts.
    pub weights: &'a mut [f64],
    /// The dual variables by row of the matrix, for each output in turn. Empty if they are not kept.
    pub duals: &'a mut [f64],
}

/// The worst report among each problem's outputs. The problems are of one kind. A sparse row's
/// columns must be distinct, but may be in any order.
pub fn fit(
    matrix: Matrix,
    problems: &[Problem],
    intercept: Intercept,
    limits: Limits,
    forced: &Forced,
    run: &Run,
) -> Result<Vec<Report>> {
    let outputs_of = |problem: &Problem| lock(&problem.state).weights.len() / (matrix.columns + 1);
    let l1 = matches!(problems[0].task, Task::Labels { l1: true, .. });
    let aim = Limits { tol: design::shape(&matrix, matrix.rows).tol(limits.tol), ..limits };
    let (mut worst, all) =
        (vec![Report::default(); problems.len()], problems.iter().map(outputs_of).sum::<usize>());
    let reports = run.execute(20.0 * (matrix.stored() * all) as f64, || {
        let data = run.time(Phase::Preparation, || Data::new(matrix, intercept, !l1, run));
        let Some(data) = run.in_time(data)? else {
            return Ok((0..problems.len()).map(|index| (index, vec![Report::UNSOLVED])).collect());
        };
        let job = |problem| Job::new(problem, &data, outputs_of(problem), aim, forced, run);
        let jobs = Vec::from_iter(problems.iter().map(job));
        let first = &jobs[0].design.matrix;
        let single = match jobs.iter().any(|job| job.plan.reads_single_rows) {
            true => run.time(Phase::Preparation, || OwnedRows::single(first, run)),
            false => Ok(None),
        };
        let single = run.in_time(single)?.flatten();
        let tasks = jobs.iter().enumerate().flat_map(|(index, Job { plan, .. })| {
            spans(plan.outputs, plan.outputs_together).map(move |outputs| (index, outputs))
        });
        let tasks = Vec::from_iter(tasks);
        run.solve_each(tasks.len(), usize::MAX, |(), task| {
            let (index, outputs) = tasks[task].clone();
            Ok(Some((
                index,
                if run.is_overdue()? {
                    vec![Report::UNSOLVED]
                } else {
                    jobs[index].solve(outputs, single.as_ref())?
                },
            )))
        })
    })?;
    for (index, reports) in reports {
        worst[index] = reports.into_iter().fold(worst[index], |a, b| Report {
            iterations: a.iterations.max(b.iterations),
            gap: a.gap.max(b.gap),
            stop: a.stop.max(b.stop),
        });
    }
    worst
        .iter_mut()
        .filter(|report| report.gap <= limits.tol)
        .for_each(|report| report.stop = Stop::Converged);
    Ok(worst)
}

struct Job<'a, 'p> {
    problem: &'a Problem<'p>,
    data: &'a Data<'a>,
    design: Design<'a>,
    plan: Plan,
    /// The outputs that are solved as one.
    coupled: usize,
    is_warm: bool,
    limits: Limits,
    run: &'a Run<'a>,
}

impl<'a, 'p> Job<'a, 'p> {
    fn new(
        problem: &'a Problem<'p>,
        data: &'a Data,
        outputs: usize,
        limits: Limits,
        forced: &Forced,
        run: &'a Run,
    ) -> Self {
        let (Problem { rows, costs, task, .. }, design) = (problem, data.design(problem.rows));
        let mean_cost =
            rows.iter().map(|&row| costs[row as usize]).sum::<f64>() / rows.len() as f64;
        let is_warm = lock(&problem.state).weights.iter().any(|&weight| weight != 0.0);
        let shape = Shape {
            rows: design.shape,
            outputs,
            coupled: if let Task::CrammerSinger { .. } = task { outputs } else { 1 },
            squared: task.is_squared(),
            l1: matches!(task, Task::Labels { l1: true, .. }),
            is_warm,
            cost: mean_cost,
            square: design.mean_square(),
        };
        let plan = Plan::new(&shape, limits.tol, threads(), forced);
        run.note(|| format!("plan: {plan}"));
        Self { problem, data, design, plan, coupled: shape.coupled, is_warm, limits, run }
    }

    fn loss(&self, outputs: Range<usize>) -> Loss {
        Loss::new(self.problem.task, self.problem.rows, self.problem.costs, outputs)
    }

    /// `single` is a copy of the rows in single precision.
    fn solve(&self, outputs: Range<usize>, single: Option<&OwnedRows>) -> Result<Vec<Report>> {
        let Self { design, plan, coupled, limits, run, .. } = self;
        let _headroom = Headroom::claim(outputs.len() * (88 * design.len() + 32 * design.width()));
        let points = self.begin(outputs.clone(), single)?;
        map(f64::INFINITY, outputs.step_by(*coupled).zip(points), |(first, mut point)| {
            if plan.solver != Solver::ProximalNewton && point.report.stop == Stop::Stalled {
                if plan.solver == Solver::CoordinateDescent {
                    run.note(|| "hand-over: from coordinate descent to Newton's method".into());
                }
                let loss = self.loss(first..first + coupled);
                point = newton::solve(design, &loss, point, *limits, plan.direction, None, run)?.0;
            }
            self.keep(first, &point);
            Ok(point.report)
        })
    }

    /// A point for each problem among `outputs`. With the L2 penalty, one that is `Stalled` is left
    /// to Newton's method.
    fn begin(&self, outputs: Range<usize>, single: Option<&OwnedRows>) -> Result<Vec<Iterate>> {
        let Self { design, plan, limits, run, .. } = self;
        let start =
            |first| self.start(first).unwrap_or_else(|| Iterate::origin(design, self.coupled));
        let mut points = Vec::from_iter(outputs.clone().step_by(self.coupled).map(start));
        match plan.solver {
            Solver::CoordinateDescent | Solver::DescentThenNewton => {
                let single = single.filter(|_| plan.reads_single_rows);
                let matrix = single.map_or(design.matrix, |own| own.as_matrix(design.width()));
                let design = &Design::new(matrix, design.rows, design.intercept);
                let solve =
                    || coordinate::solve(design, &self.loss(outputs), &points, plan, *limits, run);
                return run.time(Phase::CoordinateDescent, solve);
            }
            Solver::ProximalNewton => {
                let _headroom = Headroom::claim(96 * (design.len() + design.width()));
                let (loss, point) = (self.loss(outputs), &mut points[0]);
                run.time(Phase::ProximalNewton, || match self.data.origin() {
                    Some(origin) => l1::offsets::solve(design, origin, loss, point, *limits, run),
                    None => l1::solve(design, &loss, point, *limits, run),
                })?;
            }
            Solver::Newton => {}
        }
        Ok(points)
    }

    /// The warm start of the outputs that are coupled to the `first`, if there is one.
    fn start(&self, first: usize) -> Option<Iterate> {
        let mut point = self.is_warm.then(|| Iterate::origin(&self.design, self.coupled))?;
        let (Problem { rows, costs, state, .. }, all) = (self.problem, self.plan.outputs);
        let State { weights, duals } = &*lock(state);
        for (k, output) in (first..first + self.coupled).enumerate() {
            let own = self.data.adopt(|column| weights[column * all + output])?;
            point.weights[k..]
                .iter_mut()
                .step_by(self.coupled)
                .zip(own)
                .for_each(|(out, weight)| *out = weight);
            for (i, &row) in rows.iter().enumerate().take(duals.len()) {
                point.duals[i * self.coupled + k] =
                    duals[output * costs.len() + row as usize] / costs[row as usize];
            }
        }
        let intercepts = &mut point.weights[self.design.width() * self.coupled..];
        intercepts.iter_mut().for_each(|intercept| *intercept *= self.design.bias());
        // Any gap below 1 tells Newton's method to go on from here.
        point.report.gap = 0.5;
        Some(point)
    }

    fn keep(&self, first: usize, point: &Iterate) {
        let (Problem { rows, costs, state, .. }, all) = (self.problem, self.plan.outputs);
        let State { weights, duals } = &mut *lock(state);
        for (k, output) in (first..first + self.coupled).enumerate() {
            if self.is_warm {
                weights[output..].iter_mut().step_by(all).for_each(|weight| *weight = 0.0);
            }
            let own = Vec::from_iter(point.weights[k..].iter().step_by(self.coupled).copied());
            self.data.restore(&own, |column, weight| weights[column * all + output] = weight);
            for (i, &row) in rows.iter().enumerate().take(duals.len()) {
                duals[output * costs.len() + row as usize] =
                    point.duals[i * self.coupled + k] * costs[row as usize];
            }
        }
    }
}
