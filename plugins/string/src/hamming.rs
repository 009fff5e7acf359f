//! Sums a weight over all pairs of windows of two strings, by their Hamming distance.
//!
//! Along a diagonal, a window pair's matches are the last pair's, plus the symbols that enter and
//! less those that leave. The cost therefore depends on neither the window nor the alphabet.

use oxsvm_plugin::checkpoint;
use oxsvm_simd::fearless_simd::SimdIntElement;
use oxsvm_simd::prelude::*;
use oxsvm_simd::vectorized;

use crate::pairwise::interleave;

/// Match counts and tallies must fit in a byte, with 255 left to mark what is absent.
pub const LONGEST_WINDOW: usize = 254;
/// Distances tallied in one pass.
const DISTANCES: usize = 4;

pub struct Hamming {
    pub window: usize,
    /// By distance. Further ones weigh nothing.
    pub weights: Vec<f64>,
}

/// Bytes hold most alphabets, and give four times the lanes.
trait Lane: SimdIntElement + From<u8> + Into<u32> {
    /// Symbols that do not fit become one that no column has.
    fn of(symbol: u32) -> Self;
}

impl Lane for u8 {
    fn of(symbol: u32) -> Self {
        symbol.min(255) as u8
    }
}

impl Lane for u32 {
    fn of(symbol: u32) -> Self {
        symbol
    }
}

type Lanes<L, S> = <L as SimdIntElement>::Native<S>;

/// Strings side by side.
struct Panel<L: Lane, S: Simd> {
    symbols: Vec<Lanes<L, S>>,
    /// 255 where a string has ended, else 0.
    past_end: Vec<Lanes<L, S>>,
    is_ragged: bool,
}

impl<L: Lane, S: Simd> Panel<L, S> {
    #[inline(always)]
    fn new(simd: S, strings: &[&[u32]]) -> Self {
        let is_ragged = strings.iter().any(|string| string.len() != strings[0].len());
        let (n, mut panel) =
            (Lanes::<L, S>::LEN, Self { symbols: vec![], past_end: vec![], is_ragged });
        let ends = interleave(strings, n, L::from(255), |_| L::from(0));
        for (line, end) in interleave(strings, n, L::from(0), L::of).chunks(n).zip(ends.chunks(n)) {
            panel.symbols.push(Lanes::<L, S>::from_slice(simd, line));
            panel.past_end.push(Lanes::<L, S>::from_slice(simd, end));
        }
        panel
    }

    /// One string in every lane.
    #[inline(always)]
    fn repeat(&mut self, simd: S, string: &[u32]) {
        self.symbols.clear();
        for &symbol in string {
            self.symbols.push(Lanes::<L, S>::splat(simd, L::of(symbol)));
        }
        self.past_end.resize(string.len(), Lanes::<L, S>::splat(simd, L::from(0)));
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
            vectorized!(|simd| self.add_in_lanes::<u8, _>(simd, rows, columns, out));
        } else {
            vectorized!(|simd| self.add_in_lanes::<u32, _>(simd, rows, columns, out));
        }
    }

    pub fn cost(&self, length: f64) -> f64 {
        length * length * (0.05 + 0.07 * self.weights.len().div_ceil(DISTANCES) as f64)
    }

    #[inline(always)]
    fn add_in_lanes<L: Lane, S: Simd>(
        &self,
        simd: S,
        rows: Rows,
        columns: &[&[u32]],
        out: &mut [f64],
    ) {
        let (n, mut left) = (Lanes::<L, S>::LEN, Panel::<L, S>::new(simd, &[]));
        for (first, strings) in (0..).step_by(n).zip(columns.chunks(n)) {
            let right = Panel::<L, S>::new(simd, strings);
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
                let tallies = self.tally(simd, &left, &right);
                for (tallies, weight) in tallies.chunks(n).zip(&self.weights) {
                    let lanes = out[first..][..strings.len()].iter_mut().zip(tallies);
                    lanes.for_each(|(out, tally)| *out += weight * tally);
                }
            }
        }
    }

    /// For each distance and lane, how many window pairs there are.
    #[inline(always)]
    fn tally<L: Lane, S: Simd>(
        &self,
        simd: S,
        left: &Panel<L, S>,
        Panel { symbols, past_end, is_ragged }: &Panel<L, S>,
    ) -> Vec<f64> {
        let row = &left.symbols[..];
        let (n, window, zero) =
            (Lanes::<L, S>::LEN, self.window, Lanes::<L, S>::splat(simd, L::from(0)));
        let distances = self.weights.len().next_multiple_of(DISTANCES);
        let (mut tallies, mut recent) = (vec![0.0; distances * n], vec![0u32; distances * n]);
        let mut diagonals = vec![zero; row.len() + symbols.len()];
        for i in 0..row.len() {
            let matches = &mut diagonals[row.len() - i..][..symbols.len()];
            // A true comparison is −1 in every lane, so subtracting it counts.
            let entering = row[i];
            let split = if i >= window { window } else { symbols.len() };
            for (count, &symbol) in matches[..split].iter_mut().zip(symbols) {
                *count -= equal::<L, S>(simd, symbol, entering);
            }
            let leaving = row[i.saturating_sub(window)];
            for ((count, &new), &old) in
                matches[split..].iter_mut().zip(&symbols[split..]).zip(symbols)
            {
                *count =
                    *count - equal::<L, S>(simd, new, entering) + equal::<L, S>(simd, old, leaving);
            }
            if i + 1 < window {
                continue;
            }
            for (matches, past_end) in
                matches[window - 1..].chunks(255).zip(past_end[window - 1..].chunks(255))
            {
                for (pass, recent) in recent.chunks_exact_mut(DISTANCES * n).enumerate() {
                    count_distances::<L, S>(
                        simd,
                        matches,
                        left.past_end[i],
                        is_ragged.then_some(past_end),
                        window - pass * DISTANCES,
                        recent,
                    );
                }
            }
            if i % 256 == 255 || i + 1 == row.len() {
                checkpoint();
                tallies
                    .iter_mut()
                    .zip(&mut recent)
                    .for_each(|(tally, count)| *tally += f64::from(std::mem::take(count)));
            }
        }
        tallies
    }
}

#[inline(always)]
fn equal<L: Lane, S: Simd>(simd: S, a: Lanes<L, S>, b: Lanes<L, S>) -> Lanes<L, S> {
    let zero = Lanes::<L, S>::splat(simd, L::from(0));
    a.simd_eq(b).select(!zero, zero)
}

/// Adds to `counts` how many of up to 255 `matches` equal `most`, `most - 1` and so on.
#[inline(always)]
fn count_distances<L: Lane, S: Simd>(
    simd: S,
    matches: &[Lanes<L, S>],
    row_ended: Lanes<L, S>,
    past_end: Option<&[Lanes<L, S>]>,
    most: usize,
    counts: &mut [u32],
) {
    let mut found = [Lanes::<L, S>::splat(simd, L::from(0)); DISTANCES];
    let mut wanted = found;
    for d in 0..DISTANCES {
        wanted[d] = Lanes::<L, S>::splat(simd, L::from(most.saturating_sub(d) as u8));
    }
    for (j, &count) in matches.iter().enumerate() {
        let count = if let Some(past_end) = past_end { count | past_end[j] } else { count };
        for d in 0..DISTANCES {
            found[d] -= equal::<L, S>(simd, count, wanted[d]);
        }
    }
    for (counts, found) in counts.chunks_exact_mut(Lanes::<L, S>::LEN).zip(found) {
        let found = found & !row_ended;
        counts.iter_mut().zip(found.as_slice()).for_each(|(count, &found)| *count += found.into());
    }
}
