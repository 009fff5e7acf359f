//! Fits kernel models: one problem for each pair of classes or each output, gathered into LIBSVM's layout.
//!
//! A fit and a cross-validated search are the same call. Each training set is solved for each
//! formulation in turn, from the last one's solution, and all share one [`KernelStore`].

mod binary;
mod calibration;
mod fitted;
mod formulation;
mod pair;

use std::ops::Range;
use std::sync::Mutex;

use binary::{Binary, Linear};
pub use calibration::{Calibration, Split};
pub use fitted::{ByPair, Fitted};
use fitted::{PairModel, PairModels};
pub use formulation::Formulation;
use oxsvm_simd::headroom::Headroom;
use oxsvm_simd::spans;
pub use pair::TrainingSet;
use pair::{Members, Pair};

use crate::Result;
use crate::kernel::{Formula, Gram, Vectors};
use crate::plan::{Forced, Plan, SMALL, Shape, Store};
use crate::runtime::{Phase, Run, lock, threads};
pub use crate::smo::Settings;
use crate::smo::{Solver, State, Workspace};
use crate::store::{ErrorBounds, GramMatrix, KernelStore};

/// Beyond this many pairs, several make one task, so that the bookkeeping stays small.
const MOST_TASKS: usize = 2048;
/// What the solver holds for each sample, at most.
const SAMPLE_BYTES: usize = 400;

pub struct Options {
    pub settings: Settings,
    pub cache_bytes: f64,
    /// Whether the kernel is positive semi-definite. If not, where a solve ends depends on where it
    /// starts, so each solve of a path starts from zero.
    pub convex: bool,
    /// Whether every pair of a linear kernel keeps its weights, and not only those that need them.
    pub all_weights: bool,
    pub forced: Forced,
}

/// Consecutive pairs of one set: `class` with each of `others`.
struct Task {
    set: usize,
    class: usize,
    others: Range<usize>,
}

/// A task's models for each formulation so far, and where its next turn starts.
#[derive(Default)]
struct PathProgress {
    models: Vec<PairModels>,
    state: Option<State>,
}

fn tasks(sets: &[TrainingSet]) -> Vec<Task> {
    let size = sets.iter().map(TrainingSet::pairs).sum::<usize>().div_ceil(MOST_TASKS);
    let mut tasks = Vec::new();
    for (set, classes) in sets.iter().map(|set| set.classes.len()).enumerate() {
        let outputs = if classes == 1 { sets[set].outputs } else { 0 };
        tasks.extend(spans(outputs, size).map(|others| Task { set, class: 0, others }));
        for class in 0..classes {
            let later = |span: Range<usize>| class + 1 + span.start..class + 1 + span.end;
            let runs = spans(classes - class - 1, size).map(later);
            tasks.extend(runs.map(|others| Task { set, class, others }));
        }
    }
    tasks
}

/// A model for each of `sets` and, within that, for each of `path`.
pub fn fit(
    gram: &Gram,
    sets: &[TrainingSet],
    path: &[Formulation],
    options: &Options,
    run: &Run,
) -> Result<Vec<Vec<Fitted>>> {
    let _headroom = Headroom::claim(96 * sets[0].weights.len());
    let linear = gram.linear().map(Linear::new);
    let job = Job { gram, sets, path, options, run, linear, samples: samples_by_class(sets) };
    let tasks = tasks(sets);
    // SMO costs about as much as the kernel values again.
    let cycles = gram.shareable_cycles(2.0 * job.values() * (path.len() + job.folds()) as f64);
    let solved = run.execute(cycles, || {
        let prepared = run.in_time(job.prepare())?;
        let store = prepared.as_ref().map(|(plan, bounds, matrix)| {
            KernelStore::new(gram, matrix.as_ref(), *plan, bounds, run)
        });
        let at_once = store.as_ref().map_or(1, |store| store.plan.problems_at_once);
        let takes_turns = store.as_ref().is_some_and(|store| store.plan.path_on_matrix);
        let progress = Vec::from_iter(tasks.iter().map(|_| Mutex::<PathProgress>::default()));
        run.solve_each(tasks.len(), at_once, |workspace, index| {
            let Task { set, class, others } = &tasks[index];
            let PathProgress { models, state } = &mut *lock(&progress[index]);
            let done = models.len();
            let end = if takes_turns && others.len() == 1 { done + 1 } else { path.len() };
            models.resize_with(end, PairModels::default);
            for second in others.clone() {
                let pair = Pair { set: &sets[*set], first: *class, second };
                let solved = match &store {
                    Some(store) if !run.is_overdue()? => {
                        job.solve(pair, store, workspace, models, done, state)?
                    }
                    _ => done,
                };
                let weighted = job.linear.is_some() && options.all_weights;
                models[solved..]
                    .iter_mut()
                    .for_each(|own| own.push(PairModel::unsolved(&pair, weighted)));
            }
            run.report_gap(models[end - 1].gap());
            Ok((end == path.len()).then(|| std::mem::take(models)))
        })
    })?;
    let mut by_set =
        Vec::from_iter(sets.iter().map(|_| Vec::from_iter(path.iter().map(|_| vec![]))));
    for (task, models) in tasks.iter().zip(solved) {
        by_set[task.set].iter_mut().zip(models).for_each(|(runs, models)| runs.push(models));
    }
    let gather = |(set, steps): (_, Vec<_>)| {
        steps.into_iter().map(|runs| Fitted::gather(set, runs)).collect()
    };
    Ok(sets.iter().zip(by_set).map(gather).collect())
}

struct Job<'a> {
    gram: &'a Gram<'a>,
    sets: &'a [TrainingSet<'a>],
    path: &'a [Formulation],
    options: &'a Options,
    run: &'a Run<'a>,
    linear: Option<Linear<'a>>,
    samples: Vec<u32>,
}

impl Job<'_> {
    fn values(&self) -> f64 {
        self.sets.iter().map(TrainingSet::kernel_values).sum()
    }

    fn folds(&self) -> usize {
        self.sets[0].calibration.as_ref().map_or(0, Calibration::folds)
    }

    /// Measures the job, plans it, and computes the Gram matrix if the plan has one.
    fn prepare(&self) -> Result<(Plan, ErrorBounds, Option<GramMatrix>)> {
        let Self {
            gram,
            sets,
            path,
            run,
            ref samples,
            options: Options { settings, cache_bytes, forced, .. },
            ..
        } = *self;
        let wanted = Shape::wanted_precision(samples.len(), settings.tol, forced);
        let mut bounds = run.time(Phase::Preparation, || {
            ErrorBounds::measure(gram, samples, wanted, forced, run)
        })?;
        let largest = sets.iter().map(TrainingSet::largest_pair).max_by_key(Pair::len);
        let largest = largest.expect("there is a set to fit");
        let opponents: usize = sets.iter().map(TrainingSet::problems_per_sample).sum();
        let mut shape = Shape {
            samples: samples.len(),
            problems: sets.iter().map(TrainingSet::pairs).sum(),
            largest_problem: largest.len(),
            path: path.len(),
            solves_per_sample: opponents * path.len() + self.folds() * sets[0].outputs,
            repeats: (sets.len() * path.len() + self.folds()) * sets[0].outputs,
            values: self.values(),
            expansion: gram.expansion(largest.len()),
            is_regression: matches!(path[0], Formulation::Svr { .. } | Formulation::NuSvr { .. }),
            tile: gram.tile(),
            cost: gram.cost(),
            linear: gram.linear().map(|vectors| vectors.matrix.columns),
            precision: bounds.precision,
            support_share: None,
        };
        let mut budget = *cache_bytes;
        if let Gram::Vectors(vectors) = gram {
            budget -= vectors.keep_double(shape.room_for_copy(budget))?;
        }
        if shape.wants_pilot(budget) {
            let store = KernelStore::new(gram, None, Plan::for_pilot(&shape), &bounds, run);
            shape.support_share = Some(self.pilot(&largest.members(), &store)?);
        }
        let plan = Plan::new(&shape, budget, threads(), forced);
        run.note(|| format!("plan: {plan}"));
        let Store::Matrix(precision) = plan.store else { return Ok((plan, bounds, None)) };
        let mut matrix =
            run.time(Phase::GramMatrix, || GramMatrix::new(gram, samples, precision, run))?;
        if plan.path_on_matrix
            && matches!(gram, Gram::Vectors(Vectors { formula: Formula::Rbf { .. }, .. }))
        {
            run.time(Phase::GramMatrix, || matrix.refine(gram, samples, &mut bounds, run))?;
        }
        Ok((plan, bounds, Some(matrix)))
    }

    /// The share of support vectors in a rough solution on [`SMALL`] of the members.
    fn pilot(
        &self,
        Members { samples, targets, weights, .. }: &Members,
        store: &KernelStore,
    ) -> Result<f64> {
        if samples.len() < SMALL {
            return Ok(1.0);
        }
        let whole = self.path[0].dual(targets, weights);
        let ((dual, few), mut workspace) =
            (whole.thinned(samples.len().div_ceil(SMALL), samples), Workspace::default());
        let mut solver = Solver::new(&few, store, &mut workspace);
        solver.solve(&dual, &Settings::rough(4 * few.len()))?;
        let share = solver.state.terms(&few).len() as f64 / few.len() as f64;
        self.run.note(|| format!("pilot solve: a share of {share:.2} are support vectors"));
        Ok(share)
    }

    /// Adds the pair's model to each of `models` after those `done`. Returns how far the time allowed.
    fn solve(
        &self,
        pair: Pair,
        store: &KernelStore,
        workspace: &mut Workspace,
        models: &mut [PairModels],
        done: usize,
        state: &mut Option<State>,
    ) -> Result<usize> {
        let (_headroom, members) = (Headroom::claim(SAMPLE_BYTES * pair.len()), &pair.members());
        if let Some(score) = pair.constant(members) {
            let weighted = self.linear.is_some() && self.options.all_weights;
            models[done..]
                .iter_mut()
                .for_each(|own| own.push(PairModel::constant(pair.set, weighted, score)));
            return Ok(models.len());
        }
        let mut solver = Solver::new(&members.samples, store, workspace);
        solver.state = state.take().unwrap_or(solver.state);
        let (options, linear) = (self.options, self.linear.as_ref());
        let mut binary = Binary { pair, members, options, store, linear, solver };
        let mut start =
            pair.set.start.as_ref().filter(|_| done == 0).map(|s| pair.coefficients(s, members));
        for (step, own) in models.iter_mut().enumerate().skip(done) {
            match self.run.in_time(binary.fit(pair.adapt(self.path[step]), start.take()))? {
                Some(model) => own.push(model),
                None => return Ok(step),
            }
        }
        *state = (models.len() < self.path.len()).then_some(binary.solver.state);
        Ok(models.len())
    }
}

/// Every sample that the sets use, with each class of the first set in one run.
fn samples_by_class(sets: &[TrainingSet]) -> Vec<u32> {
    let mut seen = vec![false; sets[0].weights.len()];
    let most_classes = sets.iter().map(|set| set.classes.len()).max().unwrap_or(0);
    let mut samples = Vec::new();
    let mut add = |lists: &mut dyn Iterator<Item = &[u32]>| {
        let start = samples.len();
        samples.extend(
            lists.flatten().filter(|&&sample| !std::mem::replace(&mut seen[sample as usize], true)),
        );
        samples[start..].sort_unstable();
    };
    for class in 0..most_classes {
        add(&mut sets.iter().filter_map(|set| set.classes.get(class).copied()));
    }
    add(&mut sets.iter().map(|set| set.held_out));
    samples
}
