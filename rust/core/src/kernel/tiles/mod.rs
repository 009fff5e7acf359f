//! The ways to compute a tile of a standard kernel. [`plan::Tile`](crate::plan::Tile) picks one.

pub(super) mod dense;
pub(super) mod quantised;
pub(super) mod sparse;
