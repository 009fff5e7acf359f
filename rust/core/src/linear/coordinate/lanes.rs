//! Weights for sparse or narrow rows: the outputs lie side by side in `L` SIMD lanes.

use oxsvm_plugin::{Row, RowBuffer};
use oxsvm_simd::prelude::*;
use oxsvm_simd::{Aligned, Real, dot, prefetch, vectorized};

use super::weights::Weights;
use crate::data::FAR_WEIGHTS;
use crate::data::rows::{add_row, dot_row};
use crate::linear::design::Design;

/// If it is `FULL`, there are exactly `L` outputs.
pub struct Lanes<T, const L: usize, const FULL: bool> {
    /// By block of `L` outputs, then by column.
    values: Aligned<T>,
    width: usize,
}

impl<T: Real, const L: usize, const FULL: bool> Lanes<T, L, FULL> {
    #[inline(always)]
    fn block(&self, index: usize) -> &[T] {
        &self.values[index * self.width * L..][..self.width * L]
    }

    #[inline(always)]
    fn padded(values: &[f64]) -> [T; L] {
        let mut lanes = [T::default(); L];
        lanes.iter_mut().zip(values).for_each(|(lane, &value)| *lane = T::of(value));
        lanes
    }
}

impl<T: Real, const L: usize, const FULL: bool> Weights for Lanes<T, L, FULL> {
    const OUTPUTS: Option<usize> = if FULL { Some(L) } else { None };
    type Buffer = RowBuffer;
    type Row<'r> = Row<'r>;

    fn zeroed(width: usize, outputs: usize) -> Self {
        Self { values: Aligned::zeroed(width * outputs.next_multiple_of(L)), width }
    }

    #[inline(always)]
    fn row<'r>(design: &'r Design, index: usize, buffer: &'r mut RowBuffer) -> Row<'r> {
        design.row(index, buffer)
    }

    fn of(&self, output: usize) -> impl Iterator<Item = f64> {
        self.block(output / L).as_chunks::<L>().0.iter().map(move |line| line[output % L].wide())
    }

    fn products(&self, other: &Self, outputs: usize) -> Vec<f64> {
        let sum_block = |index| {
            let (own, theirs, mut sums) = (self.block(index), other.block(index), [0.0; L]);
            if L == 1 {
                return [vectorized!(|simd| dot(simd, own, theirs)).wide(); L];
            }
            let lines = own.as_chunks::<L>().0.iter().zip(theirs.as_chunks::<L>().0);
            vectorized!(|_| for (a, b) in lines {
                (0..L).for_each(|lane| sums[lane] += a[lane].wide() * b[lane].wide());
            });
            sums
        };
        (0..outputs.div_ceil(L)).flat_map(sum_block).take(outputs).collect()
    }

    fn take_scaled(&mut self, factors: &[f64], other: &mut Self) {
        let size = self.width * L;
        let blocks = self.values.chunks_mut(size).zip(other.values.chunks_mut(size));
        for ((own, theirs), factors) in blocks.zip(factors.chunks(L)) {
            let factors = Self::padded(factors);
            let lines = own.as_chunks_mut::<L>().0.iter_mut().zip(theirs.as_chunks_mut::<L>().0);
            vectorized!(|_| for (line, other) in lines {
                let (mut sums, other) = (*line, std::mem::replace(other, [T::default(); L]));
                (0..L).for_each(|lane| sums[lane] += factors[lane] * other[lane]);
                *line = sums;
            });
        }
    }

    #[inline(always)]
    fn prefetch(&self, design: &Design, index: usize, buffer: &mut RowBuffer) {
        if L > 1 && size_of_val(&self.values[..]) > FAR_WEIGHTS {
            for &column in design.row(index, buffer).indices.unwrap_or_default() {
                prefetch(&self.values[column as usize * L..][..1]);
            }
        }
    }

    #[inline(always)]
    fn dots<S: Simd>(&self, simd: S, row: Row, _: &[bool], out: &mut [f64]) {
        for (index, out) in out.chunks_mut(L).enumerate() {
            if L == 1 {
                out[0] = dot_row(simd, row, bytemuck::cast_slice(self.block(index)));
                continue;
            }
            let lines = self.block(index).as_chunks::<L>().0;
            // Two sums in turn hide the latency of the additions.
            let (mut sums, mut other) = ([T::default(); L], [T::default(); L]);
            row.for_each(
                #[inline(always)]
                |column, x| {
                    let (line, x, mut next) = (&lines[column], T::of(x), other);
                    (0..L).for_each(|lane| next[lane] += x * line[lane]);
                    (other, sums) = (sums, next);
                },
            );
            out.iter_mut().enumerate().for_each(|(k, out)| *out = (sums[k] + other[k]).wide());
        }
    }

    #[inline(always)]
    fn add<S: Simd>(&mut self, simd: S, row: Row, steps: &[f64]) {
        let moves =
            |block: &(usize, &[f64])| block.1.iter().fold(false, |any, &x| any | (x != 0.0));
        for (index, steps) in steps.chunks(L).enumerate().filter(moves) {
            let block = &mut self.values[index * self.width * L..][..self.width * L];
            if L == 1 {
                add_row(simd, bytemuck::cast_slice_mut(block), steps[0], row);
                continue;
            }
            let (lines, factors) = (block.as_chunks_mut::<L>().0, Self::padded(steps));
            row.for_each(
                #[inline(always)]
                |column, x| {
                    let (mut line, x) = (lines[column], T::of(x));
                    (0..L).for_each(|lane| line[lane] += x * factors[lane]);
                    lines[column] = line;
                },
            );
        }
    }
}
