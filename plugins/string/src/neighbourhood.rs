//! Counts the k-mers that lie within m mismatches of both of two windows: the mismatch kernel's
//! value for that pair.

use std::collections::HashMap;

use oxsvm_plugin::checkpoint;

use crate::alphabet::is_unknown;

#[derive(Clone, Copy)]
pub struct Neighbourhood {
    pub k: usize,
    pub m: usize,
    pub symbols: f64,
}

/// How many positions of two windows differ, and how many are unknown in the first alone, in the
/// second alone and in both. The rest agree.
pub type Differences = [usize; 4];

impl Neighbourhood {
    /// The count for windows of known symbols, by their Hamming distance.
    pub fn weights(&self) -> Vec<f64> {
        (0..=self.k.min(2 * self.m)).map(|distance| self.shared([distance, 0, 0, 0])).collect()
    }

    pub fn shared(&self, differences: Differences) -> f64 {
        let (s, side) = (self.symbols, self.m + 2);
        // For each kind of position, the symbols that match both windows, only the second, only
        // the first, and neither.
        let kinds = [
            [0.0, 1.0, 1.0, s - 2.0],
            [0.0, 1.0, 0.0, s - 1.0],
            [0.0, 0.0, 1.0, s - 1.0],
            [0.0, 0.0, 0.0, s],
            [1.0, 0.0, 0.0, s - 1.0],
        ];
        let repeats = differences.into_iter().chain([self.k - differences.iter().sum::<usize>()]);
        // By the mismatches with each window so far, after a row and a column of zeros.
        let mut counts = vec![0.0; side * side];
        counts[side + 1] = 1.0;
        for ways in kinds.into_iter().zip(repeats).flat_map(|(w, n)| std::iter::repeat_n(w, n)) {
            for at in (side..side * side).rev().filter(|at| at % side > 0) {
                let earlier = [at, at - side, at - 1, at - side - 1];
                counts[at] = ways.iter().zip(earlier).map(|(ways, at)| ways * counts[at]).sum();
            }
        }
        counts.iter().sum()
    }

    /// What two strings of DNA get beyond the `weights` of their windows' distances. An unknown
    /// base mismatches every k-mer, which a distance alone does not show.
    pub fn correction(&self, weights: &[f64], first: &[u32], second: &[u32]) -> f64 {
        let unknown = |window: &[u32]| window.iter().filter(|&&x| is_unknown(x)).count();
        // Any other window counts for nothing either way.
        let windows = |string| -> Vec<(&[u32], bool)> {
            let counted = <[u32]>::windows(string, self.k).map(|window| (window, unknown(window)));
            counted.filter(|w| w.1 < weights.len()).map(|w| (w.0, w.1 > 0)).collect()
        };
        let (all, mut pairs) = (windows(second), HashMap::<Differences, f64>::new());
        let partial = Vec::from_iter(all.iter().copied().filter(|window| window.1));
        for (i, (own, is_partial)) in windows(first).into_iter().enumerate() {
            if i % 64 == 63 {
                checkpoint();
            }
            for (other, _) in if is_partial { &all } else { &partial } {
                if own.iter().zip(*other).filter(|(a, b)| a != b).count() < weights.len() {
                    let mut differences = [0; 4];
                    for (&a, &b) in own.iter().zip(*other).filter(|(a, b)| a != b) {
                        differences[usize::from(is_unknown(a)) + 2 * usize::from(is_unknown(b))] +=
                            1;
                    }
                    *pairs.entry(differences).or_default() += 1.0;
                }
            }
        }
        let mut pairs = Vec::from_iter(pairs);
        pairs.sort_by_key(|pair| pair.0);
        let excess = |d: Differences| self.shared(d) - weights[d.iter().sum::<usize>()];
        pairs.into_iter().map(|(differences, count)| count * excess(differences)).sum()
    }
}
