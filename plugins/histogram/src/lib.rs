//! Kernels on histograms: chi-square and intersection.
//!
//! Each is a sum over bins that vanishes where either histogram is empty, so dense and sparse
//! input both run on the sparse tile.

mod chi2;
mod histograms;
mod intersection;

pub use chi2::{AdditiveChi2, Chi2};
pub use intersection::Intersection;
