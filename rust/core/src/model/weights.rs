//! The weights of some pairs of a linear kernel, stored by column.

use oxsvm_plugin::{Matrix, Row, RowBuffer};
use oxsvm_simd::SparseRows;
use oxsvm_simd::headroom::Headroom;

pub struct SparseWeights {
    /// The pairs that have weights.
    pub pairs: Vec<u32>,
    /// The columns in use, increasing, and a row of weights by pair for each.
    columns: Vec<u32>,
    weights: SparseRows<f64>,
}

impl SparseWeights {
    /// `weights` is sparse, with a row for each of `pairs`.
    pub fn new(pairs: &[u32], weights: &Matrix) -> Self {
        let _headroom = Headroom::claim(4 * pairs.len());
        let columns = weights.few_used_columns();
        let (all, columns) =
            (columns.is_none(), columns.unwrap_or_else(|| (0..weights.columns as u32).collect()));
        let mut buffer = RowBuffer::default();
        let weights = SparseRows::transposed(columns.len(), |visit| {
            for (row, &pair) in pairs.iter().enumerate() {
                weights.row(row, &mut buffer).for_each(|j, weight| {
                    let slot = if all { j } else { columns.partition_point(|&c| (c as usize) < j) };
                    visit(slot, pair, weight);
                });
            }
        });
        Self { pairs: pairs.to_vec(), columns, weights }
    }

    /// Cycles for a row that has this many entries.
    pub fn cost(&self, entries: f64) -> f64 {
        entries * (30.0 + 2.0 * self.weights.values.len() as f64 / self.columns.len().max(1) as f64)
    }

    /// Adds the row's product with each pair's weights to that pair's score.
    pub fn add_scores(&self, row: Row, scores: &mut [f64]) {
        row.for_each(|column, x| {
            if x != 0.0
                && let Ok(slot) = self.columns.binary_search(&(column as u32))
            {
                let (pairs, weights) = self.weights.get(slot);
                pairs.iter().zip(weights).for_each(|(&pair, w)| scores[pair as usize] += x * w);
            }
        });
    }
}
