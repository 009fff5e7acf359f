//! Decides, by cost, where a fit's kernel values come from and how `cache_size` is spent.
//!
//! Cheap values are recomputed. Dear ones go in one table that all class pairs, folds and values of
//! C share, if it fits, and otherwise in a cache of rows for each problem. No choice here depends on
//! the number of threads.

use oxsvm_plugin::{Layout, Matrix, Values};
use oxsvm_simd::{Aligned, Real, transpose};

use crate::error::aligned;
use crate::kernel::{Gram, Lookup, Vectors};
use crate::run::{Run, for_each};
use crate::{Error, Result};

/// Up to this many samples everything is in double precision, so that a kernel gives the same fit
/// whether it is built in, precomputed or a function.
pub const SMALL: usize = 256;
/// Up to this many, plain SMO over all samples beats blocks, for it computes fewer rows.
const MEDIUM: usize = 4080;
/// Single rows are computed fast from samples that fit in this many bytes of the nearer caches.
const NEAR_BYTES: f64 = 256e3;
/// A value that costs more cycles than this is cheaper to store and read back than to recompute.
const DEAR: f64 = 8.0;
/// The same, when each value is wanted by many solves.
const DEAR_FOR_MANY: f64 = 1.5;
const MANY_SOLVES: usize = 15;
/// A tolerance below this is nearer to single precision's error than refinement repays.
const FINEST_SINGLE: f64 = 1e-5;
/// Rarely do more than this share of a problem's variables move.
const ROWS_WANTED: f64 = 0.6;
/// Rows of the table that are computed together.
const STRIP: usize = 64;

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
}

/// Every kernel value among some samples.
enum Table {
    Single(Aligned<f32>),
    Double(Aligned<f64>),
}

/// What must outlive a [`Source`].
#[derive(Default)]
pub struct Storage {
    table: Option<Table>,
    places: Vec<u32>,
}

pub struct Source<'a> {
    gram: &'a Gram<'a>,
    table: Option<(Gram<'a>, bool)>,
    /// Whether to try single precision first.
    pub single: bool,
    fetches: bool,
    /// The rounding error of each sample's values, and of a typical one's, in machine epsilons.
    roughness: Vec<f64>,
    pub typical_roughness: f64,
    /// What one problem may spend on its block, and on cached rows.
    pub block_bytes: usize,
    pub row_bytes: usize,
    /// How many problems may be solved at once.
    pub at_once: usize,
}

impl<'a> Source<'a> {
    pub fn new(
        gram: &'a Gram<'a>,
        demand: &Demand,
        storage: &'a mut Storage,
        run: &Run,
    ) -> Result<Self> {
        let count = demand.samples.len();
        let (roughness, representable) = prepare(gram)?;
        let probe: Vec<u32> = demand.samples.iter().copied().step_by(count.div_ceil(15)).collect();
        let typical_roughness = typical_roughness(gram, &roughness, &probe, run)?;
        let single = representable
            && count > SMALL
            && demand.tol >= FINEST_SINGLE
            && (1e-12..1e12).contains(&typical_roughness);
        let square = |side: usize| (side as f64).powi(2) * if single { 4.0 } else { 8.0 };

        let largest = demand.largest_problem;
        let cost = if gram.linear().is_some() && largest > 4 * SMALL { 0.0 } else { gram.cost() };
        let medium = (SMALL + 1..=MEDIUM).contains(&largest);
        let many = demand.solves_per_sample >= MANY_SOLVES;
        let tabulate = match demand.solves_per_sample {
            _ if matches!(gram, Gram::Lookup(_)) => false,
            _ if many => cost > DEAR_FOR_MANY,
            // Dense rows are cheap to compute as the support vectors need them.
            _ if gram.is_dense() => false,
            1 if matches!(gram, Gram::Vectors(_)) => medium && cost > DEAR,
            _ => cost > DEAR,
        };
        let mut budget = demand.cache_bytes;
        let entries = (count as f64).powi(2);
        // A path of solves would otherwise check single-precision values again and again.
        let double = !single || (demand.path > 1 && 8.0 * entries <= 0.9 * budget && cost > DEAR);
        let table_bytes = entries * if double { 8.0 } else { 4.0 };
        if tabulate && table_bytes <= 0.95 * budget {
            storage.table = match double {
                true => fill_table(gram, demand.samples, run)?.map(Table::Double),
                false => fill_table(gram, demand.samples, run)?.map(Table::Single),
            };
        }
        let tabulated = storage.table.is_some() || matches!(gram, Gram::Lookup(_));
        budget -= if storage.table.is_some() { table_bytes } else { 0.0 };
        // Several problems share the budget, so each gets what it will probably use.
        let wanted_rows = square(largest)
            * if demand.problems > 1 && 8.0 * square(largest) > budget { ROWS_WANTED } else { 1.0 };
        let narrow = gram.is_dense() && cost > 0.0 && 64.0 * cost * (largest as f64) < NEAR_BYTES;
        let fetches = medium && (tabulated || narrow);
        let cached = !tabulated && !fetches && cost > DEAR && largest > SMALL;
        let block_share = if cached { 0.05 } else { 0.25 };
        let block_side = if fetches && demand.problems == 1 {
            2 * largest
        } else if fetches && demand.path > 1 {
            largest + 32
        } else {
            (2 * largest).min(2048)
        };
        let block_bytes = (block_share * budget).min(square(block_side));
        let row_bytes = if cached { wanted_rows.min(budget - block_bytes) } else { 0.0 };
        Ok(Self {
            gram,
            table: storage.view(demand.samples),
            single,
            fetches,
            roughness,
            typical_roughness,
            block_bytes: block_bytes as usize,
            row_bytes: row_bytes as usize,
            at_once: (budget / (block_bytes + row_bytes)) as usize,
        })
    }

    /// The samples, if the kernel is their dot product.
    pub fn linear(&self) -> Option<&'a Vectors<'a>> {
        self.gram.linear()
    }

    /// The cheapest way to values that are good to `T`'s precision.
    pub fn gram<T: Real>(&self) -> &Gram<'a> {
        match &self.table {
            Some((table, single)) if T::SINGLE || !single => table,
            _ => self.gram,
        }
    }

    /// Whether a problem of this size is best solved in one block that gets its rows one by one.
    pub fn fetches_rows<T: Real>(&self, samples: usize) -> bool {
        let at_hand = self.gram.is_dense() || matches!(self.gram::<T>(), Gram::Lookup(_));
        self.fetches && samples > SMALL && at_hand
    }

    pub fn roughness(&self, sample: u32) -> f64 {
        self.roughness.get(sample as usize).copied().unwrap_or(self.typical_roughness)
    }
}

impl Storage {
    /// The table as a kernel, and whether it is in single precision.
    fn view(&mut self, samples: &[u32]) -> Option<(Gram<'_>, bool)> {
        let values = match self.table.as_ref()? {
            Table::Single(values) => Values::Single((**values).into()),
            Table::Double(values) => Values::Double((**values).into()),
        };
        self.places = vec![0; samples.iter().max().map_or(0, |&last| last as usize + 1)];
        (0..).zip(samples).for_each(|(place, &sample)| self.places[sample as usize] = place);
        let matrix = Matrix {
            rows: samples.len(),
            columns: samples.len(),
            values,
            layout: Layout::RowMajor,
        };
        let lookup = Lookup { matrix, places: Some(&self.places) };
        Some((Gram::Lookup(lookup), matches!(values, Values::Single(_))))
    }
}

/// Each sample's roughness, if it is known, and whether single precision can represent the kernel.
fn prepare(gram: &Gram) -> Result<(Vec<f64>, bool)> {
    match gram {
        Gram::Vectors(vectors) => vectors.prepare(),
        Gram::Combined(_, parts) => Ok((vec![], prepare(&parts[0])?.1 & prepare(&parts[1])?.1)),
        _ => Ok((vec![], true)),
    }
}

/// The median over the `probe`: of known roughness, or else of the largest value in each row.
fn typical_roughness(gram: &Gram, roughness: &[f64], probe: &[u32], run: &Run) -> Result<f64> {
    let mut values: Vec<f64> = if roughness.is_empty() {
        let mut block = vec![0.0; probe.len() * probe.len()];
        gram.fill(probe, &gram.columns(probe)?, &mut block, run)?;
        block
            .chunks(probe.len())
            .map(|row| row.iter().fold(0.0, |a: f64, b: &f64| a.max(b.abs())))
            .collect()
    } else {
        probe.iter().map(|&sample| roughness[sample as usize]).collect()
    };
    values.retain(|&value| value != 0.0);
    values.sort_by(f64::total_cmp);
    let median = values.get(values.len() / 2).copied().unwrap_or(1.0);
    if median.is_finite() { Ok(median) } else { Err(Error::Overflow) }
}

/// Computes one triangle and mirrors it. `None` if the time ran out first.
fn fill_table<T: Real>(gram: &Gram, samples: &[u32], run: &Run) -> Result<Option<Aligned<T>>> {
    let side = samples.len();
    let mut table = aligned::<T>(side, side, "the kernel cache")?;
    let strip = if let Gram::Function(_) = gram { 4 * STRIP } else { STRIP };
    let cycles = (side * side) as f64 * gram.cost();
    for_each(cycles, table.chunks_mut(strip * side).enumerate(), |(index, lines)| {
        let first = index * strip;
        let columns = gram.columns::<T>(&samples[first..side.min(first + strip)])?;
        for start in (first..side).step_by(4096).take_while(|_| !run.out_of_time()) {
            gram.sweep(&samples[start..side.min(start + 4096)], &columns, &mut |tile| {
                tile.transpose_to(lines, |column| column * side + start);
                run.check()
            })?;
        }
        Ok(())
    })?;
    if run.out_of_time() {
        return Ok(None);
    }
    mirror(&mut table, side, 0)?;
    Ok(Some(table))
}

/// Copies the upper triangle to the lower, in the square whose rows `lines` start at row `first`.
fn mirror<T: Real>(lines: &mut [T], side: usize, first: usize) -> Result<()> {
    let half = lines.len() / side / 2;
    if half == 0 {
        return Ok(());
    }
    let (top, bottom) = lines.split_at_mut(half * side);
    let cycles = (half * half) as f64;
    for_each(cycles, bottom.chunks_mut(STRIP * side).enumerate(), |(index, lines)| {
        let (count, column) = (lines.len() / side, first + half + index * STRIP);
        transpose((half, count), |i| &top[i * side + column..], lines, |j| j * side + first);
        Ok(())
    })?;
    for_each(cycles, [(top, first), (bottom, first + half)].into_iter(), |(lines, first)| {
        mirror(lines, side, first)
    })
}
