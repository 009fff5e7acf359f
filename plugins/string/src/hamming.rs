//! Sums a weight over all pairs of windows of two strings, by their Hamming distance.
//!
//! Along a diagonal, a window pair's matches are the last pair's, plus the symbols that enter and
//! less those that leave. The cost therefore depends on neither the window nor the alphabet.
//! Each byte of a vector follows another pair of strings.

use oxsvm_plugin::checkpoint;
use oxsvm_simd::prelude::*;
use oxsvm_simd::vectorized;

use crate::pairwise::{interleave, longest};

/// Match counts must fit in a byte, with 255 left to mark what is absent.
pub const LONGEST_WINDOW: usize = 254;
/// Distances tallied in one pass: two lookups, each with a counter in either half of its bytes.
const DISTANCES: usize = 4;
/// The most that half a byte holds, and so the last entry of a lookup.
const NIBBLE: usize = 15;

pub struct Hamming {
    pub window: usize,
    /// By distance. Further ones weigh nothing.
    pub weights: Vec<f64>,
}

/// Binomial coefficients.
pub fn choose(n: usize, k: usize) -> f64 {
    if k > n { 0.0 } else { (0..k).fold(1.0, |ways, i| ways * (n - i) as f64 / (i + 1) as f64) }
}

/// A symbol of each string, as `B` vectors of bytes.
type Symbols<S, const B: usize> = [<S as Simd>::u8s; B];

/// With one byte, a symbol that does not fit becomes one that no column has.
#[inline(always)]
fn byte_of<const B: usize>(symbol: u32, byte: usize) -> u8 {
    if B == 1 { symbol.min(255) as u8 } else { symbol.to_le_bytes()[byte] }
}

/// Strings side by side.
struct Panel<S: Simd, const B: usize> {
    symbols: Vec<Symbols<S, B>>,
    /// 255 where a string has ended, else 0.
    past_end: Vec<S::u8s>,
    is_ragged: bool,
}

impl<S: Simd, const B: usize> Panel<S, B> {
    #[inline(always)]
    fn new(simd: S, strings: &[&[u32]]) -> Self {
        let (n, zero, len) = (S::u8s::LEN, S::u8s::splat(simd, 0), longest(strings));
        let is_ragged = strings.iter().any(|string| string.len() != len);
        let (mut symbols, mut past_end) = (vec![[zero; B]; len], Vec::new());
        for byte in 0..B {
            let lines = interleave(strings, n, 0, |symbol| byte_of::<B>(symbol, byte));
            for (symbol, line) in symbols.iter_mut().zip(lines.chunks(n)) {
                symbol[byte] = S::u8s::from_slice(simd, line);
            }
        }
        for line in interleave(strings, n, 255, |_| 0).chunks(n) {
            past_end.push(S::u8s::from_slice(simd, line));
        }
        Self { symbols, past_end, is_ragged }
    }

    /// One string in every lane.
    #[inline(always)]
    fn repeat(&mut self, simd: S, string: &[u32]) {
        let zero = S::u8s::splat(simd, 0);
        self.symbols.resize(string.len(), [zero; B]);
        self.past_end.resize(string.len(), zero);
        for (own, &symbol) in self.symbols.iter_mut().zip(string) {
            for byte in 0..B {
                own[byte] = S::u8s::splat(simd, byte_of::<B>(symbol, byte));
            }
        }
    }
}

/// Which pairs of strings to compare.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    /// Each of these with every column, row by row.
    Block(&'a [&'a [u32]]),
    /// Each of these with the column of its own number.
    Diagonal(&'a [&'a [u32]]),
}

impl Hamming {
    /// Adds the values to `out`.
    pub fn add(&self, rows: Rows, columns: &[&[u32]], out: &mut [f64]) {
        if columns.iter().all(|string| string.iter().all(|&symbol| symbol < 255)) {
            vectorized!(|simd| self.add_in_lanes::<_, 1>(simd, rows, columns, out));
        } else {
            vectorized!(|simd| self.add_in_lanes::<_, 4>(simd, rows, columns, out));
        }
    }

    /// Cycles for a block with so many symbols on each side.
    pub fn cost(&self, rows: f64, columns: f64) -> f64 {
        rows * columns * (0.03 + 0.06 * self.weights.len().div_ceil(DISTANCES) as f64)
    }

    #[inline(always)]
    fn add_in_lanes<S: Simd, const B: usize>(
        &self,
        simd: S,
        rows: Rows,
        columns: &[&[u32]],
        out: &mut [f64],
    ) {
        let (n, mut left) = (S::u8s::LEN, Panel::<S, B>::new(simd, &[]));
        for (first, strings) in (0..).step_by(n).zip(columns.chunks(n)) {
            let right = Panel::<S, B>::new(simd, strings);
            if right.symbols.len() < self.window {
                continue;
            }
            for (row, out) in out.chunks_mut(columns.len()).enumerate() {
                match rows {
                    Rows::Block(rows) => left.repeat(simd, rows[row]),
                    Rows::Diagonal(rows) => {
                        left = Panel::new(simd, &rows[first..][..strings.len()])
                    }
                }
                let tallies = match right.is_ragged || self.window > NIBBLE {
                    true => self.tally::<S, B, true>(simd, &left, &right),
                    false => self.tally::<S, B, false>(simd, &left, &right),
                };
                for (tallies, weight) in tallies.chunks(n).zip(&self.weights) {
                    let lanes = out[first..][..strings.len()].iter_mut().zip(tallies);
                    lanes.for_each(|(out, tally)| *out += weight * tally);
                }
            }
        }
    }

    /// For each distance and lane, how many window pairs there are. Without `CLAMPS`, the matches
    /// index the lookups as they are.
    #[inline(always)]
    fn tally<S: Simd, const B: usize, const CLAMPS: bool>(
        &self,
        simd: S,
        left: &Panel<S, B>,
        right: &Panel<S, B>,
    ) -> Vec<f64> {
        let (row, symbols, window) = (&left.symbols[..], &right.symbols[..], self.window);
        let (n, mut passes) = (S::u8s::LEN, Vec::new());
        for distance in (0..self.weights.len()).step_by(DISTANCES) {
            passes.push(Pass::<S, CLAMPS>::new(simd, window - distance));
        }
        let mut tallies = vec![0.0; passes.len() * DISTANCES * n];
        let mut recent = vec![0u32; tallies.len()];
        let mut diagonals = vec![S::u8s::splat(simd, 0); row.len() + symbols.len()];
        for i in 0..row.len() {
            let matches = &mut diagonals[row.len() - i..][..symbols.len()];
            let first_end = if i + 1 < window { symbols.len() } else { window - 1 };
            for (count, symbol) in matches[..first_end].iter_mut().zip(symbols) {
                *count -= equal::<S, B>(simd, symbol, &row[i]);
            }
            // A byte counts up to 255 pairs.
            for start in (first_end..symbols.len()).step_by(255) {
                let end = symbols.len().min(start + 255);
                let mut pairs = Pairs {
                    matches: &mut matches[start..end],
                    entering: (row[i], &symbols[start..end]),
                    leaving: (row[i + 1 - window], &symbols[start + 1 - window..]),
                    past_end: &right.past_end[start..end],
                };
                for (index, counts) in recent.chunks_exact_mut(DISTANCES * n).enumerate() {
                    let found = match index + 1 == passes.len() {
                        true => passes[index].count::<B, true>(simd, &mut pairs),
                        false => passes[index].count::<B, false>(simd, &mut pairs),
                    };
                    for (counts, found) in counts.chunks_exact_mut(n).zip(found) {
                        let found = found & !left.past_end[i];
                        (0..n).for_each(|lane| counts[lane] += u32::from(found.as_slice()[lane]));
                    }
                }
            }
            if i % 256 == 255 || i + 1 == row.len() {
                checkpoint();
                let both = tallies.iter_mut().zip(&mut recent);
                both.for_each(|(tally, count)| *tally += f64::from(std::mem::take(count)));
            }
        }
        tallies
    }
}

/// −1 in each lane where they are, so that subtracting it counts.
#[inline(always)]
fn equal<S: Simd, const B: usize>(simd: S, a: &Symbols<S, B>, b: &Symbols<S, B>) -> S::u8s {
    let zero = S::u8s::splat(simd, 0);
    let mut same = !zero;
    for byte in 0..B {
        same &= a[byte].simd_eq(b[byte]).select(!zero, zero);
    }
    same
}

/// One window of the row, against a run of the columns' windows.
struct Pairs<'a, S: Simd, const B: usize> {
    /// Among all but the last symbols.
    matches: &'a mut [S::u8s],
    /// The last symbols of the row's window and of the columns', and the first.
    entering: (Symbols<S, B>, &'a [Symbols<S, B>]),
    leaving: (Symbols<S, B>, &'a [Symbols<S, B>]),
    past_end: &'a [S::u8s],
}

/// Counts the pairs with `most` matches, one less, and so on.
struct Pass<S: Simd, const CLAMPS: bool> {
    most: S::u8s,
    lookups: [S::u8s; DISTANCES / 2],
}

impl<S: Simd, const CLAMPS: bool> Pass<S, CLAMPS> {
    #[inline(always)]
    fn new(simd: S, most: usize) -> Self {
        let mut entries = [[0; 64]; DISTANCES / 2];
        for distance in 0..DISTANCES.min(most + 1) {
            let index = if CLAMPS { distance } else { most - distance };
            for block in entries[distance / 2].chunks_mut(NIBBLE + 1) {
                block[index] = 1 << (4 * (distance % 2));
            }
        }
        let n = S::u8s::LEN;
        let lookups = [
            S::u8s::from_slice(simd, &entries[0][..n]),
            S::u8s::from_slice(simd, &entries[1][..n]),
        ];
        Self { most: S::u8s::splat(simd, most as u8), lookups }
    }

    /// If it `ADVANCES`, the matches are left ready for the row's next window.
    #[inline(always)]
    fn count<const B: usize, const ADVANCES: bool>(
        &self,
        simd: S,
        pairs: &mut Pairs<S, B>,
    ) -> [S::u8s; DISTANCES] {
        let (zero, nibble) = (S::u8s::splat(simd, 0), S::u8s::splat(simd, NIBBLE as u8));
        let (mut found, &Self { most, lookups: [near, far] }) = ([zero; DISTANCES], self);
        let (len, entering, leaving) = (pairs.matches.len(), pairs.entering.0, pairs.leaving.0);
        let (matches, past_end) = (&mut pairs.matches[..len], &pairs.past_end[..len]);
        let (last, first) = (&pairs.entering.1[..len], &pairs.leaving.1[..len]);
        let mut start = 0;
        while start < len {
            let mut halves = [zero; DISTANCES / 2];
            for j in start..len.min(start + NIBBLE) {
                let count = matches[j] - equal::<S, B>(simd, &last[j], &entering);
                let index = if CLAMPS { ((most - count) | past_end[j]).min(nibble) } else { count };
                halves[0] += near.swizzle_dyn_within_blocks(index);
                halves[1] += far.swizzle_dyn_within_blocks(index);
                if ADVANCES {
                    matches[j] = count + equal::<S, B>(simd, &first[j], &leaving);
                }
            }
            for k in 0..DISTANCES / 2 {
                found[2 * k] += halves[k] & nibble;
                found[2 * k + 1] += halves[k] >> 4;
            }
            start += NIBBLE;
        }
        found
    }
}
