//! Models that are a weight for each column.

pub(crate) mod rows;
mod scores;

pub use scores::{Weights, scores};
