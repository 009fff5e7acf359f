//! The two halves of a round: optimise a block, then carry its steps to the active slopes.

use oxsvm_simd::Real;

use super::active::{Active, Move, Place};
use super::block::{Block, Outcome};
use super::dual::Dual;
use super::fetch::Fetcher;
use super::layout::Layout;
use super::pace::Pace;
use super::rows::{Rows, Store};
use crate::cache::RowCache;
use crate::face::{MOST_FREE, Variable};
use crate::run::Run;
use crate::source::Source;
use crate::table::Table;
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
    layout: Layout,
    store: Store<T>,
    /// The variables that the layout and the store are for.
    filled: Vec<usize>,
    pace: Pace,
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
    /// Whether the solve has taken many updates already.
    pub hard: bool,
}

/// What it did.
pub struct Proposal {
    pub moves: Vec<Move>,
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

    /// Readies it for other samples.
    pub fn forget(&mut self) {
        self.forget_rows();
        self.filled.clear();
    }

    /// Readies it for another problem on the same samples.
    pub fn begin(&mut self, dual: &Dual) {
        self.pace = Pace::default();
        // The block's rows include the ridge, which may have changed.
        if !dual.ridge.is_empty() {
            self.filled.clear();
        }
    }

    /// Whether steps still reach the slopes at the speed of memory.
    pub fn rows_fit(&self) -> bool {
        self.cache_is_current && !self.cache.is_full()
    }

    pub fn retain_rows(&mut self, positions: &[u32]) {
        if self.cache_is_current {
            self.cache.retain(positions);
        }
    }

    fn ready_cache(&mut self, active: &Active, source: &Source) -> Result<bool> {
        if source.row_bytes > 0 && !self.cache_is_current {
            self.cache.reset(active.len, source.row_bytes);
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
        let (gram, len) = (source.gram::<T>(), active.len);
        if terms.is_empty() {
            return Ok(());
        } else if !self.ready_cache(active, source)? {
            let terms = active.by_sample(terms);
            return gram.add_product::<T>(
                &active.sample[..len],
                &terms,
                &mut active.slope[..len],
                run,
            );
        }
        let mut slopes = std::mem::take(&mut active.slope);
        let is_free = |at: u32| {
            (0..active.rise.len()).any(|side| active.is_free(Place { side, position: at as usize }))
        };
        self.cache.add_product(
            gram,
            &active.sample[..len],
            (terms, &is_free),
            &mut slopes[..len],
            run,
        )?;
        active.slope = slopes;
        Ok(())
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
        self.load(active, places, goal, source, run)?;
        let Self { block, layout, store, pace, .. } = self;
        let positions = layout.positions(places);
        let samples = || Vec::from_iter(positions.iter().map(|&at| active.sample[at as usize]));
        let mut fetcher = None;
        let mut rows = Rows {
            layout,
            store,
            table: source.table().filter(|_| layout.in_table).and_then(Table::values),
            fetch: &mut |slot, out| {
                let fetcher = match &mut fetcher {
                    Some(fetcher) => fetcher,
                    none => none.insert(Fetcher::new(source.gram::<T>(), &samples())?),
                };
                let position = positions[slot] as usize;
                fetcher.fetch(active.sample[position], out)?;
                out[slot] += T::of(active.dual.ridge(active.member[position] as usize));
                Ok(())
            },
        };
        let Outcome { updates, shifts, .. } = solve(block, &mut rows, pace, goal, run)?;

        let slots = || places.iter().copied().zip(layout.cover.slots.iter().copied());
        let (mut moves, mut steps) = (Vec::new(), Vec::new());
        for (place, slot) in slots() {
            let (new, old) = (block.variables[slot].value, active.parts[active.variable(place)]);
            if new != old {
                moves.push((place, new));
                steps.push((slot, new - old));
            }
        }
        let known = covers(active, places) && steps.iter().all(|step| rows.has(step.0));
        let slopes = known.then(|| {
            let (change, mut slopes) = (rows.product(steps.into_iter()), vec![0.0; active.len]);
            for (Place { position, .. }, slot) in slots() {
                slopes[position] = active.slope[position] - change[slot];
            }
            slopes
        });
        let levels = [0, 1].map(|group| goal.levels[group] + shifts[group]);
        Ok(Proposal { moves, slopes, updates, levels })
    }

    /// Sets up the block.
    fn load(
        &mut self,
        active: &Active,
        places: &[Place],
        goal: &Goal,
        source: &Source,
        run: &Run,
    ) -> Result<()> {
        let dual = active.dual;
        let variables: Vec<usize> = places.iter().map(|&place| active.variable(place)).collect();
        if variables != self.filled {
            self.layout = Layout::new::<T>(active, places, source);
            self.fill(active, places, source, run)?;
            self.filled = variables;
            // Only a hard solve gains from Newton steps on a part of the free variables.
            let held = places.iter().filter(|&&place| active.is_free(place)).count();
            if !goal.hard && 10 * held < 9 * active.free {
                self.pace.wait_anew();
            }
        }
        let variable =
            |&v: &usize| Variable { value: active.parts[v], low: dual.low[v], high: dual.high[v] };
        self.block.variables =
            self.layout.scatter(self.filled.iter().map(variable), Variable::default());
        let slope = |&Place { side, position }: &Place| {
            active.slope[position] + dual.offset(side) - goal.levels[dual.group(side)]
        };
        self.block.load(&self.layout.scatter(places.iter().map(slope), 0.0), goal.gap);
        Ok(())
    }

    /// Readies the store and the diagonal for a new layout.
    fn fill(
        &mut self,
        active: &Active,
        places: &[Place],
        source: &Source,
        run: &Run,
    ) -> Result<()> {
        let (gram, cached) = (source.gram::<T>(), self.ready_cache(active, source)?);
        let positions = self.layout.positions(places);
        let samples: Vec<u32> = positions.iter().map(|&at| active.sample[at as usize]).collect();
        let ridges =
            positions.iter().map(|&at| active.dual.ridge(active.member[at as usize] as usize));
        let (size, table) = (samples.len(), source.table().filter(|_| self.layout.in_table));
        let diagonal = self.block.diagonal.scratch(size);
        if table.is_some() || source.fetches_rows::<T>(active.member.len()) {
            let room = (source.block_bytes / size_of::<T>() / size).clamp(16, size);
            match table {
                Some(table) => self
                    .store
                    .refer(samples.iter().map(|&s| table.place(s)).collect(), table.stride()),
                None => self.store.clear(size, room),
            }
            for ((out, value), ridge) in
                diagonal.iter_mut().zip(gram.diagonal(&samples)?).zip(ridges)
            {
                *out = T::of(value + ridge);
            }
        } else {
            let out = self.store.all(size);
            if cached {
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

/// Updates pairs, with a Newton step whenever one is due.
fn solve<T: Real>(
    block: &mut Block<T>,
    rows: &mut Rows<T>,
    pace: &mut Pace,
    goal: &Goal,
    run: &Run,
) -> Result<Outcome> {
    let (size, mut updates) = (block.variables.len(), 0);
    let most =
        goal.most_updates.min(UPDATES_PER_VARIABLE * size as u64).min(ROUND_CYCLES / size as u64);
    loop {
        let free = block.variables.iter().filter(|variable| variable.is_free()).count();
        let widest = free.min(rows.capacity()).min(MOST_FREE);
        let reach = pace.reach(widest, goal.hard);
        if pace.wait::<T>(reach, size) == 0 {
            pace.count_step(block.step_on_face(rows, reach, pace.steps)?, reach == widest);
        }
        let stint = pace.wait::<T>(pace.reach(widest, goal.hard), size).min(most - updates);
        let outcome = block.update_pairs(goal.target, stint, rows)?;
        updates += outcome.updates;
        pace.count_updates(&outcome);
        run.check()?;
        if outcome.solved || updates == most {
            return Ok(Outcome { updates, ..outcome });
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
