//! The mismatch and gapped k-mer kernels, which differ only in how they weigh Hamming distances.

use std::marker::PhantomData;

use oxsvm_plugin::{Kind, Param, Params};
use oxsvm_simd::Real;

use crate::NORMALIZE;
use crate::hamming::{Hamming, LONGEST_WINDOW, Rows};
use crate::pairwise::{Collapsed, Pairwise};
use crate::window_table::{Alphabet, WindowTable};

/// Cycles to add one window's weight from a table.
const LOOKUP_CYCLES: f64 = 1.5;

/// What sets one such kernel apart.
pub trait Weighting: Sized + Send + Sync + 'static {
    const NAME: &'static str;
    const DOC: &'static str;
    const PARAMS: &'static [Param];

    fn kernel(params: &Params) -> Result<Windows<Self>, String>;
}

pub struct Windows<W> {
    hamming: Hamming,
    psd: bool,
    both_strands: bool,
    weighting: PhantomData<W>,
}

impl<W> Windows<W> {
    fn new(window: usize, weights: Vec<f64>, psd: bool, both_strands: bool) -> Self {
        Self { hamming: Hamming { window, weights }, psd, both_strands, weighting: PhantomData }
    }

    fn other_strand(&self, string: &[u32]) -> Option<Vec<u32>> {
        self.both_strands.then(|| string.iter().rev().map(complement).collect())
    }

    fn strands(&self, string: &[u32]) -> Vec<Vec<u32>> {
        [string.to_vec()].into_iter().chain(self.other_strand(string)).collect()
    }

    /// Writes a block from a table for each column, if windows are so few that this is faster.
    fn compare_by_tables(&self, rows: &[&[u32]], columns: &[&[u32]], out: &mut [f64]) -> bool {
        let strands = Vec::from_iter(columns.iter().map(|string| self.strands(string)));
        let flat = || strands.iter().flatten().map(Vec::as_slice);
        let all = || rows.iter().copied().chain(flat());
        let alphabet = Alphabet::new(all(), self.hamming.window);
        let symbols = rows.iter().map(|row| row.len()).sum::<usize>() as f64;
        let direct =
            self.hamming.cost(1.0) * symbols * flat().map(<[u32]>::len).sum::<usize>() as f64;
        let cycles = (alphabet.table_cost() + LOOKUP_CYCLES * symbols) * columns.len() as f64;
        if cycles > direct || !all().all(|string| alphabet.spells(string)) {
            return false;
        }
        let windows: Vec<Vec<usize>> =
            rows.iter().map(|row| alphabet.windows(row).collect()).collect();
        for (j, own) in strands.into_iter().enumerate() {
            let terms = Vec::from_iter(own.into_iter().map(|strand| (strand, 1.0)));
            let table = WindowTable::new(&self.hamming, alphabet.clone(), &terms);
            for (windows, out) in windows.iter().zip(out.chunks_mut(columns.len())) {
                // The weights are whole numbers, so this undoes the table's rounding error.
                out[j] = table.total(windows.iter().copied()).round();
            }
        }
        true
    }

    fn add(&self, rows: Rows, columns: &[&[u32]], out: &mut [f64]) {
        self.hamming.add(rows, columns, out);
        let strands = Vec::from_iter(columns.iter().filter_map(|string| self.other_strand(string)));
        self.hamming.add(rows, &Vec::from_iter(strands.iter().map(Vec::as_slice)), out);
    }
}

impl<W: Weighting> Pairwise for Windows<W> {
    const NAME: &str = W::NAME;
    const DOC: &str = W::DOC;
    const PARAMS: &[Param] = W::PARAMS;

    fn new(params: &Params) -> Result<Self, String> {
        W::kernel(params)
    }

    fn compare<T: Real>(&self, rows: &[&[u32]], columns: &[&[u32]], out: &mut [f64]) {
        if !self.compare_by_tables(rows, columns, out) {
            self.add(Rows::Block(rows), columns, out);
        }
    }

    fn compare_with_self(&self, strings: &[&[u32]], out: &mut [f64]) {
        self.add(Rows::Diagonal(strings), strings, out);
    }

    fn cost(&self, length: f64) -> f64 {
        self.hamming.cost(length) * if self.both_strands { 2.0 } else { 1.0 }
    }

    fn is_psd(&self) -> bool {
        self.psd
    }

    fn canonical(&self, symbol: u32) -> u32 {
        match u8::try_from(symbol) {
            Ok(b'U' | b'u') if self.both_strands => b'T'.into(),
            Ok(letter) if self.both_strands => letter.to_ascii_uppercase().into(),
            _ => symbol,
        }
    }

    fn collapse(&self, terms: &[(&[u32], f64)], cycles: f64) -> Option<Collapsed> {
        let strands = Vec::from_iter(terms.iter().map(|term| self.strands(term.0)));
        let alphabet =
            Alphabet::new(strands.iter().flatten().map(Vec::as_slice), self.hamming.window);
        let (mut held, mut left_out) = (Vec::new(), Vec::new());
        for (index, (own, &(_, factor))) in strands.into_iter().zip(terms).enumerate() {
            match own.iter().all(|strand| alphabet.spells(strand)) {
                true => held.extend(own.into_iter().map(|strand| (strand, factor))),
                false => left_out.push(index),
            }
        }
        (alphabet.table_cost() <= cycles && 2 * left_out.len() < terms.len()).then(|| {
            let table = WindowTable::new(&self.hamming, alphabet, &held);
            Collapsed { sum: Box::new(move |string| table.sum(string)), left_out }
        })
    }
}

fn choose(n: usize, k: usize) -> f64 {
    if k > n { 0.0 } else { (0..k).fold(1.0, |ways, i| ways * (n - i) as f64 / (i + 1) as f64) }
}

/// Leslie, Eskin, Cohen, Weston and Noble (2004).
pub struct Mismatch;

impl Weighting for Mismatch {
    const NAME: &str = "mismatch";
    const DOC: &str = "The dot product of counts of k-mers, each counted wherever it occurs with up to m mismatches.";
    const PARAMS: &[Param] = &[
        Param::new("k", Kind::Integer, 5.0, "The length of the k-mers."),
        Param::new("m", Kind::Integer, 1.0, "The most mismatches."),
        Param::new("alphabet_size", Kind::Integer, 4.0, "4 for DNA, 20 for proteins."),
        NORMALIZE,
    ];

    fn kernel(params: &Params) -> Result<Windows<Self>, String> {
        let k = params.count("k", (1, 64))?;
        let m = params.count("m", (0, k))?;
        let symbols = params.count("alphabet_size", (2, 1 << 21))? as f64;
        // The k-mers within m of both of two that are `distance` apart. Such a k-mer leaves both
        // at `changed` places where they agree and at `neither` where they differ, and sides with
        // the first at `first` of the rest.
        let shared = |distance: usize| {
            let mut count = 0.0;
            for changed in 0..=m {
                for neither in 0..=(m - changed).min(distance) {
                    let (rest, spare) = (distance - neither, m - changed - neither);
                    let sides: f64 =
                        (rest.saturating_sub(spare)..=spare).map(|first| choose(rest, first)).sum();
                    let elsewhere =
                        (symbols - 1.0).powi(changed as i32) * (symbols - 2.0).powi(neither as i32);
                    count += choose(k - distance, changed)
                        * choose(distance, neither)
                        * elsewhere
                        * sides;
                }
            }
            count
        };
        Ok(Windows::new(k, (0..=k.min(2 * m)).map(shared).collect(), true, false))
    }
}

/// Ghandi, Lee, Mohammad-Noori and Beer (2014).
pub struct GappedKmer;

impl Weighting for GappedKmer {
    const NAME: &str = "gapped_kmer";
    const DOC: &str =
        "Over all pairs of windows with j <= max_mismatch mismatches, the sum of C(length - j, k).";
    const PARAMS: &[Param] = &[
        Param::new("length", Kind::Integer, 10.0, "The length of the windows."),
        Param::new("k", Kind::Integer, 6.0, "How many positions of a window must match."),
        Param::new(
            "max_mismatch",
            Kind::Integer,
            f64::NAN,
            "None means length - k. Less is faster, but not positive semi-definite.",
        ),
        Param::new(
            "reverse_complement",
            Kind::Flag,
            0.0,
            "Read as DNA in either case, and also compare with the other strand.",
        ),
        NORMALIZE,
    ];

    fn kernel(params: &Params) -> Result<Windows<Self>, String> {
        let window = params.count("length", (1, LONGEST_WINDOW))?;
        let k = params.count("k", (1, window))?;
        let most = params.count_or("max_mismatch", (0, window), window)?.min(window - k);
        let weights = (0..=most).map(|distance| choose(window - distance, k)).collect();
        Ok(Windows::new(window, weights, most == window - k, params.flag("reverse_complement")))
    }
}

/// By the IUPAC codes. Any other symbol, such as N, is its own complement.
fn complement(&symbol: &u32) -> u32 {
    const PAIRS: &[u8] = b"ATCGRYKMBVDH";
    PAIRS
        .iter()
        .position(|&letter| u32::from(letter) == symbol)
        .map_or(symbol, |i| PAIRS[i ^ 1].into())
}
