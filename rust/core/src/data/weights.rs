//! Multiplies rows by the weights of linear functions.

use oxsvm_plugin::{Matrix, Row, RowBuffer};
use oxsvm_simd::{Panels, add_scaled, prefetch, vectorized};

use super::rows::{dot_at, dot_row};
use crate::{Error, Result};

/// More bytes of weights than this are too many for the near caches, and are worth prefetching.
pub const FAR_WEIGHTS: usize = 1 << 20;
/// Dense rows meet this many outputs or more in a matrix product, and fewer in dot products.
const MANY_OUTPUTS: usize = 4;
const BATCH: usize = 24;

#[derive(Clone, Copy)]
pub struct Weights<'a> {
    /// For each column, its weight in each output.
    pub values: &'a [f64],
    pub intercepts: &'a [f64],
}

pub struct PackedWeights<'a> {
    weights: Weights<'a>,
    form: Form,
}

enum Form {
    AsGiven,
    ByOutput(Vec<Vec<f64>>),
    Panels(Panels<f64>),
}

impl<'a> PackedWeights<'a> {
    pub fn new(matrix: &Matrix, weights: Weights<'a>) -> Result<Self> {
        let outputs = weights.intercepts.len();
        if outputs == 0 || weights.values.len() != outputs * matrix.columns {
            return Err(Error::Invalid(
                "coef_ and intercept_ do not agree with each other or with X.".into(),
            ));
        }
        let column =
            |output: usize| weights.values.iter().skip(output).step_by(outputs).copied().collect();
        let form = match outputs {
            _ if matrix.is_sparse() || outputs == 1 => Form::AsGiven,
            ..MANY_OUTPUTS => Form::ByOutput((0..outputs).map(column).collect()),
            _ => Form::Panels(Panels::from_lines(weights.values, outputs)),
        };
        Ok(Self { weights, form })
    }

    /// Writes the scores of `row(0)`, `row(1)` and so on, until `out` is full.
    pub fn write(&self, matrix: &Matrix, row: impl Fn(usize) -> usize, out: &mut [f64]) {
        let Weights { values, intercepts } = self.weights;
        let (outputs, mut buffer) = (intercepts.len(), RowBuffer::default());
        match &self.form {
            Form::AsGiven if outputs == 1 => {
                vectorized!(|simd| for (i, out) in out.iter_mut().enumerate() {
                    *out = dot_at(simd, matrix, row(i), &mut buffer, values) + intercepts[0];
                })
            }
            Form::AsGiven => {
                vectorized!(|simd| for (i, out) in out.chunks_exact_mut(outputs).enumerate() {
                    out.copy_from_slice(intercepts);
                    let entries = matrix.row(row(i), &mut buffer);
                    let line = |j: usize| &values[j * outputs..][..outputs];
                    // Asking for all of a row's weights first lets the waits for them overlap.
                    if size_of_val(values) > FAR_WEIGHTS {
                        entries.for_each(
                            #[inline(always)]
                            |j, _| prefetch(line(j)),
                        );
                    }
                    entries.for_each(
                        #[inline(always)]
                        |j, x| add_scaled(simd, out, x, line(j)),
                    );
                })
            }
            Form::ByOutput(lines) => {
                vectorized!(|simd| for (i, out) in out.chunks_exact_mut(outputs).enumerate() {
                    let entries = matrix.row(row(i), &mut buffer);
                    for k in 0..outputs {
                        out[k] = dot_row(simd, entries, &lines[k]) + intercepts[k];
                    }
                })
            }
            Form::Panels(panels) => {
                let (stride, mut buffers) =
                    (outputs.next_multiple_of(32), <[RowBuffer; BATCH]>::default());
                let mut sums = vec![0.0; BATCH.min(out.len() / outputs) * stride];
                for (batch, out) in out.chunks_mut(BATCH * outputs).enumerate() {
                    let rows = buffers.iter_mut().take(out.len() / outputs).enumerate();
                    let rows: Vec<&[f64]> = rows
                        .map(|(i, buffer)| matrix.row(row(batch * BATCH + i), buffer).values)
                        .collect();
                    panels.dots(&rows, 0..outputs, None, &mut sums, stride);
                    for (out, sums) in out.chunks_exact_mut(outputs).zip(sums.chunks_exact(stride))
                    {
                        out.iter_mut()
                            .zip(sums.iter().zip(intercepts))
                            .for_each(|(out, (sum, b))| *out = sum + b);
                    }
                }
            }
        }
    }
}

/// A linear function on the caller's columns, from a solver that saw them centred.
#[derive(Clone, Default)]
pub struct Hyperplane {
    /// The nonzero weights, by increasing column.
    pub columns: Vec<u32>,
    pub weights: Vec<f64>,
    /// What to add to the solver's intercept.
    pub shift: f64,
}

impl Hyperplane {
    pub fn at(&self, row: Row) -> f64 {
        let mut sum = self.shift;
        row.for_each(|column, x| {
            sum +=
                self.columns.binary_search(&(column as u32)).map_or(0.0, |at| self.weights[at] * x);
        });
        sum
    }
}
