//! The mismatch and gapped k-mer kernels, which differ only in how they weigh Hamming distances.

use oxsvm_plugin::{Kind, Param, Params};

use crate::NORMALIZE;
use crate::alphabet::ALPHABET;
use crate::convolution::eigenvalues;
use crate::hamming::{Hamming, LONGEST_WINDOW, choose};
use crate::neighbourhood::Neighbourhood;
use crate::windows::{Weighting, Windows};

/// The estimated kernels' weights are exact up to this window.
const LONGEST_ESTIMATED: usize = 20;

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
        let mut kernel = Windows::new(params, hamming, true, false);
        kernel.neighbourhood = Some(neighbourhood);
        Ok(kernel)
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
            "None leaves out no pair. Less is faster, but not positive semi-definite.",
        ),
        Param::new(
            "kernel_type",
            Kind::Integer,
            0.0,
            "As in LS-GKM: 0 counts gapped k-mers, 1 estimates the windows' counts from them, 2 does \
             so with a truncated filter, and 3 is an RBF kernel on top of 2.",
        ),
        Param::new("rbf_gamma", Kind::Real, 1.0, "Type 3 is exp(rbf_gamma * (type 2 - 1))."),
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
        let (kind, gamma) = (params.count("kernel_type", (0, 3))?, params.real("rbf_gamma"));
        let mut weights = match kind {
            0 => (0..=window - k).map(|distance| choose(window - distance, k)).collect(),
            _ => estimated_weights(params.count("length", (1, LONGEST_ESTIMATED))?, k, kind > 1),
        };
        let most = params.count_or("max_mismatch", (0, window), window)?;
        let psd = most + 1 >= weights.len();
        weights.truncate(most + 1);
        if gamma < 0.0 {
            return Err(format!("rbf_gamma cannot be negative, got {gamma}"));
        }
        let mut kernel = Windows::new(
            params,
            Hamming { window, weights },
            psd,
            params.flag("reverse_complement"),
        );
        kernel.rbf_gamma = (kind == 3).then_some(gamma);
        Ok(kernel)
    }
}

/// By distance: the dot product of two windows' estimates of all windows' counts.
///
/// The least-squares estimate from gapped k-mers is the projection onto functions of at most `k`
/// positions (Ghandi, Mohammad-Noori and Beer, 2014). A `truncated` filter ends where it first is
/// not positive.
fn estimated_weights(window: usize, k: usize, truncated: bool) -> Vec<f64> {
    let by_distance = |scaling: &[f64]| {
        Vec::from_iter(
            eigenvalues(scaling, window, 4).into_iter().map(|x| x / 4f64.powi(window as i32)),
        )
    };
    let mut filter = by_distance(&vec![1.0; k + 1]);
    if !truncated {
        return filter;
    }
    filter.truncate(filter.iter().take_while(|&&weight| weight > 0.0).count());
    let mut weights =
        by_distance(&Vec::from_iter(eigenvalues(&filter, window, 4).into_iter().map(|x| x * x)));
    weights.truncate(2 * filter.len() - 1);
    weights
}
