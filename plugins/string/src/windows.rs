//! Kernels that weigh each pair of windows by its Hamming distance, and the choice of a way to find them.

use std::iter::repeat;
use std::marker::PhantomData;

use oxsvm_plugin::{Param, Params};
use oxsvm_simd::Real;
use oxsvm_simd::headroom::Headroom;

use crate::alphabet::{Alphabet, complement, is_unknown};
use crate::hamming::{Hamming, Rows};
use crate::neighbourhood::Neighbourhood;
use crate::pairwise::{Collapsed, Pairwise, longest};
use crate::seeds::Seeds;
use crate::window_table::{Digits, Weight, WindowTable, total};

/// Cycles to add one window's weight from a table.
const LOOKUP_CYCLES: f64 = 1.5;
/// The same from a table too large for the nearer caches, with finding the window.
const FAR_LOOKUP_CYCLES: f64 = 20.0;
/// A string with an unknown base stays out of a table if each such window would reach more entries.
const MOST_NEIGHBOURS: f64 = 5e4;
/// The rows and columns that are usually compared at once.
const USUAL_BLOCK: [f64; 2] = [256.0, 64.0];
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
    seeds: Option<Seeds>,
    psd: bool,
    both_strands: bool,
    alphabet: Alphabet,
    /// The mismatch kernel's, whose weights do not cover unknown bases.
    pub(crate) neighbourhood: Option<Neighbourhood>,
    pub(crate) rbf_gamma: Option<f64>,
    weighting: PhantomData<W>,
}

impl<W> Windows<W> {
    pub(crate) fn new(params: &Params, hamming: Hamming, psd: bool, both_strands: bool) -> Self {
        let alphabet = Alphabet::new(params, both_strands);
        let seeds = || Seeds::new(hamming.window, hamming.weights.len() - 1);
        Self {
            seeds: (alphabet == Alphabet::Dna).then(seeds).flatten(),
            hamming,
            psd,
            both_strands,
            alphabet,
            neighbourhood: None,
            rbf_gamma: None,
            weighting: PhantomData,
        }
    }

    /// For a table of these strings' sums. An unknown base needs no digit.
    fn digits<'a>(&self, strings: impl Iterator<Item = &'a [u32]>) -> Option<Digits> {
        let window = self.hamming.window;
        match self.alphabet {
            _ if self.rbf_gamma.is_some() => None,
            Alphabet::Dna => Digits::new(b"ACGT".map(u32::from).into_iter(), window),
            _ => Digits::new(strings.flatten().copied(), window),
        }
    }

    /// Whether a table can hold a string.
    fn holds(&self, digits: &Digits, string: &[u32]) -> bool {
        let spreads = self.alphabet == Alphabet::Dna
            && digits.neighbours(self.hamming.weights.len()) < MOST_NEIGHBOURS;
        let is_whole =
            self.alphabet != Alphabet::Dna || b"ACGT".iter().all(|&base| digits.has(base.into()));
        is_whole
            && string.iter().all(|&symbol| digits.has(symbol) || (spreads && is_unknown(symbol)))
    }

    fn table(&self, digits: Digits, terms: Vec<(Vec<u32>, f64)>) -> WindowTable {
        let weights = self.hamming.weights.clone();
        let weight: Weight = match self.neighbourhood.filter(|_| self.alphabet == Alphabet::Dna) {
            Some(neighbourhood) => Box::new(move |differences| neighbourhood.shared(differences)),
            None => Box::new(move |differences| weights[differences.iter().sum::<usize>()]),
        };
        WindowTable::new(digits, weight, self.hamming.weights.len(), terms)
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
        let is_whole = self.hamming.weights.iter().all(|weight| weight.fract() == 0.0);
        let Some(alphabet) =
            is_whole.then(|| Digits::new(all().flatten().copied(), self.hamming.window)).flatten()
        else {
            return false;
        };
        let symbols = rows.iter().map(|row| row.len()).sum::<usize>() as f64;
        let direct = self.block_cost(symbols, flat().map(<[u32]>::len).sum::<usize>() as f64);
        let cycles = (alphabet.table_cost() + LOOKUP_CYCLES * symbols) * columns.len() as f64;
        if cycles > direct || !all().flatten().all(|&symbol| alphabet.has(symbol)) {
            return false;
        }
        let _headroom = Headroom::claim(16 * symbols as usize);
        let windows: Vec<Vec<usize>> = rows
            .iter()
            .map(|row| alphabet.windows(row).map(|window| window.number).collect())
            .collect();
        for (j, own) in strands.into_iter().enumerate() {
            let terms = Vec::from_iter(own.into_iter().map(|strand| (strand, 1.0)));
            let table = &self.table(alphabet.clone(), terms).whole[..];
            for (windows, out) in windows.iter().zip(out.chunks_mut(columns.len())) {
                // The weights are whole numbers, so this undoes the table's rounding error.
                out[j] = total(windows.iter().map(|&number| table[number])).round();
            }
        }
        true
    }

    fn add(&self, rows: Rows, columns: &[&[u32]], out: &mut [f64]) {
        let strands = Vec::from_iter(columns.iter().filter_map(|string| self.other_strand(string)));
        let strands = Vec::from_iter(strands.iter().map(Vec::as_slice));
        let Rows::Block(block) = rows else {
            return [columns, &strands]
                .into_iter()
                .for_each(|own| self.hamming.add(rows, own, out));
        };
        let both = [columns, &strands].concat();
        let mut values = vec![0.0; block.len() * both.len()];
        if !self.seeds.as_ref().is_some_and(|s| self.write_by_seeds(s, block, &both, &mut values)) {
            self.hamming.add(rows, &both, &mut values);
        }
        for (out, values) in out.chunks_mut(columns.len()).zip(values.chunks(both.len())) {
            for strand in values.chunks(columns.len()) {
                out.iter_mut().zip(strand).for_each(|(out, value)| *out += value);
            }
        }
    }

    /// Writes the same bits as [`Hamming::add`] does over zeros, unless that would be faster.
    fn write_by_seeds(
        &self,
        seeds: &Seeds,
        rows: &[&[u32]],
        columns: &[&[u32]],
        out: &mut [f64],
    ) -> bool {
        let [(plain_rows, masked_rows), (plain_columns, masked_columns)] =
            [rows, columns].map(|side| {
                (0..side.len()).partition::<Vec<_>, _>(|&i| !self.alphabet.has_unknown(side[i]))
            });
        let (left, right) = (select(rows, &plain_rows), select(columns, &plain_columns));
        let symbols = |side: &[&[u32]]| side.iter().map(|own| own.len() as f64).sum::<f64>();
        let direct = self.hamming.cost(symbols(&left), symbols(&right));
        let Some(tallies) = seeds.tally(&left, &right, direct) else { return false };
        let (weights, width) = (&self.hamming.weights, columns.len());
        let pairs = plain_columns.iter().flat_map(|j| repeat(j).zip(&plain_rows));
        for ((j, i), tallies) in pairs.zip(tallies.chunks(weights.len())) {
            let terms = weights.iter().zip(tallies).map(|(w, &tally)| w * f64::from(tally));
            out[i * width + j] = terms.fold(0.0, |sum, term| sum + term);
        }
        // The few strings with unknown bases each meet the many others side by side.
        let mut compare =
            |few: &[&[u32]], many: &[&[u32]], place: &dyn Fn(usize, usize) -> usize| {
                let mut values = vec![0.0; few.len() * many.len()];
                self.hamming.add(
                    Rows::Block(few),
                    if few.is_empty() { &[] } else { many },
                    &mut values,
                );
                for (k, value) in values.into_iter().enumerate() {
                    out[place(k / many.len(), k % many.len())] = value;
                }
            };
        compare(&select(rows, &masked_rows), columns, &|i, j| masked_rows[i] * width + j);
        let place = |j: usize, i: usize| plain_rows[i] * width + masked_columns[j];
        compare(&select(columns, &masked_columns), &left, &place);
        true
    }

    /// Cycles for a block with so many symbols on each side, without tables.
    fn block_cost(&self, rows: f64, columns: f64) -> f64 {
        let direct = self.hamming.cost(rows, columns);
        self.seeds.as_ref().map_or(direct, |seeds| direct.min(seeds.cost(rows, columns)))
    }
}

fn select<'a>(strings: &[&'a [u32]], indices: &[usize]) -> Vec<&'a [u32]> {
    indices.iter().map(|&index| strings[index]).collect()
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
        let [rows, columns] = USUAL_BLOCK;
        let strands = if self.both_strands { 2.0 } else { 1.0 };
        self.block_cost(rows * length, strands * columns * length) / (rows * columns)
    }

    fn is_psd(&self) -> bool {
        self.psd
    }

    fn both_strands(&self) -> bool {
        self.both_strands
    }

    fn rbf_gamma(&self) -> Option<f64> {
        self.rbf_gamma
    }

    fn collapse_cost(&self, strings: &[Vec<u32>]) -> Option<[f64; 2]> {
        let digits = self.digits(strings.iter().map(Vec::as_slice))?;
        // Each string that the table cannot hold would be compared with all the others in every round.
        let left_out = strings.iter().filter(|string| !self.holds(&digits, string)).count();
        (20 * left_out <= strings.len()).then(|| [digits.table_cost(), FAR_LOOKUP_CYCLES])
    }

    fn collapse(&self, terms: &[(&[u32], f64)], cycles: f64) -> Option<Collapsed> {
        let strands = Vec::from_iter(terms.iter().map(|term| self.strands(term.0)));
        let digits = self.digits(strands.iter().flatten().map(Vec::as_slice))?;
        let (mut held, mut left_out) = (Vec::new(), Vec::new());
        for (index, (own, &(_, factor))) in strands.into_iter().zip(terms).enumerate() {
            match own.iter().all(|strand| self.holds(&digits, strand)) {
                true => held.extend(own.into_iter().map(|strand| (strand, factor))),
                false => left_out.push(index),
            }
        }
        (digits.table_cost() <= cycles && 2 * left_out.len() < terms.len()).then(|| {
            // Each position of an unknown symbol has a table of its own.
            let symbols = held.iter().map(|term| term.0.len() as f64).sum::<f64>();
            let partial = digits.table_cost() / 4.0 + FAR_LOOKUP_CYCLES * symbols;
            let masked_cycles = self.hamming.window as f64 * partial;
            let table = self.table(digits, held);
            Collapsed { sum: Box::new(move |string| table.sum(string)), left_out, masked_cycles }
        })
    }
}
