//! SIMD loops written once and dispatched at run time to AVX-512, AVX2 or the target's baseline
//! (SSE2 or NEON).
//!
//! A function that takes a [`Simd`] token must be `#[inline(always)]`, and so must any closure
//! that it is given: only code inlined into [`vectorized!`] is compiled for the chosen level.

pub mod headroom;
mod integers;
mod level;
mod memory;
mod postings;
mod real;
mod scatter;
mod sets;
mod slices;
mod sparse;
mod tile;
mod transpose;

pub use fearless_simd::{self, prelude};
pub use integers::IntegerPanels;
pub use level::{level, level_name};
pub use memory::{Aligned, prefetch, prefetch_beyond};
pub use postings::{INDEX_SPAN, Postings};
pub use real::{Real, Vector, exp2, lanes, load, rough_inverse_root, splat, tanh};
pub use sets::{LARGEST_SET, SET_SPAN, count_shared};
pub use slices::{
    Strided, add_line_dots, add_lines, add_scaled, dot, exp2_in_place, map_in_place, spans,
};
pub use sparse::{
    Entries, MANY_FEATURES, Multiply, SparseRows, Step, differences, fold_sparse, sparse_span,
};
pub use tile::{Offsets, Panels, TILE_ROWS};
pub use transpose::transpose;
