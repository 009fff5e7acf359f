//! Kernels that the core does not know: native plugins, and the caller's own block function.

use std::sync::Arc;

use oxsvm_plugin::Prepared;
use oxsvm_simd::Real;

use super::{SPAN, Sink, Term, TileValues};
use crate::Result;
use crate::plan::tile::expands;
use crate::runtime::{Run, for_each, task_rows};
use oxsvm_simd::spans;

/// Returns the block for the given rows and columns, row by row.
pub type BlockFunction = Arc<dyn Fn(&[u32], &[u32]) -> Result<Vec<f64>> + Send + Sync>;

/// Cycles that a value from NumPy code is taken to cost: expensive enough to be cached.
pub(super) const FUNCTION_COST: f64 = 50.0;
/// Values in a call to a function: enough to hide the interpreter, few enough to stay in cache.
const FUNCTION_BLOCK: usize = 1 << 18;
/// Columns in a call to a plugin, and the cycles that a call may take before Ctrl-C is checked.
const PLUGIN_SPAN: usize = 256;
const PLUGIN_CYCLES: f64 = 1e8;

pub(super) fn plugin_span(columns: &Prepared) -> usize {
    ((PLUGIN_CYCLES / columns.cost()).sqrt() as usize).next_multiple_of(16).clamp(16, PLUGIN_SPAN)
}

/// Rows in a call to a plugin, if each takes `cycles`.
pub(crate) fn plugin_height(cycles: f64) -> usize {
    ((PLUGIN_CYCLES / cycles) as usize).clamp(1, 2 * PLUGIN_SPAN)
}

pub(super) fn sweep_plugin<T: Real>(
    data: &Prepared,
    rows: &[u32],
    other: &Prepared,
    samples: &[u32],
    sink: Sink<T>,
) -> Result<()> {
    let width = plugin_span(other);
    let height = plugin_height(other.cost().max(data.cost()) * width as f64);
    let mut values = Vec::new();
    for columns in spans(samples.len(), width) {
        for span in spans(rows.len(), height) {
            values.resize(span.len() * columns.len(), T::default());
            let (rows, samples) = (&rows[span.clone()], &samples[columns.clone()]);
            match T::SINGLE {
                true => {
                    data.fill_single(rows, other, samples, bytemuck::cast_slice_mut(&mut values))?
                }
                false => data.fill(rows, other, samples, bytemuck::cast_slice_mut(&mut values))?,
            }
            sink(TileValues::new(span, columns.clone(), &values, samples.len()))?;
        }
    }
    Ok(())
}

/// [`Gram::add_product`](super::Gram::add_product) by way of the plugin's own form of the sum.
/// Returns whether that was the cheaper way.
pub(super) fn add_expanded(
    data: &Prepared,
    rows: &[u32],
    terms: &[Term],
    out: &mut [f64],
    run: &Run,
) -> Result<bool> {
    let ([build, row], count) = (data.expansion, rows.len() as f64);
    if !expands(build + count * row, count * terms.len() as f64 * data.cost()) {
        return Ok(false);
    }
    let mut coefficients = vec![0.0; data.count];
    terms.iter().for_each(|&(sample, factor)| coefficients[sample as usize] += factor);
    let Some(expansion) = data.expand(&coefficients)? else { return Ok(false) };
    run.note(|| "route: a plugin's expansion".into());
    let height = task_rows(rows.len(), 1, 512);
    for_each(count * row, rows.chunks(height).zip(out.chunks_mut(height)), |(rows, out)| {
        out.iter_mut().zip(expansion.score(data, rows)?).for_each(|(out, score)| *out += score);
        run.check()
    })?;
    Ok(true)
}

/// A function has no diagonal of its own, so small square blocks give it.
pub(super) fn function_diagonal(function: &BlockFunction, samples: &[u32]) -> Result<Vec<f64>> {
    let mut diagonal = Vec::with_capacity(samples.len());
    for samples in samples.chunks(16) {
        diagonal.extend(function(samples, samples)?.into_iter().step_by(samples.len() + 1));
    }
    Ok(diagonal)
}

pub(super) fn sweep_function<T: Real>(
    function: &BlockFunction,
    rows: &[u32],
    samples: &[u32],
    sink: Sink<T>,
) -> Result<()> {
    // Few rows meet many spans in one call, and the block is cut into tiles afterwards.
    let width = (FUNCTION_BLOCK / rows.len().max(1) / SPAN).max(1) * SPAN;
    for columns in spans(samples.len(), width) {
        for span in spans(rows.len(), FUNCTION_BLOCK / columns.len()) {
            let block = function(&rows[span.clone()], &samples[columns.clone()])?;
            let values: Vec<T> = block.into_iter().map(T::of).collect();
            for part in spans(columns.len(), SPAN) {
                let own = columns.start + part.start..columns.start + part.end;
                sink(TileValues::new(span.clone(), own, &values[part.start..], columns.len()))?;
            }
        }
    }
    Ok(())
}
