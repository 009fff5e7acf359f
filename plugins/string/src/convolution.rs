//! Convolves a table over all windows with a weight for each Hamming distance.
//!
//! That is a plain scaling once each position is split into its mean over the alphabet and the
//! deviations from it, so it takes two passes for each position.

use oxsvm_plugin::checkpoint;
use oxsvm_simd::vectorized;

/// The last positions, up to this many entries, are done as one small matrix product.
const LARGEST_LEAF: usize = 25;
/// Entries of each part that go through all the steps of a pass, in registers.
const PIECE: usize = 16;

/// For each count j, the coefficients of the first `terms` powers of z in
/// (1 − z)^j (1 + (symbols − 1) z)^(window − j): the Krawtchouk polynomials.
fn krawtchouk(window: usize, symbols: usize, terms: usize) -> impl Iterator<Item = Vec<f64>> {
    (0..=window).map(move |count| {
        let mut powers = vec![0.0; terms];
        powers[0] = 1.0;
        for position in 0..window {
            let factor = if position < count { -1.0 } else { (symbols - 1) as f64 };
            (1..terms).rev().for_each(|d| powers[d] += factor * powers[d - 1]);
        }
        powers
    })
}

/// The scaling that these `weights` by distance amount to, by how many positions hold deviations.
/// Applied twice, it gives them back times symbols^window.
pub fn eigenvalues(weights: &[f64], window: usize, symbols: usize) -> Vec<f64> {
    let combine = |powers: Vec<f64>| powers.iter().zip(weights).map(|(a, b)| a * b).sum();
    krawtchouk(window, symbols, weights.len()).map(combine).collect()
}

pub fn convolve(table: &mut [f64], weights: &[f64], window: usize, symbols: usize) {
    let eigenvalues = eigenvalues(weights, window, symbols);
    let depth =
        (0..=window as u32).take_while(|&depth| symbols.pow(depth) <= LARGEST_LEAF).count() - 1;
    let (side, plain) =
        (symbols.pow(depth as u32), Vec::from_iter(eigenvalues.iter().map(|&x| vec![x])));
    let leaf = |deviations: usize| {
        let mut matrix = vec![0.0; side * side];
        for (i, line) in matrix.chunks_mut(side).enumerate() {
            line[i] = 1.0;
            recurse(line, symbols, &plain[deviations..]);
        }
        matrix
    };
    recurse(table, symbols, &Vec::from_iter((0..=window - depth).map(leaf)));
}

/// Splits on the first position, convolves each part over the others, and joins them again.
/// `leaves` has the matrix for the last positions, by how many of the rest hold deviations.
fn recurse(table: &mut [f64], symbols: usize, leaves: &[Vec<f64>]) {
    if table.len().pow(2) == leaves[0].len() {
        return match table.len() {
            16 => multiply::<16>(table, &leaves[0], 16),
            side => multiply::<LARGEST_LEAF>(table, &leaves[0], side),
        };
    }
    // The first symbol's deviation follows from the others, so its part holds the mean.
    let len = table.len() / symbols;
    pass::<true>(table, symbols);
    let (mean, rest) = table.split_at_mut(len);
    rest.chunks_mut(len).for_each(|part| recurse(part, symbols, &leaves[1..]));
    recurse(mean, symbols, leaves);
    pass::<false>(table, symbols);
    if len > 1 << 14 {
        checkpoint();
    }
}

/// Turns the parts into their mean and their deviations from it if it `SPLITS`, or else back.
fn pass<const SPLITS: bool>(table: &mut [f64], symbols: usize) {
    let len = table.len() / symbols;
    vectorized!(|_| {
        for start in (0..len / PIECE).map(|piece| piece * PIECE) {
            step::<SPLITS, PIECE>(&mut table[start..], symbols, len);
        }
        for start in len / PIECE * PIECE..len {
            step::<SPLITS, 1>(&mut table[start..], symbols, len);
        }
    });
}

/// [`pass`] on the first `N` entries of parts that are `len` apart.
#[inline(always)]
fn step<const SPLITS: bool, const N: usize>(table: &mut [f64], symbols: usize, len: usize) {
    let (mut mean, mut first, count) = ([0.0; N], [0.0; N], symbols as f64);
    mean.copy_from_slice(&table[..N]);
    if SPLITS {
        for part in 1..symbols {
            add(&mut mean, 1.0, &table[part * len..][..N]);
        }
        add(&mut first, count.recip(), &mean);
        mean = first;
    } else {
        add(&mut first, count, &mean);
    }
    for part in 1..symbols {
        let mut values = [0.0; N];
        values.copy_from_slice(&table[part * len..][..N]);
        add(&mut values, if SPLITS { -1.0 } else { 1.0 }, &mean);
        if !SPLITS {
            add(&mut first, -1.0, &values);
        }
        table[part * len..][..N].copy_from_slice(&values);
    }
    table[..N].copy_from_slice(&first);
}

/// `side` is at most `N`, and sums stay in registers if it is known to equal that.
#[inline(always)]
fn multiply<const N: usize>(values: &mut [f64], matrix: &[f64], side: usize) {
    vectorized!(|_| {
        let (mut sums, side) = ([0.0; N], if N == LARGEST_LEAF { side } else { N });
        for (&x, line) in values.iter().zip(matrix.chunks_exact(side)) {
            add(&mut sums[..side], x, line);
        }
        values.copy_from_slice(&sums[..side]);
    });
}

#[inline(always)]
fn add(sums: &mut [f64], factor: f64, values: &[f64]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}
