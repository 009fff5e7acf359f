//! The two operations on a row that every linear method needs, for any storage.

use oxsvm_plugin::Row;
use oxsvm_simd::prelude::*;
use oxsvm_simd::{add_scaled, dot};

#[inline(always)]
pub fn dot_row<S: Simd>(simd: S, row: Row, weights: &[f64]) -> f64 {
    let Some(indices) = row.indices else { return dot(simd, row.values, weights) };
    let ((index_quads, last_indices), (value_quads, last_values)) =
        (indices.as_chunks::<4>(), row.values.as_chunks::<4>());
    let mut sums = [0.0; 4];
    for (indices, values) in index_quads.iter().zip(value_quads) {
        for i in 0..4 {
            sums[i] += values[i] * weights[indices[i] as usize];
        }
    }
    for (&index, value) in last_indices.iter().zip(last_values) {
        sums[0] += value * weights[index as usize];
    }
    (sums[0] + sums[1]) + (sums[2] + sums[3])
}

/// `weights += scale * row`.
#[inline(always)]
pub fn add_row<S: Simd>(simd: S, weights: &mut [f64], scale: f64, row: Row) {
    match row.indices {
        None => add_scaled(simd, weights, scale, row.values),
        Some(_) => row.for_each(|column, x| weights[column] += scale * x),
    }
}
