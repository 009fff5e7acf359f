//! Keeps the other threads busy while one solves a block.
//!
//! The samples furthest from violating are seldom wanted in the next block, so their slopes can take
//! a round's steps while that block is solved. Which samples lag never depends on the threads.

use oxsvm_simd::Real;

use super::active::{Active, Move, Place};
use crate::Result;
use crate::kernel::Gram;
use crate::run::Run;
use crate::source::{LARGEST_BLOCK, Source};

/// The share of the active samples that lag, if so many are not violating. Up to 0.9, it was not
/// seen to cost more rounds.
const SHARE: f64 = 0.6;
/// Samples that are looked at to find how far that share is from violating.
const PROBES: usize = 256;

/// Some active samples' slopes, and the terms that these have yet to take.
pub struct Lag {
    positions: Vec<u32>,
    samples: Vec<u32>,
    slopes: Vec<f64>,
    /// By sample.
    terms: Vec<(u32, f64)>,
}

impl Lag {
    /// Whether the next block will be picked from many samples, and a product with some of them
    /// costs only their share. Stored rows are read whole, and the linear kernel needs no values.
    pub fn pays<T: Real>(active: &Active, source: &Source) -> bool {
        let stored = source.row_bytes > 0 || matches!(source.gram::<T>(), Gram::Lookup(_));
        active.len > 2 * LARGEST_BLOCK && !stored && source.linear().is_none()
    }

    /// Adds `terms`, by position, to the slopes of the samples that made the `moves` or are nearest
    /// to violating at these `levels`. The rest lag.
    pub fn spread<T: Real>(
        active: &mut Active,
        (terms, moves): (&[(u32, f64)], &[Move]),
        levels: [f64; 2],
        gram: &Gram,
        run: &Run,
    ) -> Result<Self> {
        let distance = |position| {
            let places = (0..active.rise.len()).map(|side| Place { side, position });
            places.map(|place| -active.violation(place, levels)).fold(f64::INFINITY, f64::min)
        };
        let mut probes = Vec::from_iter((0..active.len).step_by(active.len / PROBES).map(distance));
        let rank = (probes.len() as f64 * (1.0 - SHARE)) as usize;
        let reach = probes.select_nth_unstable_by(rank, f64::total_cmp).1.max(0.0);
        let near = active.near_or_moved(levels, reach, moves);
        let (far, terms) = (active.others(&near), active.by_sample(terms));
        let mut leaders = Self::take(active, near, terms.clone());
        leaders.catch_up::<T>(gram, run)?;
        leaders.give_back(active);
        Ok(Self::take(active, far, terms))
    }

    /// NaN stands in for the slopes, so no scan or pick chooses these samples.
    fn take(active: &mut Active, positions: Vec<u32>, terms: Vec<(u32, f64)>) -> Self {
        let samples = positions.iter().map(|&at| active.sample[at as usize]).collect();
        let take = |&at: &u32| std::mem::replace(&mut active.slope[at as usize], f64::NAN);
        Self { slopes: positions.iter().map(take).collect(), positions, samples, terms }
    }

    pub fn catch_up<T: Real>(&mut self, gram: &Gram, run: &Run) -> Result<()> {
        gram.add_product::<T>(&self.samples, &self.terms, &mut self.slopes, run)
    }

    /// For slopes that have caught up. No sample may have changed its position.
    pub fn give_back(self, active: &mut Active) {
        for (at, slope) in self.positions.into_iter().zip(self.slopes) {
            active.slope[at as usize] = slope;
        }
    }
}
