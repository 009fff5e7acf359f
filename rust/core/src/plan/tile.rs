//! How kernel values are computed. The values choose the tile, never their container.

use oxsvm_simd::{INDEX_SPAN, LARGEST_SET, MANY_FEATURES};

use super::Forced;

/// What the sparse tile spends on an entry, what the tile for sets does, and what both spend on a
/// value besides, all in entries of the dense tile.
const SPARSE_ENTRY_COST: f64 = 2.2;
const SET_ENTRY_COST: f64 = 0.6;
const SPARSE_OVERHEAD: f64 = 20.0;
/// The last, when the columns are so many that each block needs an index.
const INDEX_OVERHEAD: f64 = 120.0;
/// Narrower rows gain too little from integers to pay for converting the results.
const NARROWEST_QUANTISED: usize = 96;
/// With more nonzeros than this, an inverted index would be mostly full lines, and leave the cache.
const DENSEST_INDEXED: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tile {
    Dense,
    /// Dense rows of small multiples of one step, such as pixels, multiplied as integers.
    Quantised,
    Sparse,
    /// Sparse rows with one nonzero value, such as one-hot codes, counted in bytes.
    Sets,
    Plugin,
    Function,
    Precomputed,
    Combined,
}

/// What a sample of the rows shows, once they are centred.
pub struct RowShape {
    pub columns: usize,
    pub nonzeros: f64,
    pub has_one_value: bool,
    /// Whether a dense row would dwarf the data.
    pub is_hypersparse: bool,
}

impl Tile {
    /// For a standard kernel, with the cost of a dot product in dense entries. Rows that turn out
    /// not to be quantised get the dense tile.
    pub fn for_rows(rows: &RowShape, forced: &Forced) -> (Self, f64) {
        let sets = rows.has_one_value && rows.nonzeros < 0.5 * LARGEST_SET as f64;
        let entry = if sets { SET_ENTRY_COST } else { SPARSE_ENTRY_COST };
        let is_text = !sets && rows.columns >= MANY_FEATURES;
        let overhead = if is_text { INDEX_OVERHEAD } else { SPARSE_OVERHEAD };
        let sparse_cost = entry * rows.nonzeros + overhead;
        let sparse = if sets { Self::Sets } else { Self::Sparse };
        let usual = match rows.columns {
            _ if rows.is_hypersparse => return (sparse, sparse_cost),
            columns if sparse_cost < columns as f64 => sparse,
            NARROWEST_QUANTISED.. => Self::Quantised,
            _ => Self::Dense,
        };
        let tile =
            forced.pick([Self::Dense, Self::Quantised, Self::Sparse, sparse]).unwrap_or(usual);
        (tile, if tile.is_dense() { rows.columns as f64 } else { sparse_cost })
    }

    /// Whether it is as fast for a few rows as for many.
    pub fn is_dense(self) -> bool {
        matches!(self, Self::Dense | Self::Quantised)
    }

    pub fn is_sparse(self) -> bool {
        matches!(self, Self::Sparse | Self::Sets)
    }

    /// Cycles for a single-precision value, given the cost of a dot product.
    pub fn cycles(self, entries: f64) -> f64 {
        0.7 + entries / if self == Self::Quantised { 28.0 } else { 16.0 }
    }
}

/// Whether `count` sparse samples with these `entries` in all repay an inverted index, and outweigh
/// its part that grows with the `columns`.
pub fn indexes(count: usize, entries: usize, columns: usize) -> bool {
    let share = entries as f64 / (count * columns) as f64;
    columns >= MANY_FEATURES
        && count >= INDEX_SPAN / 4
        && (1.0 / 32.0 / count.min(INDEX_SPAN) as f64..DENSEST_INDEXED).contains(&share)
}

/// Whether a square block of this `side` gains from computing only one triangle.
pub fn mirrors(tile: Tile, cycles: f64, side: usize) -> bool {
    side > 32 && (tile == Tile::Precomputed || cycles > 4.0)
}

/// Whether values cost so much that a search keeps them, in double precision, for its refit. A
/// standard kernel's are sooner computed again in single.
pub fn outlasts_a_fit(tile: Tile, cycles: f64) -> bool {
    matches!(tile, Tile::Plugin | Tile::Function | Tile::Combined) && cycles >= 40.0
}

/// Whether a product goes by way of a plugin's expansion, given the cycles of each way. Making the
/// expansion may take only one thread.
pub fn expands(expanded: f64, direct: f64) -> bool {
    2.0 * expanded < direct
}

/// The most nodes at which the fast Gauss transform beats the tile, which takes about a cycle a
/// value at these widths. `window` is the cycles that it takes for one sample.
pub fn most_nodes(rows: usize, terms: usize, window: f64) -> f64 {
    ((rows * terms) as f64 - (rows + terms) as f64 * window).min(f64::from(1 << 20))
}
