//! Operations on the caller's matrix, for any storage.

pub(crate) mod copies;
mod labels;
pub(crate) mod rows;
pub mod sorting;
pub mod statistics;
mod weights;

pub use labels::Indicator;
pub use weights::Weights;
pub(crate) use weights::{FAR_WEIGHTS, Hyperplane, PackedWeights};
