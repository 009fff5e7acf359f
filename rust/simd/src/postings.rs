//! The tile for very sparse vectors, such as documents: an inverted index of a panel of columns.
//!
//! Two such vectors share few features, so a row visits only the columns that have each of its
//! own. A feature that many columns have gets a full line instead, and is done in vectors.

use fearless_simd::prelude::*;

use crate::headroom::{Headroom, out_of_memory};
use crate::{
    Aligned, Entries, Offsets, Real, lanes, load, prefetch, prefetch_beyond, splat, vectorized,
};

/// Columns in a panel: enough to hide the cost of finding each of a row's features.
pub const INDEX_SPAN: usize = 512;
/// A line is faster than a list once this share of the columns have the feature.
const LINE_SHARE: f64 = 0.06;
/// Vectors of a line that are summed together, and their size at the widest. Lines are padded to it.
const TOGETHER: usize = 8;
const LINE_GRAIN: usize = 16 * TOGETHER;

/// Where a feature's entries are.
#[derive(Clone, Copy, Default)]
struct List {
    start: u32,
    /// [`FULL`] for a line.
    count: u32,
}

const FULL: u32 = u32::MAX;

/// Which of 32 neighbouring features the panel has, and how many it has before them. Small enough
/// to stay in cache, and read without a branch.
#[derive(Clone, Copy, Default)]
struct Word {
    present: u32,
    before: u32,
}

/// How many of the panel's features come before this one, and whether it has it.
#[inline(always)]
fn rank(words: &[Word], feature: u32) -> (usize, bool) {
    let (Word { present, before }, bit) = (words[feature as usize / 32], 1 << (feature % 32));
    ((before + (present & (bit - 1)).count_ones()) as usize, present & bit != 0)
}

pub struct Postings<T> {
    words: Vec<Word>,
    /// By rank, and one spare.
    lists: Vec<List>,
    /// The column and the value.
    entries: Vec<(u32, T)>,
    lines: Aligned<T>,
    width: usize,
}

impl<T: Real> Postings<T> {
    /// From a panel of `columns` whose features are below `features`.
    pub fn new<'a>(
        columns: impl ExactSizeIterator<Item = Entries<'a, T>> + Clone,
        features: usize,
    ) -> Self {
        let stored: usize = columns.clone().map(|column| column.0.len()).sum();
        let _headroom = Headroom::claim(features + 32 * stored);
        let all = || columns.clone().flat_map(|column| column.0);
        let (mut words, mut used) = (vec![Word::default(); features.div_ceil(32)], 0);
        all().for_each(|feature| words[*feature as usize / 32].present |= 1 << (feature % 32));
        let mut ranks = Vec::with_capacity(stored);
        vectorized!(|_| {
            for word in &mut words {
                word.before = used;
                used += word.present.count_ones();
            }
            for &feature in all() {
                ranks.push(rank(&words, feature).0 as u32);
            }
        });
        let mut lists = vec![List::default(); used as usize + 1];
        ranks.iter().for_each(|&rank| lists[rank as usize].count += 1);

        let width = columns.len().next_multiple_of(LINE_GRAIN);
        let (mut listed, mut lined) = (0, 0);
        for list in &mut lists {
            let (end, size, count) = match f64::from(list.count) > LINE_SHARE * width as f64 {
                true => (&mut lined, width, FULL),
                false => (&mut listed, list.count as usize, 0),
            };
            let start = std::mem::replace(end, *end + size).try_into();
            *list = List { start: start.unwrap_or_else(|_| out_of_memory()), count };
        }
        let (mut entries, mut lines) =
            (vec![(0, T::default()); listed + 1], Aligned::zeroed(lined));
        let (mut ranks, all_lines) = (ranks.into_iter(), &mut lines[..]);
        for (column, (_, values)) in columns.enumerate() {
            for (&value, rank) in values.iter().zip(&mut ranks) {
                let list = &mut lists[rank as usize];
                if list.count == FULL {
                    all_lines[list.start as usize + column] = value;
                } else {
                    entries[list.start as usize + list.count as usize] = (column as u32, value);
                    list.count += 1;
                }
            }
        }
        Self { words, lists, entries, lines, width }
    }

    /// As [`Panels::dots`](crate::Panels::dots). No value depends on the other rows.
    pub fn dots(&self, rows: &[Entries<T>], offsets: Offsets<T>, out: &mut [T], stride: usize) {
        let longest = rows.iter().map(|row| row.0.len()).max().unwrap_or(0);
        let mut met = vec![(0, T::default()); longest];
        let (mut lines, mut lists) = (met.clone(), vec![(List::default(), T::default()); longest]);
        vectorized!(|simd| for (r, (row, out)) in
            rows.iter().zip(out.chunks_mut(stride)).enumerate()
        {
            // Finding them all first lets the cache misses overlap.
            let (mut count, mut lined, mut listed) = (0, 0, 0);
            for (&feature, &value) in row.0.iter().zip(row.1) {
                let (rank, present) = rank(&self.words, feature);
                met[count] = (rank, value);
                prefetch(&self.lists[rank..][..1]);
                count += usize::from(present);
            }
            for &(rank, value) in &met[..count] {
                let list = self.lists[rank];
                prefetch_beyond(&self.entries[..1], list.start as usize * size_of::<(u32, T)>());
                (lines[lined], lists[listed]) = ((list.start as usize, value), (list, value));
                lined += usize::from(list.count == FULL);
                listed += usize::from(list.count != FULL);
            }
            let totals = &mut out[..self.width];
            self.write_lines(simd, &lines[..lined], totals);
            for &(List { start, count }, value) in &lists[..listed] {
                for &(column, other) in &self.entries[start as usize..][..count as usize] {
                    totals[column as usize] += value * other;
                }
            }
            if let Some((own, theirs)) = offsets {
                totals.iter_mut().zip(theirs).for_each(|(total, &x)| *total += x + own[r]);
            }
        });
    }

    /// The sum of the lines that start at these places, each times its factor.
    #[inline(always)]
    fn write_lines<S: Simd>(&self, simd: S, lines: &[(usize, T)], totals: &mut [T]) {
        let (n, values) = (lanes::<T, S>(simd), &self.lines[..]);
        for (piece, totals) in totals.chunks_exact_mut(TOGETHER * n).enumerate() {
            let mut sums = [splat(simd, T::default()); TOGETHER];
            for &(start, factor) in lines {
                let line = &values[start + piece * TOGETHER * n..][..TOGETHER * n];
                for i in 0..TOGETHER {
                    sums[i] = load(simd, &line[i * n..]).mul_add(splat(simd, factor), sums[i]);
                }
            }
            for i in 0..TOGETHER {
                sums[i].store_slice(&mut totals[i * n..][..n]);
            }
        }
    }
}
