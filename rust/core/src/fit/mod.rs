//! Fits kernel models: one problem for each pair of classes, gathered into LIBSVM's layout.
//!
//! A fit and a cross-validated search are the same call. Each training set is solved for each
//! formulation in turn, from the last one's solution, and all share one [`Source`].

mod calibration;
mod machine;
mod model;
mod pair;

use std::ops::Range;
use std::sync::{Mutex, OnceLock};

pub use calibration::{Calibration, Split};
use model::PairModels;
pub use model::{ByPair, Coefficients, Fitted};
use oxsvm_simd::headroom::Headroom;
use oxsvm_simd::spans;
use pair::{Pair, Paused, Shared};

use crate::Result;
use crate::formulation::Formulation;
use crate::kernel::Gram;
use crate::run::{Run, lock};
use crate::source::{Demand, Source};
use crate::table::Table;

/// Beyond this many pairs, several make one task, so that the bookkeeping stays small.
const MOST_TASKS: usize = 2048;

/// The samples of one fit.
pub struct TrainingSet<'a> {
    /// The samples of each class, ascending, all with positive weight. Regression has one class.
    pub classes: Vec<&'a [u32]>,
    /// By sample. Classifiers ignore `targets`.
    pub weights: &'a [f64],
    pub targets: &'a [f64],
    /// By class, for classifiers: the factor that its samples' weights include.
    pub factors: &'a [f64],
    /// Samples to score with each fitted model.
    pub held_out: &'a [u32],
    pub start: Option<Coefficients<'a>>,
    /// If Platt scaling is wanted.
    pub calibration: Option<Calibration<'a>>,
}

impl TrainingSet<'_> {
    fn pairs(&self) -> usize {
        (self.classes.len() * (self.classes.len() - 1) / 2).max(1)
    }

    /// The sum over the pairs of their squared sizes.
    fn kernel_values(&self) -> f64 {
        let sizes = || self.classes.iter().map(|class| class.len() as f64);
        let squares: f64 = sizes().map(|size| size * size).sum();
        self.classes.len().saturating_sub(2) as f64 * squares + sizes().sum::<f64>().powi(2)
    }

    fn largest_pair(&self) -> Pair<'_> {
        let mut order = Vec::from_iter(0..self.classes.len());
        order.sort_by_key(|&class| self.classes[class].len());
        let (a, b) = (order[order.len() - 1], order[order.len().saturating_sub(2)]);
        Pair { set: self, classes: (a.min(b), a.max(b)) }
    }
}

pub struct Options {
    pub tol: f64,
    pub shrinking: bool,
    pub max_updates: u64,
    pub cache_bytes: f64,
    /// Whether the kernel is positive semi-definite. If not, where a solve ends depends on where it
    /// starts, so each solve of a path starts from zero.
    pub convex: bool,
    /// Whether every pair of a linear kernel keeps its weights, and not only those that need them.
    pub all_weights: bool,
}

/// Passes one call's table to the next, since fresh memory costs as much as cheap kernel values.
#[derive(Default)]
pub struct Scratch(Option<Table>);

/// (0, 1), (0, 2), ..., (1, 2), ...; a single class is paired with itself.
pub fn class_pairs(classes: usize) -> impl Iterator<Item = (usize, usize)> {
    let single = (classes == 1).then_some((0, 0));
    (0..classes).flat_map(move |i| (i + 1..classes).map(move |j| (i, j))).chain(single)
}

/// Consecutive pairs of one set: `class` with each of `others`.
struct Task {
    set: usize,
    class: usize,
    others: Range<usize>,
}

fn tasks(sets: &[TrainingSet]) -> Vec<Task> {
    let size = sets.iter().map(TrainingSet::pairs).sum::<usize>().div_ceil(MOST_TASKS);
    let mut tasks = Vec::new();
    for (set, classes) in sets.iter().map(|set| set.classes.len()).enumerate() {
        tasks.extend((classes == 1).then_some(Task { set, class: 0, others: 0..1 }));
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
    (options, scratch): (&Options, &mut Scratch),
    run: &Run,
) -> Result<Vec<Vec<Fitted>>> {
    let _headroom = Headroom::claim(96 * sets[0].weights.len());
    let (tasks, samples) = (tasks(sets), samples_by_class(sets));
    let folds = sets[0].calibration.as_ref().map_or(0, Calibration::folds);
    let values: f64 = sets.iter().map(TrainingSet::kernel_values).sum();
    let largest = sets.iter().map(TrainingSet::largest_pair).max_by_key(Pair::len);
    let largest = largest.expect("there is a set to fit");
    let demand = Demand {
        samples: &samples,
        problems: sets.iter().map(TrainingSet::pairs).sum(),
        path: path.len(),
        largest_problem: largest.len(),
        solves_per_sample: sets.iter().map(|set| (set.classes.len() - 1).max(1)).sum::<usize>()
            * path.len()
            + folds,
        cache_bytes: options.cache_bytes,
        tol: options.tol,
        values,
        pilot: &|source| largest.support_share(source, path[0], run),
    };
    // Pair updates cost about as much as the kernel values again.
    let cycles = gram.shareable_cycles(2.0 * values * (path.len() + folds) as f64);
    let solved = run.execute(cycles, || {
        let source = run.in_time(Source::new(gram, &demand, &mut scratch.0, run))?;
        let (source, data) = (source.as_ref(), &OnceLock::new());
        let shared = Shared { options, gram, source, data, run };
        // With a table, a problem has no cache to lose by changing threads.
        let pauses = source.is_some_and(|s| s.table().is_some()) && tasks.len() == demand.problems;
        let turns = Vec::from_iter(path.chunks(if pauses { 1 } else { path.len() }));
        let paused = Vec::from_iter(tasks.iter().map(|_| Mutex::<Option<Paused>>::default()));
        let at_once = source.map_or(1, |source| source.at_once);
        run.solve_each((tasks.len(), turns.len()), at_once, |workspace, index, turn| {
            let (Task { set, class, others }, mut paused) = (&tasks[index], lock(&paused[index]));
            let mut models = Vec::from_iter(turns[turn].iter().map(|_| PairModels::default()));
            for other in others.clone() {
                let pair = Pair { set: &sets[*set], classes: (*class, other) };
                let end =
                    pair.solve(&shared, turns[turn], paused.take(), workspace, &mut models)?;
                *paused = end.filter(|_| turn + 1 < turns.len());
            }
            Ok(models)
        })
    })?;
    let mut by_model = Vec::from_iter((0..sets.len() * path.len()).map(|_| Vec::new()));
    for (index, models) in solved.into_iter().flatten().enumerate() {
        by_model[tasks[index / path.len()].set * path.len() + index % path.len()].push(models);
    }
    let mut by_model = by_model.into_iter();
    let gather = |set| {
        by_model.by_ref().take(path.len()).map(|models| Fitted::gather(set, models)).collect()
    };
    Ok(sets.iter().map(gather).collect())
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
