//! The mismatch and gapped k-mer kernels, which differ only in how they weigh Hamming distances.

use std::marker::PhantomData;

use oxsvm_plugin::{Kind, Param, Params, checkpoint};
use oxsvm_simd::Real;
use oxsvm_simd::headroom::Headroom;

use crate::NORMALIZE;
use crate::alphabet::{ALPHABET, Alphabet, UNKNOWN_IN_ROW, complement};
use crate::hamming::{Hamming, LONGEST_WINDOW, Rows};
use crate::neighbourhood::Neighbourhood;
use crate::pairwise::{Collapsed, Pairwise, longest};
use crate::window_table::{Digits, WindowTable};

/// Cycles to add one window's weight from a table.
const LOOKUP_CYCLES: f64 = 1.5;
/// The scratch space of a comparison: a panel's other strands, and a few vectors.
const BYTES_PER_POSITION: usize = 1536;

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
    alphabet: Alphabet,
    /// The mismatch kernel's, whose weights do not cover unknown bases.
    neighbourhood: Option<Neighbourhood>,
    weighting: PhantomData<W>,
}

impl<W> Windows<W> {
    fn new(params: &Params, hamming: Hamming, psd: bool, both_strands: bool) -> Self {
        let alphabet = Alphabet::new(params, both_strands);
        Self { hamming, psd, both_strands, alphabet, neighbourhood: None, weighting: PhantomData }
    }

    fn needs_correction(&self, string: &[u32]) -> bool {
        self.neighbourhood.is_some() && self.alphabet.has_unknown(string)
    }

    fn correction(&self, row: &[u32], column: &[u32]) -> f64 {
        let correct = |own: &Neighbourhood| own.correction(&self.hamming.weights, row, column);
        self.neighbourhood.as_ref().map_or(0.0, correct)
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
        let alphabet = Digits::new(all(), self.hamming.window);
        let symbols = rows.iter().map(|row| row.len()).sum::<usize>() as f64;
        let direct =
            self.hamming.cost(1.0) * symbols * flat().map(<[u32]>::len).sum::<usize>() as f64;
        let cycles = (alphabet.table_cost() + LOOKUP_CYCLES * symbols) * columns.len() as f64;
        if cycles > direct || !all().all(|string| alphabet.spells(string)) {
            return false;
        }
        let _headroom = Headroom::claim(16 * symbols as usize);
        let windows: Vec<Vec<usize>> =
            rows.iter().map(|row| alphabet.windows(row).collect()).collect();
        for (j, own) in strands.into_iter().enumerate() {
            let terms = Vec::from_iter(own.into_iter().map(|strand| (strand, 1.0)));
            let table = WindowTable::new(&self.hamming, alphabet.clone(), &terms);
            checkpoint();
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
        let _headroom = Headroom::claim(BYTES_PER_POSITION * longest(rows).max(longest(columns)));
        if !self.compare_by_tables(rows, columns, out) {
            self.add(Rows::Block(rows), columns, out);
        }
        let masked = Vec::from_iter(columns.iter().map(|column| self.needs_correction(column)));
        for (row, out) in rows.iter().zip(out.chunks_mut(columns.len())) {
            let own = self.needs_correction(row);
            for j in (0..columns.len()).filter(|&j| own || masked[j]) {
                out[j] += self.correction(row, columns[j]);
            }
        }
    }

    fn compare_diagonal(&self, rows: &[&[u32]], columns: &[&[u32]], out: &mut [f64]) {
        let _headroom = Headroom::claim(BYTES_PER_POSITION * longest(rows));
        self.add(Rows::Diagonal(rows), columns, out);
        for i in (0..rows.len()).filter(|&i| self.needs_correction(rows[i])) {
            out[i] += self.correction(rows[i], columns[i]);
        }
    }

    fn cost(&self, length: f64) -> f64 {
        self.hamming.cost(length) * if self.both_strands { 2.0 } else { 1.0 }
    }

    fn is_psd(&self) -> bool {
        self.psd
    }

    fn both_strands(&self) -> bool {
        self.both_strands
    }

    fn collapse(&self, terms: &[(&[u32], f64)], cycles: f64) -> Option<Collapsed> {
        let strands = Vec::from_iter(terms.iter().map(|term| self.strands(term.0)));
        let exact = || strands.iter().flatten().filter(|strand| !self.needs_correction(strand));
        // If these strings have unknown bases, so will new ones.
        let masked = exact().any(|strand| self.alphabet.has_unknown(strand));
        let spelled = exact().map(Vec::as_slice).chain(masked.then_some(&[UNKNOWN_IN_ROW][..]));
        let alphabet = Digits::new(spelled, self.hamming.window);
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

/// Binomial coefficients.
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
        ALPHABET,
        Param::new(
            "alphabet_size",
            Kind::Integer,
            f64::NAN,
            "None is 4 for DNA, and otherwise the number of symbols in the training strings.",
        ),
        NORMALIZE,
    ];

    fn kernel(params: &Params) -> Result<Windows<Self>, String> {
        let k = params.count("k", (1, 64))?;
        let m = params.count("m", (0, k))?;
        let symbols = params.count_or("alphabet_size", (2, 1 << 21), 4)? as f64;
        let neighbourhood = Neighbourhood { k, m, symbols };
        let hamming = Hamming { window: k, weights: neighbourhood.weights() };
        Ok(Windows {
            neighbourhood: Some(neighbourhood),
            ..Windows::new(params, hamming, true, false)
        })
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
        ALPHABET,
        NORMALIZE,
    ];

    fn kernel(params: &Params) -> Result<Windows<Self>, String> {
        let window = params.count("length", (1, LONGEST_WINDOW))?;
        let k = params.count("k", (1, window))?;
        let most = params.count_or("max_mismatch", (0, window), window)?.min(window - k);
        let weights = (0..=most).map(|distance| choose(window - distance, k)).collect();
        let both_strands = params.flag("reverse_complement");
        Ok(Windows::new(params, Hamming { window, weights }, most == window - k, both_strands))
    }
}
