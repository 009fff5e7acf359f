//! The two halves of a round: optimise a block, then carry its steps to the active slopes.

use oxsvm_simd::Real;

use super::active::{Active, Place};
use super::block::{Block, PADDING, Variable};
use super::face::worth_in_updates;
use crate::cache::RowCache;
use crate::run::Run;
use crate::source::Source;
use crate::{Error, Result};

/// Pair updates in a round, for each variable of the block. A block that needs more goes on in the
/// next round, after the outer loop has had its say.
const UPDATES_PER_VARIABLE: u64 = 50;

/// Buffers that pass from one problem to the next.
#[derive(Default)]
pub struct Engine<T> {
    block: Block<T>,
    /// The variables that `block.gram` was filled for, padding included.
    filled: Vec<usize>,
    /// Pair updates on this block since its last Newton step.
    effort: u64,
    cache: RowCache<T>,
    /// Whether the cache's positions are those of the active samples.
    cache_is_current: bool,
}

/// What a block should achieve.
pub struct Goal {
    pub levels: [f64; 2],
    pub gap: f64,
    pub target: f64,
    pub most_updates: u64,
}

/// What it did.
pub struct Proposal {
    pub values: Vec<(Place, f64)>,
    pub updates: u64,
    pub levels: [f64; 2],
}

impl<T: Real> Engine<T> {
    /// Drops what was known about positions, which have changed.
    pub fn forget_rows(&mut self) {
        self.cache_is_current = false;
    }

    pub fn forget_block(&mut self) {
        self.filled.clear();
    }

    /// Whether steps still reach the slopes at the speed of memory.
    pub fn rows_fit(&self, source: &Source) -> bool {
        source.row_bytes > 0 && !(self.cache_is_current && self.cache.is_full())
    }

    pub fn retain_rows(&mut self, positions: &[u32]) {
        if self.cache_is_current {
            self.cache.retain(positions);
        }
    }

    fn ready_cache(&mut self, active: &Active, source: &Source) -> Result<bool> {
        if source.row_bytes > 0 && !self.cache_is_current {
            self.cache.reset(source.gram::<T>(), active.len, source.row_bytes)?;
            self.cache_is_current = true;
        }
        Ok(self.cache_is_current)
    }

    /// Adds `terms`, by position, to the active slopes.
    pub fn spread(
        &mut self,
        active: &mut Active,
        terms: &[(u32, f64)],
        source: &Source,
        run: &Run,
    ) -> Result<()> {
        let cached = self.ready_cache(active, source)?;
        let (gram, samples, slopes) =
            (source.gram::<T>(), &active.sample[..active.len], &mut active.slope[..active.len]);
        if cached {
            return self.cache.add_product(gram, samples, terms, slopes, run);
        }
        let terms: Vec<(u32, f64)> =
            terms.iter().map(|&(position, factor)| (samples[position as usize], factor)).collect();
        gram.add_product::<T>(samples, &terms, slopes, run)
    }

    /// Optimises the variables at `places`, which are in order, with all others fixed.
    pub fn optimise(
        &mut self,
        active: &Active,
        places: &[Place],
        goal: &Goal,
        source: &Source,
        run: &Run,
    ) -> Result<Proposal> {
        let t = std::time::Instant::now();
        let padded = self.load(active, places, goal, source, run)?;
        super::stat(0, t.elapsed().as_secs_f64());
        let t = std::time::Instant::now();
        let most = goal.most_updates.min(UPDATES_PER_VARIABLE * padded.len() as u64);
        let mut updates = 0;
        let shifts = loop {
            let free = self.block.variables.iter().filter(|variable| variable.is_free()).count();
            let due = worth_in_updates(free, padded.len());
            if self.effort >= due.max(2 * padded.len() as u64) {
                let t = std::time::Instant::now();
                self.block.step_on_face();
                super::stat(2, t.elapsed().as_secs_f64());
                self.effort = 0;
            }
            let stretch = due.max(2 * padded.len() as u64) - self.effort;
            let outcome = self.block.update_pairs(goal.target, stretch.min(most - updates));
            updates += outcome.updates;
            self.effort += outcome.updates;
            run.check()?;
            if outcome.solved || updates == most {
                break outcome.shifts;
            }
        };
        super::stat(1, t.elapsed().as_secs_f64());
        let values = padded
            .iter()
            .zip(&self.block.variables)
            .filter(|(_, variable)| variable.low < variable.high);
        let values = values.map(|(&place, variable)| (place, variable.value)).collect();
        Ok(Proposal {
            values,
            updates,
            levels: [0, 1].map(|group| goal.levels[group] + shifts[group]),
        })
    }

    /// Sets up the block, and returns its places with each group padded.
    fn load(
        &mut self,
        active: &Active,
        places: &[Place],
        goal: &Goal,
        source: &Source,
        run: &Run,
    ) -> Result<Vec<Place>> {
        let (dual, block) = (active.dual, &mut self.block);
        let (mut padded, mut slopes) = (Vec::new(), Vec::new());
        block.variables.clear();
        block.groups.clear();
        for group in 0..dual.sums.len() {
            let start = padded.len();
            for &place in places.iter().filter(|place| dual.group(place.side) == group) {
                let v = active.variable(place);
                block.variables.push(Variable {
                    value: active.parts[v],
                    low: dual.low[v],
                    high: dual.high[v],
                });
                slopes.push(
                    active.slope[place.position] + dual.offset(place.side) - goal.levels[group],
                );
                padded.push(place);
            }
            padded.resize(padded.len().next_multiple_of(PADDING), places[0]);
            block.variables.resize(padded.len(), Variable::default());
            slopes.resize(padded.len(), 0.0);
            block.groups.push(start..padded.len());
        }
        let variables: Vec<usize> = padded.iter().map(|&place| active.variable(place)).collect();
        if variables != self.filled {
            self.fill(active, &padded, source, run)?;
            (self.filled, self.effort) = (variables, 0);
        }
        self.block.load(&slopes, goal.gap);
        Ok(padded)
    }

    fn fill(
        &mut self,
        active: &Active,
        places: &[Place],
        source: &Source,
        run: &Run,
    ) -> Result<()> {
        let (size, gram, cached) =
            (places.len(), source.gram::<T>(), self.ready_cache(active, source)?);
        let out = self.block.gram.scratch(size * size);
        if cached {
            let positions: Vec<u32> = places.iter().map(|place| place.position as u32).collect();
            self.cache.fill(gram, &active.sample, &positions, out, run)?;
        } else {
            let samples: Vec<u32> =
                places.iter().map(|place| active.sample[place.position]).collect();
            gram.fill(&samples, &gram.columns(&samples)?, out, run)?;
        }
        for (diagonal, place) in out.iter_mut().step_by(size + 1).zip(places) {
            *diagonal += T::of(active.dual.ridge(active.member[place.position] as usize));
            if !diagonal.wide().is_finite() {
                return Err(Error::Overflow);
            }
        }
        Ok(())
    }
}
