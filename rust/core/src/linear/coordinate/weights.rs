//! The weights of coordinate descent, laid out so that one fetch of a row serves many outputs.

use oxsvm_plugin::{Row, RowBuffer};
use oxsvm_simd::prelude::*;
use oxsvm_simd::{Aligned, Real, add_scaled, dot, vectorized};

use crate::data::rows::dense_single;
use crate::linear::design::Design;

pub trait Weights {
    /// The number of outputs, if it is a constant. That takes the loops over them away.
    const OUTPUTS: Option<usize>;
    const ONE: bool = matches!(Self::OUTPUTS, Some(1));
    type Buffer: Default;
    type Row<'r>: Copy;

    #[inline(always)]
    fn outputs(count: usize) -> usize {
        Self::OUTPUTS.unwrap_or(count)
    }

    fn zeroed(width: usize, outputs: usize) -> Self;
    fn row<'r>(design: &'r Design, index: usize, buffer: &'r mut Self::Buffer) -> Self::Row<'r>;
    /// One output's weights.
    fn of(&self, output: usize) -> impl Iterator<Item = f64>;
    /// The dot product of each output's weights with its `other` ones.
    fn products(&self, other: &Self, outputs: usize) -> Vec<f64>;
    /// Adds each output's `other` weights times its factor, and leaves those at zero.
    fn take_scaled(&mut self, factors: &[f64], other: &mut Self);
    /// Starts fetching the weights that a row will meet.
    fn prefetch(&self, _design: &Design, _index: usize, _buffer: &mut Self::Buffer) {}
    /// Writes the row's dot product with each output's weights. Those `skipped` may be left.
    fn dots<S: Simd>(&self, simd: S, row: Self::Row<'_>, skipped: &[bool], out: &mut [f64]);
    /// Adds the row, times its step, to each output's weights.
    fn add<S: Simd>(&mut self, simd: S, row: Self::Row<'_>, steps: &[f64]);
}

/// For dense rows: each output's weights together, so that a shrunk entry costs nothing.
pub struct ByOutput<T, const ONE: bool> {
    values: Aligned<T>,
    width: usize,
    stride: usize,
}

impl<T: Real, const ONE: bool> Weights for ByOutput<T, ONE> {
    const OUTPUTS: Option<usize> = if ONE { Some(1) } else { None };
    type Buffer = (RowBuffer, Vec<T>);
    type Row<'r> = &'r [T];

    fn zeroed(width: usize, outputs: usize) -> Self {
        let stride = width.next_multiple_of(16);
        Self { values: Aligned::zeroed(stride * outputs), width, stride }
    }

    #[inline(always)]
    fn row<'r>(design: &'r Design, index: usize, (buffer, own): &'r mut Self::Buffer) -> &'r [T] {
        if let (Some(values), true) =
            (dense_single(&design.matrix, design.rows[index] as usize), T::SINGLE)
        {
            return bytemuck::cast_slice(values);
        }
        let Row { values, .. } = design.row(index, buffer);
        if !T::SINGLE {
            return bytemuck::cast_slice(values);
        }
        own.resize(values.len(), T::default());
        own.iter_mut().zip(values).for_each(|(out, &x)| *out = T::of(x));
        own
    }

    fn of(&self, output: usize) -> impl Iterator<Item = f64> {
        self.values[output * self.stride..][..self.width].iter().map(|weight| weight.wide())
    }

    fn products(&self, other: &Self, outputs: usize) -> Vec<f64> {
        let product = |output| {
            let theirs = Vec::from_iter(other.of(output));
            vectorized!(|simd| dot(
                simd,
                &self.values[output * self.stride..][..self.width],
                &theirs
            ))
        };
        (0..outputs).map(product).collect()
    }

    fn take_scaled(&mut self, factors: &[f64], other: &mut Self) {
        let lines = self.values.chunks_mut(self.stride).zip(other.values.chunks(self.stride));
        vectorized!(|simd| for ((own, theirs), &factor) in lines.zip(factors) {
            add_scaled(simd, own, T::of(factor), theirs);
        });
        other.values.fill(T::default());
    }

    #[inline(always)]
    fn dots<S: Simd>(&self, simd: S, row: &[T], skipped: &[bool], out: &mut [f64]) {
        for (k, out) in out.iter_mut().enumerate() {
            if !skipped[k] {
                *out = dot(simd, row, &self.values[k * self.stride..]).wide();
            }
        }
    }

    #[inline(always)]
    fn add<S: Simd>(&mut self, simd: S, row: &[T], steps: &[f64]) {
        for (k, &step) in steps.iter().enumerate() {
            if step != 0.0 {
                add_scaled(simd, &mut self.values[k * self.stride..], T::of(step), row);
            }
        }
    }
}
