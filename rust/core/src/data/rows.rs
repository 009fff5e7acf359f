//! The operations on a row that every linear method needs, for any storage.

use oxsvm_plugin::{Indices, Layout, Matrix, Row, RowBuffer, Values};
use oxsvm_simd::prelude::*;
use oxsvm_simd::{SparseRows, add_scaled, dot, prefetch};

pub fn as_matrix(rows: &SparseRows<f64>, columns: usize) -> Matrix<'_> {
    let starts = Indices::Wide(bytemuck::cast_slice(rows.starts()).into());
    let indices = Indices::Narrow(bytemuck::cast_slice(&rows.features).into());
    let values = Values::Double(rows.values[..].into());
    Matrix { rows: rows.count(), columns, values, layout: Layout::Sparse { starts, indices } }
}

#[inline(always)]
pub fn dot_row<S: Simd>(simd: S, row: Row, weights: &[f64]) -> f64 {
    match row.indices {
        Some(indices) => dot_sparse(indices, row.values, weights),
        None => dot(simd, row.values, weights),
    }
}

#[inline(always)]
pub fn dot_sparse(indices: &[u32], values: &[f64], weights: &[f64]) -> f64 {
    let ((index_quads, last_indices), (value_quads, last_values)) =
        (indices.as_chunks::<4>(), values.as_chunks::<4>());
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

/// `sums += scale * values`, at the `indices`.
#[inline(always)]
pub fn add_sparse(sums: &mut [f64], scale: f64, indices: &[u32], values: &[f64]) {
    indices.iter().zip(values).for_each(|(&index, x)| sums[index as usize] += scale * x);
}

/// `weights += scale * row`.
#[inline(always)]
pub fn add_row<S: Simd>(simd: S, weights: &mut [f64], scale: f64, row: Row) {
    match row.indices {
        None => add_scaled(simd, weights, scale, row.values),
        Some(indices) => add_sparse(weights, scale, indices, row.values),
    }
}

/// A dense row in single precision, which is widened faster as it is used than into a buffer.
#[inline(always)]
pub fn dense_single<'a>(matrix: &'a Matrix, row: usize) -> Option<&'a [f32]> {
    match (&matrix.values, &matrix.layout) {
        (Values::Single(values), Layout::RowMajor) => Some(&values[matrix.span(row)]),
        _ => None,
    }
}

/// [`dot_row`], for a row of `matrix`.
#[inline(always)]
pub fn dot_at<S: Simd>(
    simd: S,
    matrix: &Matrix,
    row: usize,
    buffer: &mut RowBuffer,
    weights: &[f64],
) -> f64 {
    match dense_single(matrix, row) {
        Some(values) => dot(simd, values, weights),
        None => dot_row(simd, matrix.row(row, buffer), weights),
    }
}

/// Starts fetching a row that is about to be read out of order.
#[inline(always)]
pub fn prefetch_row(matrix: &Matrix, row: usize) {
    // The processor follows a long row by itself, once it has begun.
    let span = matrix.span(row);
    let span = span.start..span.end.min(span.start + 128);
    match &matrix.values {
        Values::Single(values) => prefetch(&values[span.clone()]),
        Values::Double(values) => prefetch(&values[span.clone()]),
    }
    match &matrix.layout {
        Layout::Sparse { indices: Indices::Narrow(indices), .. } => prefetch(&indices[span]),
        Layout::Sparse { indices: Indices::Wide(indices), .. } => prefetch(&indices[span]),
        _ => {}
    }
}

/// Starts fetching where a sparse row lies.
#[inline(always)]
pub fn prefetch_start(matrix: &Matrix, row: usize) {
    match &matrix.layout {
        Layout::Sparse { starts: Indices::Narrow(starts), .. } => prefetch(&starts[row..][..1]),
        Layout::Sparse { starts: Indices::Wide(starts), .. } => prefetch(&starts[row..][..1]),
        _ => {}
    }
}
