//! Fitted models: their layout, their probabilities, prediction, and Shapley values.

mod approximation;
mod decision;
mod layout;
mod linear;
mod predict;
mod probability;
mod scorer;
pub mod shapley;
mod weights;

pub use decision::Output;
pub use layout::Coefficients;
pub(crate) use layout::{class_pairs, pair_count, pair_index, problems, row_for};
pub use linear::predict_linear;
pub use predict::Predictor;
pub use probability::Sigmoid;
pub use weights::SparseWeights;
