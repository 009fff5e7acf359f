//! Convolves a table over all windows with a weight for each Hamming distance.
//!
//! That is a plain scaling once each position is split into its mean over the alphabet and the
//! deviations from it, so it takes two passes for each position.

use oxsvm_plugin::checkpoint;
use oxsvm_simd::{spans, vectorized};
use rayon::prelude::*;

/// The last positions, up to this many entries, are done as one small matrix product.
const LARGEST_LEAF: usize = 25;
/// Entries of each part that go through all the steps of a pass, in registers.
const PIECE: usize = 16;
/// Parts with more entries than this are worth sharing among threads, so many at a time.
const SHARED: usize = 1 << 14;

/// As [`vectorized!`], with the loops over the symbols unrolled for the four bases.
macro_rules! specialised {
    (|$symbols:ident| $body:expr) => {
        match $symbols {
            4 => vectorized!(|_| {
                let $symbols = 4;
                $body
            }),
            _ => vectorized!(|_| $body),
        }
    };
}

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

/// If it `shares`, it uses the threads of the pool that the caller is in. No bit depends on that.
pub fn convolve(table: &mut [f64], weights: &[f64], window: usize, symbols: usize, shares: bool) {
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
    let leaves = Vec::from_iter((0..=window - depth).map(leaf));
    match shares {
        true => recurse_shared(table, symbols, &leaves),
        false => recurse(table, symbols, &leaves),
    }
}

/// [`recurse`], with the large parts shared among threads.
fn recurse_shared(table: &mut [f64], symbols: usize, leaves: &[Vec<f64>]) {
    let len = table.len() / symbols;
    if len <= SHARED {
        return recurse(table, symbols, leaves);
    }
    pass_shared::<true>(table, symbols);
    let parts = table.par_chunks_mut(len).enumerate();
    parts.for_each(|(i, part)| recurse_shared(part, symbols, &leaves[i.min(1)..]));
    pass_shared::<false>(table, symbols);
    checkpoint();
}

fn pass_shared<const SPLITS: bool>(table: &mut [f64], symbols: usize) {
    let len = table.len() / symbols;
    let mut tasks = Vec::from_iter(spans(len, SHARED).map(|_| Vec::new()));
    for part in table.chunks_mut(len) {
        tasks.iter_mut().zip(part.chunks_mut(SHARED)).for_each(|(task, own)| task.push(own));
    }
    tasks.par_iter_mut().for_each(|parts| {
        specialised!(|symbols| pass::<SPLITS, [&mut [f64]]>(parts, symbols, |parts, i| parts[i]));
    });
}

/// Splits on the first position, convolves each part over the others, and joins them again.
/// `leaves` has the matrix for the last positions, by how many of the rest hold deviations.
fn recurse(table: &mut [f64], symbols: usize, leaves: &[Vec<f64>]) {
    if table.len().pow(2) == leaves[0].len() {
        return multiply::<LARGEST_LEAF>(table, &leaves[0]);
    }
    specialised!(|symbols| {
        let len = table.len() / symbols;
        pass::<true, [f64]>(table, symbols, |table, i| &mut table[i * len..][..len]);
        // The first symbol's deviation follows from the others, so its part holds the mean.
        for i in 0..symbols {
            let (part, leaves) = (&mut table[i * len..][..len], &leaves[i.min(1)..]);
            match len {
                _ if len * len > leaves[0].len() => recurse(part, symbols, leaves),
                16 => multiply::<16>(part, &leaves[0]),
                _ => multiply::<LARGEST_LEAF>(part, &leaves[0]),
            }
        }
        pass::<false, [f64]>(table, symbols, |table, i| &mut table[i * len..][..len]);
    });
    if table.len() > SHARED {
        checkpoint();
    }
}

/// Turns the parts into their mean and their deviations from it if it `SPLITS`, or else back.
/// `part` finds each of the `symbols` parts in `table`.
#[inline(always)]
fn pass<const SPLITS: bool, P: ?Sized>(
    table: &mut P,
    symbols: usize,
    part: impl Fn(&mut P, usize) -> &mut [f64],
) {
    let len = part(table, 0).len();
    for start in (0..len / PIECE).map(|piece| piece * PIECE) {
        step::<SPLITS, PIECE, P>(table, symbols, &part, start);
    }
    for start in len / PIECE * PIECE..len {
        step::<SPLITS, 1, P>(table, symbols, &part, start);
    }
}

/// [`pass`] on `N` entries of each part.
#[inline(always)]
fn step<const SPLITS: bool, const N: usize, P: ?Sized>(
    table: &mut P,
    symbols: usize,
    part: &impl Fn(&mut P, usize) -> &mut [f64],
    start: usize,
) {
    let (mut mean, mut first, count) = ([0.0; N], [0.0; N], symbols as f64);
    mean.copy_from_slice(&part(table, 0)[start..][..N]);
    if SPLITS {
        for index in 1..symbols {
            add(&mut mean, 1.0, &part(table, index)[start..][..N]);
        }
        add(&mut first, count.recip(), &mean);
        mean = first;
    } else {
        add(&mut first, count, &mean);
    }
    for index in 1..symbols {
        let (mut values, own) = ([0.0; N], &mut part(table, index)[start..][..N]);
        values.copy_from_slice(own);
        add(&mut values, if SPLITS { -1.0 } else { 1.0 }, &mean);
        if !SPLITS {
            add(&mut first, -1.0, &values);
        }
        own.copy_from_slice(&values);
    }
    part(table, 0)[start..][..N].copy_from_slice(&first);
}

/// There are at most `N` values, and sums stay in registers if they are known to be so many.
#[inline(always)]
fn multiply<const N: usize>(values: &mut [f64], matrix: &[f64]) {
    let (mut sums, side) = ([0.0; N], if N == LARGEST_LEAF { values.len() } else { N });
    for (&x, line) in values.iter().zip(matrix[..side * side].chunks_exact(side)) {
        add(&mut sums[..side], x, line);
    }
    values.copy_from_slice(&sums[..side]);
}

#[inline(always)]
fn add(sums: &mut [f64], factor: f64, values: &[f64]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}
