//! Decides, by cost, where a fit's kernel values come from and how `cache_size` is spent.
//!
//! Cheap values are recomputed. Dear ones go in one table that all class pairs, folds and values of
//! C share, if it fits, and otherwise in a cache of rows for each problem. No choice here depends
//! on the number of threads.

use oxsvm_simd::Real;

use crate::kernel::{Gram, Vectors};
use crate::run::Run;
use crate::table::Table;
use crate::{Error, Result};

/// Up to this many samples everything is in double precision, so that a kernel gives the same fit
/// whether it is built in, precomputed or a function.
pub const SMALL: usize = 256;
/// Up to this many, plain SMO over all samples beats blocks, for it computes fewer rows.
pub const MEDIUM: usize = 4064;
/// Beyond this side a block leaves the processor's cache, and pair updates slow down.
pub const LARGEST_BLOCK: usize = 2048;
/// Single rows are computed fast from samples that fit in this many bytes of the nearer caches.
const NEAR_BYTES: f64 = 256e3;
/// A value that costs more cycles than this is cheaper to store and read back than to recompute.
const DEAR: f64 = 8.0;
/// The same, when each value is wanted by many solves.
const DEAR_FOR_MANY: f64 = 1.5;
const FEW_SOLVES: usize = 4;
const MANY_SOLVES: usize = 15;
/// A tolerance below this is nearer to single precision's error than refinement repays.
const FINEST_SINGLE: f64 = 1e-5;
/// Rarely do more than this share of a problem's variables move.
const ROWS_WANTED: f64 = 0.6;
/// The share of support vectors typically falls as this power of the samples, and each costs this
/// many rows, counting those of variables that move and come back.
const SUPPORT_DECAY: f64 = 0.25;
const ROWS_PER_SUPPORT: f64 = 1.4;

/// Columns that show the size of a kernel's values, which its diagonal bounds only if it is
/// positive semi-definite.
const SIZE_PROBES: usize = 4;
/// The share of `cache_size` that may go to a second copy of the data.
const DOUBLE_SHARE: f64 = 0.05;
/// The roughness from which a sample's RBF values lose a digit.
const FAR: f64 = 10.0;

/// The size of the job.
pub struct Demand<'a> {
    /// The samples in use, those that are used together next to each other.
    pub samples: &'a [u32],
    pub problems: usize,
    /// How many formulations each problem is solved for.
    pub path: usize,
    pub largest_problem: usize,
    /// How many solves each sample takes part in.
    pub solves_per_sample: usize,
    pub cache_bytes: f64,
    pub tol: f64,
    /// The kernel values in all the problems.
    pub values: f64,
    /// The share of support vectors in a typical problem, cut down to [`SMALL`] samples.
    pub pilot: &'a (dyn Fn(&Source) -> Result<f64> + Sync),
}

pub struct Source<'a> {
    gram: &'a Gram<'a>,
    table: Option<(Gram<'a>, &'a Table)>,
    /// Whether to try single precision first.
    pub single: bool,
    fetches: bool,
    /// The rounding error of each sample's values, and of a typical one's, in machine epsilons.
    roughness: Vec<f64>,
    pub typical_roughness: f64,
    pub largest_roughness: f64,
    /// What one problem may spend on its block, and on cached rows.
    pub block_bytes: usize,
    pub row_bytes: usize,
    /// How many problems may be solved at once.
    pub at_once: usize,
}

impl Demand<'_> {
    fn is_medium(&self) -> bool {
        (SMALL + 1..=MEDIUM).contains(&self.largest_problem)
    }

    /// The bytes of a table that pays and fits, and whether it is in single precision.
    fn table(&self, source: &Source, cost: f64) -> Result<Option<(f64, bool)>> {
        let (gram, entries) = (source.gram, (self.samples.len() as f64).powi(2));
        // A path of solves would check dear single-precision values again and again.
        let single = source.single
            && !(self.path > 1 && cost > DEAR && 8.0 * entries <= 0.9 * self.cache_bytes);
        let bytes = entries * if single { 4.0 } else { 8.0 };
        let pays = match gram {
            Gram::Lookup(_) => false,
            _ if bytes > 0.95 * self.cache_bytes => false,
            _ if self.solves_per_sample >= MANY_SOLVES => cost > DEAR_FOR_MANY,
            _ if cost <= DEAR => false,
            // Sparse rows are slow to compute a few at a time.
            Gram::Vectors(_)
                if gram.is_dense() || !(self.is_medium() || self.solves_per_sample > 1) =>
            {
                self.values_wanted(source)? > 0.5 * entries
            }
            _ => true,
        };
        Ok(pays.then_some((bytes, single)))
    }

    /// How many kernel values would be computed without a table, which takes half of its own.
    fn values_wanted(&self, source: &Source) -> Result<f64> {
        if self.largest_problem <= SMALL {
            return Ok(self.values);
        }
        let growth = self.largest_problem as f64 / SMALL as f64;
        let share = (self.pilot)(source)?;
        Ok(ROWS_PER_SUPPORT * share * growth.powf(-SUPPORT_DECAY) * self.values)
    }

    /// One problem's bytes for its block and for cached rows, out of `budget`.
    fn shares(&self, budget: f64, (fetches, cached): (bool, bool), single: bool) -> (f64, f64) {
        let square = |side: usize| (side as f64).powi(2) * if single { 4.0 } else { 8.0 };
        let largest = self.largest_problem;
        let side = match () {
            () if fetches && self.problems == 1 => 2 * largest,
            () if fetches && self.path > 1 => largest + 32,
            () => (2 * largest).min(LARGEST_BLOCK),
        };
        let block = square(side).min(budget * if cached { 0.05 } else { 0.25 });
        // Several problems share the budget, so each gets what it will probably use.
        let crowded = self.problems > 1 && 8.0 * square(largest) > budget;
        let rows = square(largest) * if crowded { ROWS_WANTED } else { 1.0 };
        (block, if cached { rows.min(budget - block) } else { 0.0 })
    }
}

impl<'a> Source<'a> {
    /// `storage` receives the table, if there is to be one, and gives up any that it holds.
    pub fn new(
        gram: &'a Gram<'a>,
        demand: &Demand,
        storage: &'a mut Option<Table>,
        run: &Run,
    ) -> Result<Self> {
        let old = storage.take();
        let (count, largest) = (demand.samples.len(), demand.largest_problem);
        let (roughness, single) =
            prepare(gram, demand.samples, count > SMALL && demand.tol >= FINEST_SINGLE, run)?;
        let of = |&sample: &u32| roughness[sample as usize];
        let typical_roughness = median(demand.samples.iter().step_by(count.div_ceil(15)).map(of))?;
        let largest_roughness = demand.samples.iter().map(of).fold(typical_roughness, f64::max);
        let single = single && (1e-12..1e12).contains(&typical_roughness);
        // The linear kernel's products go by way of the weights, and need no values at all.
        let by_weights = gram.linear().is_some() && largest > 4 * SMALL;
        // But many solves each go over their sparse rows many times, and over all the columns.
        let shared = !gram.is_dense() && demand.solves_per_sample > FEW_SOLVES;
        let cost = if by_weights && !shared { 0.0 } else { gram.cost() };

        let mut budget = demand.cache_bytes;
        let mut source = Self {
            gram,
            table: None,
            single,
            fetches: false,
            roughness,
            typical_roughness,
            largest_roughness,
            block_bytes: 0,
            row_bytes: 0,
            at_once: 1,
        };
        if let (Gram::Vectors(vectors), true) =
            (gram, single && demand.solves_per_sample > FEW_SOLVES)
        {
            // Each solve's audit reads its support vectors in double precision.
            budget -= vectors.keep_double(DOUBLE_SHARE * budget)?;
        }
        if let Some((bytes, single)) = demand.table(&source, cost)? {
            *storage = Table::new(gram, demand.samples, single, old, run)?;
            if let Some(table) =
                storage.as_mut().filter(|_| single && demand.path > 1 && gram.is_rbf())
            {
                // Only two far samples that are near each other lose many digits. Mending those
                // values once is cheaper than working around them for every C.
                let is_far = |&sample: &u32| source.roughness[sample as usize] > FAR;
                table.refine(gram, demand.samples.iter().copied().filter(is_far).collect(), run)?;
                source.roughness.iter_mut().for_each(|roughness| *roughness = roughness.min(FAR));
            }
            source.table = storage.as_ref().map(|table| (table.gram(), table));
            budget -= bytes;
        }
        let tabulated = source.table.is_some() || matches!(gram, Gram::Lookup(_));
        let narrow = gram.is_dense() && cost > 0.0 && 64.0 * cost * (largest as f64) < NEAR_BYTES;
        let fetches = demand.is_medium() && (tabulated || narrow);
        let cached =
            !tabulated && !fetches && cost > DEAR && largest > SMALL && gram.linear().is_none();
        let (block_bytes, row_bytes) = demand.shares(budget, (fetches, cached), single);
        Ok(Self {
            fetches,
            block_bytes: block_bytes as usize,
            row_bytes: row_bytes as usize,
            at_once: (budget / (block_bytes + row_bytes)) as usize,
            ..source
        })
    }

    /// The samples, if the kernel is their dot product.
    pub fn linear(&self) -> Option<&'a Vectors<'a>> {
        self.gram.linear()
    }

    /// The cheapest way to values that are good to `T`'s precision.
    pub fn gram<T: Real>(&self) -> &Gram<'a> {
        match &self.table {
            Some((gram, table)) if T::SINGLE || table.values::<T>().is_some() => gram,
            _ => self.gram,
        }
    }

    pub fn table(&self) -> Option<&'a Table> {
        self.table.as_ref().map(|table| table.1)
    }

    /// Whether a problem of this size is best solved in one block that gets its rows one by one.
    pub fn fetches_rows<T: Real>(&self, samples: usize) -> bool {
        let at_hand = self.gram.is_dense() || matches!(self.gram::<T>(), Gram::Lookup(_));
        self.fetches && samples > SMALL && at_hand
    }

    pub fn roughness(&self, sample: u32) -> f64 {
        self.roughness[sample as usize].max(self.typical_roughness)
    }
}

/// The roughness by sample, and whether `single` precision is wanted and will do.
fn prepare(gram: &Gram, samples: &[u32], single: bool, run: &Run) -> Result<(Vec<f64>, bool)> {
    match gram {
        Gram::Vectors(vectors) => vectors.prepare(single),
        Gram::Combined(operator, parts) => {
            let (first, single) = prepare(&parts[0], samples, single, run)?;
            let (second, single) = prepare(&parts[1], samples, single, run)?;
            Ok((operator.join(first, &second), single))
        }
        _ => {
            let step = samples.len().div_ceil(SIZE_PROBES);
            let probes = Vec::from_iter(samples.iter().copied().step_by(step));
            let mut block = vec![0.0f64; probes.len() * samples.len()];
            gram.fill(&probes, &gram.columns(samples)?, &mut block, run)?;
            let mut sizes = vec![0.0; samples.iter().max().map_or(0, |&last| last as usize + 1)];
            for line in block.chunks(samples.len()).chain([&gram.diagonal(samples)?[..]]) {
                for (&sample, value) in samples.iter().zip(line) {
                    sizes[sample as usize] = value.abs().max(sizes[sample as usize]);
                }
            }
            Ok((sizes, single))
        }
    }
}

/// Of the nonzero `values`.
fn median(values: impl Iterator<Item = f64>) -> Result<f64> {
    let mut values = Vec::from_iter(values.filter(|&value| value != 0.0));
    values.sort_by(f64::total_cmp);
    let median = values.get(values.len() / 2).copied().unwrap_or(1.0);
    if median.is_finite() { Ok(median) } else { Err(Error::Overflow) }
}
