//! Evaluates linear models.

use oxsvm_plugin::{Matrix, Row, RowBuffer};
use oxsvm_simd::prelude::*;
use oxsvm_simd::{Panels, add_scaled, vectorized};

use super::rows::dot_row;
use crate::predict::Output;
use crate::run::{Run, for_each, task_rows};
use crate::{Error, Result};

/// Dense rows meet this many outputs or more in a matrix product, and fewer in dot products.
const MANY_OUTPUTS: usize = 4;
const BATCH: usize = 24;

/// For each column, its weight in each output.
#[derive(Clone, Copy)]
pub struct Weights<'a> {
    pub values: &'a [f64],
    pub intercepts: &'a [f64],
}

enum Packed {
    /// Each output's weights together.
    Few(Vec<Vec<f64>>),
    Many(Panels<f64>),
    AsGiven,
}

/// Writes `output` for each row of `matrix`. `classes` is 1 if the scores are not those of pairs.
pub fn scores(
    matrix: &Matrix,
    weights: Weights,
    (output, classes): (Output, usize),
    out: &mut [f64],
    run: &Run,
) -> Result<()> {
    let outputs = weights.intercepts.len();
    if outputs == 0 || weights.values.len() != outputs * matrix.columns {
        return Err(Error::Invalid(
            "coef_ and intercept_ do not agree with each other or with X.".into(),
        ));
    }
    let column =
        |output: usize| weights.values[output..].iter().step_by(outputs).copied().collect();
    let packed = match outputs {
        _ if matrix.is_sparse() || outputs == 1 => Packed::AsGiven,
        ..MANY_OUTPUTS => Packed::Few((0..outputs).map(column).collect()),
        _ => Packed::Many(
            Panels::from_lines(weights.values, outputs).ok_or(Error::Memory("the weights"))?,
        ),
    };
    let (width, stride) = (out.len() / matrix.rows.max(1), outputs.next_multiple_of(32));
    let cycles = matrix.stored() as f64 * (1.0 + outputs as f64 / 8.0)
        + 10.0 * (matrix.rows * outputs) as f64;
    run.execute(cycles, || {
        let height = task_rows(matrix.rows, BATCH, 4096);
        for_each(cycles, out.chunks_mut((height * width).max(1)).enumerate(), |(task, out)| {
            let mut buffers: [RowBuffer; BATCH] = Default::default();
            let mut sums = vec![0.0; BATCH.min(matrix.rows) * stride];
            for (batch, out) in out.chunks_mut(BATCH * width).enumerate() {
                let first = task * height + batch * BATCH;
                let rows = buffers
                    .iter_mut()
                    .zip(first..first + out.len() / width)
                    .map(|(buffer, i)| matrix.row(i, buffer));
                if let Packed::Many(panels) = &packed {
                    panels.dots(
                        &Vec::from_iter(rows.map(|row| row.values)),
                        0..outputs,
                        &mut sums,
                        stride,
                    );
                } else {
                    vectorized!(simd => for (row, sums) in rows.zip(sums.chunks_mut(stride)) {
                        row_sums(simd, row, weights.values, &packed, &mut sums[..outputs]);
                    });
                }
                for (sums, out) in sums.chunks_mut(stride).zip(out.chunks_mut(width)) {
                    sums.iter_mut()
                        .zip(weights.intercepts)
                        .for_each(|(sum, intercept)| *sum += intercept);
                    output.decide(&mut sums[..outputs], classes, out)?;
                }
            }
            run.check()
        })
    })
}

#[inline(always)]
fn row_sums<S: Simd>(simd: S, row: Row, weights: &[f64], packed: &Packed, sums: &mut [f64]) {
    match (packed, sums) {
        (_, [sum]) => *sum = dot_row(simd, row, weights),
        (Packed::Few(outputs), sums) => {
            for (sum, weights) in sums.iter_mut().zip(outputs) {
                *sum = dot_row(simd, row, weights);
            }
        }
        (_, sums) => {
            sums.fill(0.0);
            let outputs = sums.len();
            row.for_each(
                #[inline(always)]
                |column, x| add_scaled(simd, sums, x, &weights[column * outputs..][..outputs]),
            );
        }
    }
}
