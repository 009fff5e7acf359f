//! The spectrum kernel (Leslie, Eskin and Noble, 2002).

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use oxsvm_plugin::{Input, Kernel, Kind, Param, Params, Samples, Scorer, checkpoint};
use oxsvm_simd::headroom::{Headroom, out_of_memory, reserve, zeros};
use oxsvm_simd::{Multiply, SparseRows};

use crate::alphabet::{ALPHABET, Alphabet};
use crate::{NORMALIZE, normaliser};

pub struct Spectrum {
    k: usize,
    alphabet: Alphabet,
    normalize: bool,
}

/// Numbers the distinct k-mers of some text, in order of first appearance.
#[derive(Default)]
struct Vocabulary {
    text: Vec<u32>,
    /// Where each k-mer starts in `text`, and its number.
    table: HashTable<(usize, u32)>,
    hasher: DefaultHashBuilder,
}

impl Vocabulary {
    fn find(&self, kmer: &[u32]) -> Option<u32> {
        let same =
            |entry: &(usize, u32)| self.text[entry.0..].iter().zip(kmer).all(|(a, b)| a == b);
        self.table.find(self.hasher.hash_one(kmer), same).map(|entry| entry.1)
    }

    fn number(&mut self, start: usize, k: usize) -> u32 {
        self.find(&self.text[start..][..k]).unwrap_or_else(|| {
            let hash = |entry: &(usize, u32)| self.hasher.hash_one(&self.text[entry.0..][..k]);
            let entry = (start, self.table.len() as u32);
            self.table.try_reserve(1, hash).unwrap_or_else(|_| out_of_memory());
            self.table.insert_unique(hash(&entry), entry, hash);
            entry.1
        })
    }
}

pub struct Counts {
    /// Only the k-mers that the reference set has.
    rows: SparseRows<f64>,
    features: usize,
    vocabulary: Vocabulary,
}

impl Kernel for Spectrum {
    const NAME: &str = "spectrum";
    const DOC: &str = "The dot product of the counts of substrings of length k.";
    const INPUT: Input = Input::Strings;
    const PARAMS: &[Param] = &[
        Param::new("k", Kind::Integer, 3.0, "The length of the substrings."),
        ALPHABET,
        NORMALIZE,
    ];
    type Data = Counts;

    fn new(params: &Params) -> Result<Self, String> {
        let (k, alphabet) = (params.count("k", (1, 10_000))?, Alphabet::new(params, false));
        Ok(Self { k, alphabet, normalize: params.flag("normalize") })
    }

    fn prepare(&self, samples: Samples, reference: Option<&Counts>) -> Result<Counts, String> {
        let strings = samples.strings()?;
        let known = reference.map_or(0, |reference| reference.features);
        if known + strings.symbols.len() > u32::MAX as usize {
            return Err("the strings have more than 2^32 symbols in all".into());
        }
        let mut vocabulary = Vocabulary::default();
        reserve(&mut vocabulary.text, strings.symbols.len());
        vocabulary.text.extend(strings.symbols.iter().map(|&x| self.alphabet.canonical(x)));
        let longest = strings.iter().map(<[u32]>::len).max().unwrap_or(0);
        let _headroom = Headroom::claim(8 * longest);
        let (mut rows, mut numbers, mut start) = (SparseRows::default(), Vec::new(), 0);
        for string in strings.iter() {
            numbers.clear();
            let masked = self.alphabet.has_unknown(&vocabulary.text[start..][..string.len()]);
            for first in (start..).take((string.len() + 1).saturating_sub(self.k)) {
                if first % 4096 == 0 {
                    checkpoint();
                }
                let kmer = &vocabulary.text[first..][..self.k];
                if !(masked && self.alphabet.has_unknown(kmer)) {
                    let found = reference.and_then(|reference| reference.vocabulary.find(kmer));
                    numbers.push(
                        found.unwrap_or_else(|| known as u32 + vocabulary.number(first, self.k)),
                    );
                }
            }
            numbers.sort_unstable();
            rows.reserve(numbers.len());
            let runs = || numbers.chunk_by(|a, b| a == b);
            let scale = if self.normalize {
                normaliser(runs().map(|run| (run.len() as f64).powi(2)).sum())
            } else {
                1.0
            };
            for run in runs().filter(|run| reference.is_none() || (run[0] as usize) < known) {
                rows.features.push(run[0]);
                rows.values.push(scale * run.len() as f64);
            }
            rows.end_row();
            start += string.len();
        }
        Ok(Counts {
            rows,
            features: reference.map_or(vocabulary.table.len(), |_| known),
            vocabulary,
        })
    }

    fn fill(&self, a: &Counts, rows: &[u32], b: &Counts, columns: &[u32], out: &mut [f64]) {
        a.rows.fill::<_, Multiply>(rows, &b.rows, columns, b.features, out);
    }

    fn fill_single(&self, a: &Counts, rows: &[u32], b: &Counts, columns: &[u32], out: &mut [f32]) {
        a.rows.fill::<_, Multiply>(rows, &b.rows, columns, b.features, out);
    }

    fn diagonal(&self, data: &Counts, rows: &[u32], out: &mut [f64]) {
        for (&row, out) in rows.iter().zip(out) {
            *out = data.rows.get(row as usize).1.iter().map(|count| count * count).sum();
        }
    }

    fn cost(&self, data: &Counts) -> f64 {
        2.0 + 0.2 * data.rows.values.len() as f64 / data.rows.count().max(1) as f64
    }

    fn expansion_cost(&self, data: &Counts) -> Option<[f64; 2]> {
        let row = 10.0 + 2.0 * data.rows.values.len() as f64 / data.rows.count().max(1) as f64;
        Some([data.features as f64 + 300.0 * row, row])
    }

    /// The sum is linear in the counts, so it is one weight for each k-mer.
    fn expand(&self, data: &Counts, coefficients: &[f64]) -> Option<Scorer<Counts>> {
        let mut weights = zeros::<f64>(data.features);
        for (row, coefficient) in coefficients.iter().enumerate().filter(|(_, c)| **c != 0.0) {
            let (kmers, counts) = data.rows.get(row);
            kmers
                .iter()
                .zip(counts)
                .for_each(|(&kmer, count)| weights[kmer as usize] += coefficient * count);
        }
        Some(Box::new(move |data, rows, out| {
            for (&row, out) in rows.iter().zip(out) {
                let (kmers, counts) = data.rows.get(row as usize);
                *out = kmers
                    .iter()
                    .zip(counts)
                    .map(|(&kmer, count)| weights[kmer as usize] * count)
                    .sum();
            }
        }))
    }
}
