//! Keeps the other threads busy while one solves a subproblem.
//!
//! The samples furthest from violating are seldom wanted in the next working set, so their gradient
//! can be updated while that is solved. Which samples those are never depends on the threads.

use super::shrinking::{Active, Move};
use crate::Result;
use crate::kernel::Term;
use crate::plan::Precision;
use crate::runtime::Phase;
use crate::store::KernelStore;

/// The share of the active samples that wait, if so many are not violating. Up to 0.9, it was not
/// seen to cost more rounds.
const SHARE: f64 = 0.6;
/// Samples that are looked at to find how far that share is from violating.
const PROBES: usize = 256;

/// Some active samples' negative gradient, and the terms, by sample, that it has yet to take.
pub struct DeferredUpdate {
    positions: Vec<u32>,
    samples: Vec<u32>,
    neg_gradient: Vec<f64>,
    terms: Vec<Term>,
    precision: Precision,
}

impl DeferredUpdate {
    /// The update by `terms`, which are by position, in two parts. The first is for the samples that
    /// made the `moves` or are nearest to violating. Until a part is given back, NaN stands in for
    /// its gradient, so that its samples are not selected.
    pub fn split(
        active: &mut Active,
        terms: &[Term],
        moves: &[Move],
        biases: [f64; 2],
        precision: Precision,
    ) -> (Self, Self) {
        let distance = |position| -active.worst_violation(position, biases);
        let mut probes = Vec::from_iter((0..active.len).step_by(active.len / PROBES).map(distance));
        let rank = (probes.len() as f64 * (1.0 - SHARE)) as usize;
        let reach = probes.select_nth_unstable_by(rank, f64::total_cmp).1.max(0.0);
        let near = active.near(biases, reach, moves);
        let far = active.others(&near);
        let mut take = |positions: Vec<u32>| {
            let Active { sample, neg_gradient, .. } = &mut *active;
            let taken = |&at: &u32| std::mem::replace(&mut neg_gradient[at as usize], f64::NAN);
            Self {
                neg_gradient: positions.iter().map(taken).collect(),
                samples: positions.iter().map(|&at| sample[at as usize]).collect(),
                terms: terms.iter().map(|term| (sample[term.0 as usize], term.1)).collect(),
                positions,
                precision,
            }
        };
        (take(near), take(far))
    }

    pub fn apply(&mut self, store: &KernelStore) -> Result<()> {
        let add = || {
            store.add_product(self.precision, &self.samples, &self.terms, &mut self.neg_gradient)
        };
        store.run.time(Phase::GradientUpdate, add)
    }

    /// After [`Self::apply`]. No sample may have changed its position.
    pub fn give_back(self, active: &mut Active) {
        for (at, value) in self.positions.into_iter().zip(self.neg_gradient) {
            active.neg_gradient[at as usize] = value;
        }
    }
}
