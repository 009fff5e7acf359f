//! The two halves of a round: optimise a block, then carry its steps to the active slopes.

use oxsvm_simd::Real;

use super::active::{Active, Place};
use super::block::{Block, PADDING};
use super::fetch::Fetcher;
use super::newton::worth_in_updates;
use super::rows::Fetch;
use crate::cache::RowCache;
use crate::face::Variable;
use crate::run::Run;
use crate::source::Source;
use crate::{Error, Result};

/// Pair updates in a round, for each variable of the block. A block that needs more goes on in the
/// next round, after the outer loop has had its say.
const UPDATES_PER_VARIABLE: u64 = 50;

/// Nor does a round go on for more than about this long, an update taking a cycle a variable.
const ROUND_CYCLES: u64 = 200_000_000;

/// Buffers that pass from one problem to the next.
#[derive(Default)]
pub struct Engine<T> {
    block: Block<T>,
    /// The variables that `block.gram` was filled for, padding included.
    filled: Vec<usize>,
    /// Pair updates since the last Newton step.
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
    /// The new slopes of all active samples, if the block knows them.
    pub slopes: Option<Vec<f64>>,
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
        self.effort = 0;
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
            self.cache.reset(active.len, source.row_bytes)?;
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
        let padded = self.load(active, places, goal, source, run)?;
        let Self { block, effort, .. } = self;
        let samples: Vec<u32> = padded.iter().map(|place| active.sample[place.position]).collect();
        let ridge =
            |variable: usize| active.dual.ridge(active.member[padded[variable].position] as usize);
        let mut fetcher = None;
        let fetch: Fetch<T> = &mut |variable, out| {
            let fetcher = match &mut fetcher {
                Some(fetcher) => fetcher,
                none => none.insert(Fetcher::new(source.gram::<T>(), &samples)?),
            };
            fetcher.fetch(samples[variable], out)?;
            out[variable] += T::of(ridge(variable));
            Ok(())
        };
        let (size, mut updates) = (padded.len(), 0);
        let most = goal
            .most_updates
            .min(UPDATES_PER_VARIABLE * size as u64)
            .min(ROUND_CYCLES / size as u64);
        let shifts = loop {
            let due = worth_in_updates(
                block.variables.iter().filter(|variable| variable.is_free()).count(),
                size,
            );
            if *effort >= due {
                block.step_on_face(fetch)?;
                *effort = 0;
            }
            let outcome =
                block.update_pairs(goal.target, (due - *effort).min(most - updates), fetch)?;
            updates += outcome.updates;
            *effort += outcome.updates;
            run.check()?;
            if outcome.solved || updates == most {
                break outcome.shifts;
            }
        };
        let open = || {
            padded
                .iter()
                .zip(&block.variables)
                .enumerate()
                .filter(|(_, (_, variable))| variable.low < variable.high)
        };
        let values = open().map(|(_, (&place, variable))| (place, variable.value)).collect();
        let steps = open().map(|(i, (&place, variable))| {
            (i, variable.value - active.parts[active.variable(place)])
        });
        let steps: Vec<(usize, f64)> = steps.filter(|step| step.1 != 0.0).collect();
        let mut slopes = None;
        if covers(active, places) && steps.iter().all(|step| block.rows.has(step.0)) {
            let (change, slopes) =
                (block.product(steps.into_iter()), slopes.insert(vec![0.0; active.len]));
            // Padding repeats the first place, but without its ridge; in reverse, the true one is last.
            for (place, change) in padded.iter().zip(change).rev() {
                slopes[place.position] = active.slope[place.position] - change;
            }
        }
        Ok(Proposal {
            values,
            slopes,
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
            self.filled = variables;
            // A Newton step helps only if the block holds about all the free variables.
            let held = self.block.variables.iter().filter(|variable| variable.is_free()).count();
            self.effort *= u64::from(10 * held >= 9 * active.free);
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
        let samples: Vec<u32> = places.iter().map(|place| active.sample[place.position]).collect();
        let ridges =
            places.iter().map(|place| active.dual.ridge(active.member[place.position] as usize));
        let diagonal = self.block.diagonal.scratch(size);
        if source.fetches_rows::<T>(active.member.len()) {
            self.block
                .rows
                .clear(size, (source.block_bytes / size_of::<T>() / size).clamp(16, size));
            for ((out, value), ridge) in
                diagonal.iter_mut().zip(gram.diagonal(&samples)?).zip(ridges)
            {
                *out = T::of(value + ridge);
            }
        } else {
            let out = self.block.rows.all(size);
            if cached {
                let positions: Vec<u32> =
                    places.iter().map(|place| place.position as u32).collect();
                self.cache.fill(gram, &active.sample, &positions, out, run)?;
            } else {
                gram.fill(&samples, &gram.columns(&samples)?, out, run)?;
            }
            for ((copy, value), ridge) in
                diagonal.iter_mut().zip(out.iter_mut().step_by(size + 1)).zip(ridges)
            {
                *value += T::of(ridge);
                *copy = *value;
            }
        }
        if diagonal.iter().all(|value| value.wide().is_finite()) {
            Ok(())
        } else {
            Err(Error::Overflow)
        }
    }
}

/// Whether every active sample has a variable among `places`.
fn covers(active: &Active, places: &[Place]) -> bool {
    places.len() >= active.len && {
        let mut covered = vec![false; active.len];
        places.iter().for_each(|place| covered[place.position] = true);
        covered.into_iter().all(|covered| covered)
    }
}
