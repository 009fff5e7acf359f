//! Fitted models: their layout, their probabilities, and prediction.

mod decision;
mod layout;
mod linear;
mod predict;
mod probability;
mod weights;

pub use decision::Output;
pub use layout::Coefficients;
pub(crate) use layout::{class_pairs, pair_count};
pub use linear::predict_linear;
pub use predict::Predictor;
pub(crate) use probability::Sigmoid;
pub use weights::SparseWeights;
