//! Decides what goes in each block, and how far to solve it.

use oxsvm_simd::Real;

use super::active::{Active, Place};
use super::select::{Extremes, Mix, Selector};
use crate::source::{LARGEST_BLOCK, SMALL, Source};

/// A variable further than this share of the gap from violating is unlikely to move soon.
pub const REACH: f64 = 0.25;
/// A block of some of the variables is solved until its gap is this share of the outer one.
const BLOCK_REDUCTION: f64 = 0.1;
/// A block of all of them has no outer gap to wait for, only its own precision.
const SINGLE_REDUCTION: f64 = 5e-5;
const DOUBLE_REDUCTION: f64 = 1e-5;
/// Rounds in which the gap must halve, or else blocks that cannot hold the free variables grow.
const ROUNDS_TO_HALVE: usize = 8;

/// With cheap values, large and varied blocks make the fewest rounds. With cached rows, each new
/// variable costs a row, so blocks are small and keep to those that have one or will need one.
const CHEAP: Mix = Mix { worst: 0.25, kept: 0.3 };
const CACHED: Mix = Mix { worst: 0.4, kept: 0.5 };

pub struct Plan {
    pub places: Vec<Place>,
    /// The share of the gap to get down to.
    pub reduction: f64,
    pub most_updates: u64,
}

pub struct Schedule {
    pub selector: Selector,
    /// Whether each block holds every variable in play, and gets its rows one by one.
    pub fetches: bool,
    size: usize,
    largest: usize,
    rounds: usize,
    /// The gap when growth was last considered.
    checkpoint: f64,
}

impl Schedule {
    pub fn new<T: Real>(active: &Active, source: &Source) -> Self {
        let (cached, root) = (source.row_bytes > 0, active.len.isqrt());
        let largest =
            (source.block_bytes / size_of::<T>()).isqrt().clamp(128, LARGEST_BLOCK) / 32 * 32;
        let size = match active.len {
            ..=SMALL => active.parts.len(),
            _ if cached => (2 * root).next_multiple_of(32).clamp(128, 1024).min(largest),
            _ => (6 * root).next_multiple_of(32).clamp(640, 1024).min(largest),
        };
        Self {
            selector: Selector::new(active, if cached { CACHED } else { CHEAP }),
            fetches: source.fetches_rows::<T>(active.len),
            size,
            largest,
            rounds: 0,
            checkpoint: f64::INFINITY,
        }
    }

    pub fn scan(&mut self, active: &Active) -> Extremes {
        self.selector.scan(active, self.size)
    }

    /// `updates` have been made so far.
    pub fn plan<T: Real>(
        &mut self,
        active: &Active,
        levels: [f64; 2],
        gap: f64,
        updates: u64,
    ) -> Plan {
        self.rounds += 1;
        if self.rounds.is_multiple_of(ROUNDS_TO_HALVE) {
            let slow = gap > 0.5 * std::mem::replace(&mut self.checkpoint, gap);
            if slow && 2 * active.free > self.size {
                self.size = self.largest.min(2 * self.size).max(self.size);
            }
        }
        let variables = active.len * active.rise.len();
        // Free variables that do not fit in one block undo each other's steps from round to round.
        let room = self.size.max(self.largest.min(2 * active.free));
        if !self.fetches && variables > room {
            let places = self.selector.pick(active, levels, REACH * gap, self.size);
            // Polishing a small part of the problem is work that the next block undoes.
            let most_updates =
                if variables > 2 * self.size { 3 * places.len() as u64 } else { u64::MAX };
            return Plan { places, reduction: BLOCK_REDUCTION, most_updates };
        }
        // A block of everything keeps its rows from round to round, and suits an easy problem. A
        // hard one does better on just the variables that are still in play.
        let hard = self.fetches && updates >= active.len as u64;
        let near = hard
            .then(|| active.places_near(levels, REACH * gap))
            .filter(|near| 2 * near.len() < variables);
        let places = near.unwrap_or_else(|| active.everything());
        let crowded = self.fetches && places.len() > 2 * active.free;
        let stint =
            if hard { places.len() as u64 / 4 + 100 + updates / 8 } else { active.len as u64 };
        Plan {
            places,
            reduction: if T::SINGLE { SINGLE_REDUCTION } else { DOUBLE_REDUCTION },
            most_updates: if crowded { stint } else { u64::MAX },
        }
    }
}
