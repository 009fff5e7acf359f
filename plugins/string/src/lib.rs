//! Kernels on strings.
//!
//! The spectrum kernel is a sparse dot product of counts. The others compare strings directly,
//! one string against a panel of others that has a string in each SIMD lane.

mod alphabet;
mod convolution;
mod hamming;
mod neighbourhood;
mod pairwise;
mod seeds;
mod spectrum;
mod subsequence;
mod weighted_degree;
mod weightings;
mod window_table;
mod windows;

use oxsvm_plugin::{Kind, Param};
use pairwise::Normalised;
pub use spectrum::Spectrum;
use windows::Windows;

pub type GappedKmer = Normalised<Windows<weightings::GappedKmer>>;
pub type Mismatch = Normalised<Windows<weightings::Mismatch>>;
pub type Subsequence = Normalised<subsequence::Subsequence>;
pub type WeightedDegree = Normalised<weighted_degree::WeightedDegree>;

const NORMALIZE: Param = Param::new(
    "normalize",
    Kind::Flag,
    1.0,
    "Divide by sqrt(K(x, x) * K(y, y)). A string with no features still gives 0.",
);

/// What normalising multiplies a string's values by, given its own.
fn normaliser(own: f64) -> f64 {
    if own > 0.0 { 1.0 / own.sqrt() } else { 0.0 }
}
