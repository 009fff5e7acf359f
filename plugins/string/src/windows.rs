//! The mismatch and gapped k-mer kernels, which differ only in how they weigh Hamming distances.

use oxsvm_plugin::{Kind, Param, Params};
use oxsvm_simd::Real;

use crate::NORMALIZE;
use crate::hamming::{Hamming, LONGEST_WINDOW};
use crate::pairwise::Pairwise;

fn choose(n: usize, k: usize) -> f64 {
    if k > n { 0.0 } else { (0..k).fold(1.0, |ways, i| ways * (n - i) as f64 / (i + 1) as f64) }
}

/// Leslie, Eskin, Cohen, Weston and Noble (2004).
pub struct Mismatch(Hamming);

impl Pairwise for Mismatch {
    const NAME: &str = "mismatch";
    const DOC: &str = "The dot product of counts of k-mers, each counted wherever it occurs with up to m mismatches.";
    const PARAMS: &[Param] = &[
        Param::new("k", Kind::Integer, 5.0, "The length of the k-mers."),
        Param::new("m", Kind::Integer, 1.0, "The most mismatches."),
        Param::new("alphabet_size", Kind::Integer, 4.0, "4 for DNA, 20 for proteins."),
        NORMALIZE,
    ];

    fn new(params: &Params) -> Result<Self, String> {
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
        Ok(Self(Hamming { window: k, weights: (0..=k.min(2 * m)).map(shared).collect() }))
    }

    fn compare<T: Real>(&self, rows: &[&[u32]], columns: &[&[u32]], out: &mut [f64]) {
        self.0.add(rows, columns, out);
    }

    fn cost(&self, length: f64) -> f64 {
        self.0.cost(length)
    }
}

/// Ghandi, Lee, Mohammad-Noori and Beer (2014).
pub struct GappedKmer {
    hamming: Hamming,
    truncated: bool,
    both_strands: bool,
}

impl Pairwise for GappedKmer {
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

    fn new(params: &Params) -> Result<Self, String> {
        let window = params.count("length", (1, LONGEST_WINDOW))?;
        let k = params.count("k", (1, window))?;
        let most = params.count_or("max_mismatch", (0, window), window)?.min(window - k);
        let weights = (0..=most).map(|distance| choose(window - distance, k)).collect();
        let both_strands = params.flag("reverse_complement");
        Ok(Self {
            hamming: Hamming { window, weights },
            truncated: most < window - k,
            both_strands,
        })
    }

    fn compare<T: Real>(&self, rows: &[&[u32]], columns: &[&[u32]], out: &mut [f64]) {
        self.hamming.add(rows, columns, out);
        if self.both_strands {
            let strands: Vec<Vec<u32>> = columns
                .iter()
                .map(|string| string.iter().rev().map(complement).collect())
                .collect();
            self.hamming.add(rows, &Vec::from_iter(strands.iter().map(Vec::as_slice)), out);
        }
    }

    fn cost(&self, length: f64) -> f64 {
        self.hamming.cost(length) * if self.both_strands { 2.0 } else { 1.0 }
    }

    fn is_psd(&self) -> bool {
        !self.truncated
    }

    fn canonical(&self, symbol: u32) -> u32 {
        match u8::try_from(symbol) {
            Ok(b'U' | b'u') if self.both_strands => b'T'.into(),
            Ok(letter) if self.both_strands => letter.to_ascii_uppercase().into(),
            _ => symbol,
        }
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
