//! Evaluates a model that is a weight for each column and output.

use oxsvm_plugin::Matrix;

use super::Output;
use crate::Result;
use crate::data::copies::in_blocks;
use crate::data::{PackedWeights, Weights};
use crate::runtime::{Run, for_each, task_rows};

/// Writes `output` for each row of `matrix`. `classes` matters only if the scores are those of pairs.
pub fn predict_linear(
    matrix: &Matrix,
    weights: Weights,
    output: Output,
    classes: usize,
    out: &mut [f64],
    run: &Run,
) -> Result<()> {
    let (packed, outputs) = (PackedWeights::new(matrix, weights)?, weights.intercepts.len());
    let width = (out.len() / matrix.rows.max(1)).max(1);
    let cycles = matrix.stored() as f64 * (1.0 + outputs as f64 / 8.0)
        + 4.0 * (matrix.rows * outputs) as f64;
    run.execute(cycles, || {
        let height = task_rows(matrix.rows, 24, ((1 << 16) / outputs).clamp(1, 4096));
        for_each(cycles, out.chunks_mut(height * width).enumerate(), |(task, out)| {
            let rows = task * height..task * height + out.len() / width;
            let write = |scores: &mut [f64]| {
                in_blocks(matrix, rows, |block, own, places| {
                    let scores = &mut scores[places.start * outputs..places.end * outputs];
                    packed.write(block, |i| own.start + i, scores);
                })
            };
            if let Output::Pairs = output {
                write(out);
                Output::check(out)?;
            } else {
                let mut scores = oxsvm_simd::headroom::zeros(out.len() / width * outputs);
                write(&mut scores);
                let mut rows = scores.chunks_mut(outputs).zip(out.chunks_mut(width));
                rows.try_for_each(|(scores, out)| output.decide(scores, classes, out))?;
            }
            run.check()
        })
    })
}
