//! Fits kernel models: one problem for each pair of classes, gathered into LIBSVM's layout.
//!
//! A fit and a cross-validated search are the same call. Each training set is solved for each
//! formulation in turn, from the last one's solution, and all share one [`Source`].

mod machine;
mod model;
mod pair;

use std::sync::{Mutex, OnceLock};

pub use model::{Coefficients, Fitted};
use pair::{Pair, Paused, Shared};

use crate::Result;
use crate::formulation::Formulation;
use crate::kernel::Gram;
use crate::run::{Run, lock};
use crate::source::{Demand, Source};
use crate::table::Table;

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
}

pub struct Options {
    pub tol: f64,
    pub shrinking: bool,
    pub max_updates: u64,
    pub cache_bytes: f64,
    /// Seeds the folds of Platt scaling, if that is wanted.
    pub calibration_seed: Option<u64>,
}

/// Passes one call's table to the next, since fresh memory costs as much as cheap kernel values.
#[derive(Default)]
pub struct Scratch(Option<Table>);

/// (0, 1), (0, 2), ..., (1, 2), ...; a single class is paired with itself.
pub fn class_pairs(classes: usize) -> impl Iterator<Item = (usize, usize)> {
    let single = (classes == 1).then_some((0, 0));
    (0..classes).flat_map(move |i| (i + 1..classes).map(move |j| (i, j))).chain(single)
}

/// A model for each of `sets` and, within that, for each of `path`.
pub fn fit(
    gram: &Gram,
    sets: &[TrainingSet],
    path: &[Formulation],
    (options, scratch): (&Options, &mut Scratch),
    run: &Run,
) -> Result<Vec<Vec<Fitted>>> {
    let pairs: Vec<Pair> = sets
        .iter()
        .flat_map(|set| class_pairs(set.classes.len()).map(move |classes| Pair { set, classes }))
        .collect();
    let samples = samples_by_class(sets);
    let folds = if options.calibration_seed.is_some() { pair::FOLDS } else { 0 };
    let values: f64 = pairs.iter().map(|pair| (pair.len() as f64).powi(2)).sum();
    let largest = pairs.iter().max_by_key(|pair| pair.len()).expect("there is a set to fit");
    let demand = Demand {
        samples: &samples,
        problems: pairs.len(),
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
    let solved =
        run.execute(gram.shareable_cycles(2.0 * values * (path.len() + folds) as f64), || {
            let source = Source::new(gram, &demand, &mut scratch.0, run)?;
            let shared = Shared { options, source: &source, data: &OnceLock::new(), run };
            // With a table, a problem has no cache to lose by changing threads.
            let turns =
                Vec::from_iter(path.chunks(if source.table().is_some() { 1 } else { path.len() }));
            let paused: Vec<Mutex<Option<Paused>>> =
                pairs.iter().map(|_| Mutex::default()).collect();
            run.solve_each((pairs.len(), turns.len()), source.at_once, |workspace, index, turn| {
                let mut paused = lock(&paused[index]);
                let (models, end) = pairs[index].solve(
                    &shared,
                    (index as u64, turns[turn]),
                    paused.take(),
                    workspace,
                )?;
                *paused = (turn + 1 < turns.len()).then_some(end);
                Ok(models)
            })
        })?;
    let solved: Vec<_> = solved.into_iter().flatten().collect();
    let mut by_pair = solved.chunks(path.len());
    let gather = |set: &TrainingSet| {
        let pairs: Vec<_> = by_pair.by_ref().take(class_pairs(set.classes.len()).count()).collect();
        (0..path.len())
            .map(|step| Fitted::gather(set, pairs.iter().map(|pair| &pair[step])))
            .collect()
    };
    sets.iter().map(gather).collect()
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
