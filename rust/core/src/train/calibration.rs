//! Fits a pair's sigmoid to scores that are held out from the models that give them.
//!
//! A fold is the full problem with its held-out variables pinned to zero. It starts from the full
//! solution, and its held-out scores fall out of the gradients.

use super::binary::Binary;
use super::formulation::{Formulation, Reading};
use super::pair::Members;
use crate::Result;
use crate::model::Sigmoid;
use crate::runtime::Stop;

/// As in LIBSVM.
const FOLDS: usize = 5;

/// Increasing samples. One may be repeated in `train`.
pub struct Split<'a> {
    pub train: &'a [u32],
    pub test: &'a [u32],
}

pub struct Calibration<'a> {
    /// The caller's own. A pair that they leave with no scores for a class uses random folds.
    pub splits: Vec<Split<'a>>,
    pub seed: u64,
}

/// How often each of a pair's members is trained on, and which are scored.
struct Fold {
    copies: Vec<f64>,
    test: Vec<usize>,
}

impl Calibration<'_> {
    pub(super) fn folds(&self) -> usize {
        self.splits.len().max(FOLDS)
    }

    /// For the problem that `binary` has just solved, whose own `scores` these are. Also gives
    /// `OutOfTime` if that cut the folds short.
    pub(super) fn fit(
        &self,
        binary: &mut Binary,
        formulation: Formulation,
        scores: &[f64],
    ) -> Result<(Sigmoid, Stop)> {
        let Members { ref samples, targets: ref signs, positives: first, .. } = *binary.members;
        // Each label has the folds that it would have alone.
        let pair = if binary.pair.set.labels.is_some() { 0 } else { binary.pair.index() as u64 };
        let frequencies = &binary.members.frequencies();
        let fewest = first.min(signs.len() - first);
        let mut solve =
            |folds: &mut dyn Iterator<Item = Fold>| held_out_scores(binary, formulation, folds);
        let covers = |scored: &[(usize, f64)]| {
            scored.iter().any(|s| s.0 < first) && scored.iter().any(|s| s.0 >= first)
        };
        let mut scored = solve(&mut self.splits.iter().map(|split| Fold::of(split, samples)))?;
        if scored.as_deref().is_some_and(|scored| !covers(scored)) {
            let seed = self.seed.wrapping_add(pair << 32);
            scored = solve(&mut random_folds(first, signs.len(), FOLDS.min(fewest), seed))?;
        }
        let stop = if scored.is_some() { Stop::Converged } else { Stop::OutOfTime };
        let held_out = scored.filter(|scored| covers(scored)).map(|scored| {
            let mut times = vec![0.0; signs.len()];
            scored.iter().for_each(|&(member, _)| times[member] += 1.0);
            let column = |of: &dyn Fn(usize) -> f64| Vec::from_iter(scored.iter().map(|s| of(s.0)));
            let scores = Vec::from_iter(scored.iter().map(|s| s.1));
            Sigmoid::fit(&scores, &column(&|i| signs[i]), &column(&|i| frequencies[i] / times[i]))
        });
        // A few held-out scores may point the wrong way by chance. The training scores are then
        // all that there is, and Platt's softened labels keep so few of them from being sure.
        let usable = held_out.filter(|sigmoid| sigmoid.a < 0.0 || fewest >= FOLDS);
        Ok((usable.unwrap_or_else(|| Sigmoid::fit(scores, signs, frequencies)), stop))
    }
}

impl Fold {
    fn of(split: &Split, samples: &[u32]) -> Self {
        let count = |&sample: &u32| {
            let start = split.train.partition_point(|&other| other < sample);
            split.train[start..].iter().take_while(|&&other| other == sample).count() as f64
        };
        let tested = |&member: &usize| split.test.binary_search(&samples[member]).is_ok();
        let test = (0..samples.len()).filter(tested).collect();
        Self { copies: samples.iter().map(count).collect(), test }
    }
}

/// Deals each class's members to the folds in random order, so that every fold keeps the classes'
/// shares. The first class has the members below `first`.
fn random_folds(first: usize, len: usize, folds: usize, seed: u64) -> impl Iterator<Item = Fold> {
    let mut dealt = Vec::from_iter((0..first).chain(0..len - first).map(|i| i % folds));
    for class in [0..first, first..len] {
        fastrand::Rng::with_seed(seed).shuffle(&mut dealt[class]);
    }
    (0..folds).map(move |fold| Fold {
        copies: dealt.iter().map(|&own| f64::from(own != fold)).collect(),
        test: (0..len).filter(|&member| dealt[member] == fold).collect(),
    })
}

/// The member and score of each test of the folds that train on both classes. `None` if the time
/// ran out.
fn held_out_scores(
    binary: &mut Binary,
    formulation: Formulation,
    folds: &mut dyn Iterator<Item = Fold>,
) -> Result<Option<Vec<(usize, f64)>>> {
    let (Members { targets: signs, weights, .. }, mut scored) = (binary.members, Vec::new());
    let full = binary.solver.state.clone();
    for Fold { copies, test } in folds {
        let has = |sign: f64| signs.iter().zip(&copies).any(|(&s, &n)| s == sign && n > 0.0);
        if test.is_empty() || !has(1.0) || !has(-1.0) {
            continue;
        }
        let weights = Vec::from_iter(weights.iter().zip(copies).map(|(weight, n)| weight * n));
        let solution = binary.store.run.in_time(binary.solve(formulation, &weights))?;
        let Some((solution, _)) = solution.filter(|found| found.0.stop != Stop::OutOfTime) else {
            return Ok(None);
        };
        let Reading { scale, intercept } = formulation.read(&solution);
        let product = &binary.solver.state.product;
        oxsvm_simd::headroom::reserve(&mut scored, test.len());
        scored.extend(test.into_iter().map(|i| (i, scale * product[i] + intercept)));
        binary.solver.state = full.clone();
    }
    Ok(Some(scored))
}
