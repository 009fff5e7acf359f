//! Finds the pairs of DNA windows within a small Hamming distance, without trying the others.
//!
//! If two windows differ in at most d positions, one of their halves differs in at most d / 2. So
//! windows are sorted by each half in turn, and each meets only those whose half is near its own:
//! multi-index hashing (Norouzi, Punjani and Fleet, 2012).

use oxsvm_plugin::checkpoint;
use oxsvm_simd::headroom::{Headroom, zeros};
use oxsvm_simd::prelude::*;
use oxsvm_simd::vectorized;

use crate::hamming::choose;
use crate::pairwise::longest;

/// Each of a half's two bit planes must fit in a byte.
const LONGEST_WINDOW: usize = 16;
/// Cycles to sort a window, to fetch a bucket, to test a candidate and to count a near pair.
const WINDOW_CYCLES: f64 = 25.0;
const BUCKET_CYCLES: f64 = 20.0;
const CANDIDATE_CYCLES: f64 = 0.4;
const PAIR_CYCLES: f64 = 8.0;
/// Candidates that are tested together.
const BATCH: usize = 64;

pub struct Seeds {
    window: usize,
    /// The largest distance that counts.
    most: usize,
    halves: [Half; 2],
}

/// The positions that windows are sorted by.
struct Half {
    first: usize,
    len: usize,
    /// What a near key differs by, and in how many positions.
    changes: Vec<(u32, u8)>,
    /// The other half must differ in so many, or its own search has counted the pair.
    least_elsewhere: u8,
}

/// Windows by their key. Each is its other half's two planes, a byte each, and its string's number
/// times a step.
struct Buckets {
    starts: Vec<u32>,
    entries: Vec<u32>,
}

impl Buckets {
    fn get(&self, key: usize) -> &[u32] {
        &self.entries[self.starts[key] as usize..self.starts[key + 1] as usize]
    }
}

impl Seeds {
    pub fn new(window: usize, most: usize) -> Option<Self> {
        let half = |first, len: usize, radius: usize, least_elsewhere| {
            let distance =
                |change: u32| ((change | change >> len) % (1u32 << len)).count_ones() as u8;
            let changes = (0..1 << (2 * len)).map(|change| (change, distance(change)));
            let mut changes = Vec::from_iter(changes.filter(|own| usize::from(own.1) <= radius));
            changes.sort_by_key(|change| change.1);
            Half { first, len, changes, least_elsewhere }
        };
        let (len, radius) = (window.div_ceil(2), most / 2);
        ((2..=LONGEST_WINDOW).contains(&window) && most > 0).then(|| {
            let second = half(len, window - len, most - radius - 1, radius as u8 + 1);
            Self { window, most, halves: [half(0, len, radius, 0), second] }
        })
    }

    /// Cycles for a block between so many random windows on each side.
    pub fn cost(&self, rows: f64, columns: f64) -> f64 {
        let near = (0..=self.most).map(|d| choose(self.window, d) * 3f64.powi(d as i32));
        let near = near.sum::<f64>() / 4f64.powi(self.window as i32);
        let searching = |half: &Half| {
            let keys = 4f64.powi(half.len as i32);
            let candidates = CANDIDATE_CYCLES * rows * columns / keys;
            4.0 * keys
                + half.changes.len() as f64 * (BUCKET_CYCLES * keys.min(columns) + candidates)
        };
        let rest = WINDOW_CYCLES * (rows + columns) + PAIR_CYCLES * near * rows * columns;
        self.halves.iter().map(searching).sum::<f64>() + rest
    }

    /// How many window pairs there are, by column, row and distance, unless that would take more than
    /// `cycles`. The strings have only A, C, G and T.
    pub fn tally(&self, rows: &[&[u32]], columns: &[&[u32]], cycles: f64) -> Option<Vec<u32>> {
        let [left, right] = [rows, columns].map(|side| side.iter().map(|s| s.len()).sum::<usize>());
        let width = rows.len() * (self.most + 1);
        let fits = width.max(columns.len()) <= 1 << 16
            && (longest(rows) * longest(columns)).max(left + right) <= u32::MAX as usize;
        if !fits || self.cost(left as f64, right as f64) > cycles {
            return None;
        }
        let _headroom = Headroom::claim(32 * (left + right));
        let mut tallies = zeros(columns.len() * width);
        for half in &self.halves {
            let (indexed, probes) =
                (self.sort(rows, self.most + 1, half), self.sort(columns, 1, half));
            // Repeats make far more pairs near than chance does.
            let same = |key| indexed.get(key).len() as f64 * probes.get(key).len() as f64;
            if PAIR_CYCLES * (0..1 << (2 * half.len)).map(same).sum::<f64>() > cycles {
                return None;
            }
            vectorized!(|simd| self.search(simd, half, (&indexed, width), &probes, &mut tallies));
        }
        Some(tallies)
    }

    fn sort(&self, strings: &[&[u32]], step: usize, half: &Half) -> Buckets {
        let Half { first, len, .. } = *half;
        let (rest, rest_len) = (if first == 0 { len } else { 0 }, self.window - len);
        let bits = |plane: u32, first: usize, len: usize| plane >> first & ((1 << len) - 1);
        let (mut starts, mut windows) = (vec![0; (1 << (2 * len)) + 2], Vec::new());
        windows.reserve(strings.iter().map(|string| string.len()).sum());
        for (number, string) in (0..).step_by(step).zip(strings) {
            let (mut low, mut high) = (0u32, 0u32);
            for (i, symbol) in string.iter().enumerate() {
                // These two bits tell the four letters apart.
                (low, high) = (low << 1 | symbol >> 1 & 1, high << 1 | symbol >> 2 & 1);
                let key = bits(low, first, len) | bits(high, first, len) << len;
                let other = bits(low, rest, rest_len) | bits(high, rest, rest_len) << 8;
                if i + 1 >= self.window {
                    windows.push((key, other | number << 16));
                }
            }
        }
        windows.iter().for_each(|window| starts[window.0 as usize + 2] += 1);
        (2..starts.len()).for_each(|key| starts[key] += starts[key - 1]);
        let mut entries = vec![0; windows.len()];
        for (key, entry) in windows {
            entries[starts[key as usize + 1] as usize] = entry;
            starts[key as usize + 1] += 1;
        }
        Buckets { starts, entries }
    }

    #[inline(always)]
    fn search<S: Simd>(
        &self,
        simd: S,
        half: &Half,
        (indexed, width): (&Buckets, usize),
        probes: &Buckets,
        tallies: &mut [u32],
    ) {
        let (n, distances) = (S::u8s::LEN, self.most + 1);
        // The windows near a key: their entries, the two planes, and their keys' distance.
        let (mut entries, mut low, mut high, mut spent) = (vec![], vec![], vec![], vec![]);
        for key in (0..1 << (2 * half.len)).filter(|&key| !probes.get(key).is_empty()) {
            entries.clear();
            spent.clear();
            for group in half.changes.chunk_by(|a, b| a.1 == b.1) {
                for change in group {
                    entries.extend_from_slice(indexed.get(key ^ change.0 as usize));
                }
                spent.resize(entries.len(), group[0].1);
            }
            entries.resize(entries.len().next_multiple_of(BATCH), 0);
            spent.resize(entries.len(), distances as u8);
            low.resize(entries.len(), 0);
            high.resize(entries.len(), 0);
            for ((low, high), entry) in low.iter_mut().zip(&mut high).zip(&entries) {
                (*low, *high) = (*entry as u8, (entry >> 8) as u8);
            }
            for &probe in probes.get(key) {
                let tallies = &mut tallies[(probe >> 16) as usize * width..];
                let planes = low.as_chunks::<BATCH>().0.iter().zip(high.as_chunks::<BATCH>().0);
                let rest = spent.as_chunks::<BATCH>().0.iter().zip(entries.as_chunks::<BATCH>().0);
                for ((low, high), (spent, entries)) in planes.zip(rest) {
                    let (mut totals, mut near) = ([0; BATCH], 0u64);
                    for at in (0..BATCH / n).map(|piece| piece * n) {
                        let low = S::u8s::from_slice(simd, &low[at..at + n]) ^ probe as u8;
                        let high = S::u8s::from_slice(simd, &high[at..at + n]) ^ (probe >> 8) as u8;
                        let elsewhere = (low | high).count_ones();
                        let total = elsewhere + S::u8s::from_slice(simd, &spent[at..at + n]);
                        total.store_slice(&mut totals[at..at + n]);
                        let is_near = total.simd_le(self.most as u8);
                        near |=
                            (is_near & elsewhere.simd_ge(half.least_elsewhere)).to_bitmask() << at;
                    }
                    while near != 0 {
                        let lane = near.trailing_zeros() as usize % BATCH;
                        tallies[(entries[lane] >> 16) as usize + totals[lane] as usize] += 1;
                        near &= near - 1;
                    }
                }
            }
            if key % 64 == 0 {
                checkpoint();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tallies_are_those_of_all_pairs_of_windows() {
        // Mostly one letter, so that every distance is common.
        let letter = |i: u32| b"AAAAAACGT"[(i.wrapping_mul(i * 2_654_435 + 7) >> 9) as usize % 9];
        let string = |n: u32| Vec::from_iter((0..n * 9).map(|i| u32::from(letter(100 * n + i))));
        let strings = Vec::from_iter((0..9).map(string));
        let strings = Vec::from_iter(strings.iter().map(Vec::as_slice));
        let (rows, columns) = (&strings[..6], &strings[4..]);
        for (window, most) in [(2, 1), (5, 2), (10, 4), (11, 3), (16, 1), (16, 3)] {
            let pairs = rows.len() * columns.len();
            let mut expected = vec![0; pairs * (most + 1)];
            for pair in 0..pairs {
                for a in rows[pair % rows.len()].windows(window) {
                    for b in columns[pair / rows.len()].windows(window) {
                        let distance = a.iter().zip(b).filter(|(x, y)| x != y).count();
                        if distance <= most {
                            expected[pair * (most + 1) + distance] += 1;
                        }
                    }
                }
            }
            let found = Seeds::new(window, most).unwrap().tally(rows, columns, f64::INFINITY);
            assert_eq!(found, Some(expected), "{window} {most}");
        }
    }
}
