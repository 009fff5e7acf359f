//! The tile for 16-bit integers, which multiplies twice as many as single precision and is exact.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::{Aligned, TILE_ROWS, prefetch_beyond, vectorized};

/// Vectors of integers, two entries to a word, transposed in panels two SIMD vectors wide.
pub struct IntegerPanels {
    words: Aligned<i32>,
    depth: usize,
    width: usize,
}

#[inline(always)]
fn lanes<S: Simd>(_: S) -> usize {
    S::i32s::LEN
}

impl IntegerPanels {
    /// From vectors of `depth` words each.
    pub fn new(vectors: &[&[i32]], depth: usize) -> Self {
        let width = vectorized!(|simd| 2 * lanes(simd));
        let mut words = Aligned::zeroed(vectors.len().next_multiple_of(width) * depth);
        for (panel, vectors) in words.chunks_mut(width * depth).zip(vectors.chunks(width)) {
            // Moving words about does not depend on their type.
            let line = |i: usize| bytemuck::cast_slice::<i32, f32>(vectors[i]);
            crate::transpose((vectors.len(), depth), line, bytemuck::cast_slice_mut(panel), |k| {
                k * width
            });
        }
        Self { words, depth, width }
    }

    /// The words of vector `index`.
    pub fn get(&self, index: usize) -> impl Iterator<Item = i32> {
        let start = index / self.width * self.width * self.depth + index % self.width;
        self.words[start..].iter().step_by(self.width).take(self.depth).copied()
    }

    /// As [`Panels::dots`](crate::Panels::dots). The products must fit in 32 bits, and `out` must
    /// have room for a whole number of [`TILE_ROWS`].
    pub fn dots(&self, rows: &[&[i32]], vectors: Range<usize>, out: &mut [i32], stride: usize) {
        vectorized!(|simd| for first in vectors.clone().step_by(self.width) {
            let panel = &self.words[first * self.depth..][..self.width * self.depth];
            let mut shares = panel.chunks(panel.len().div_ceil(rows.len().div_ceil(TILE_ROWS)));
            for (rows, out) in rows.chunks(TILE_ROWS).zip(out.chunks_mut(TILE_ROWS * stride)) {
                // Each group of rows asks for its share of the next panel.
                prefetch_beyond(
                    shares.next().filter(|_| rows.len() > 3).unwrap_or_default(),
                    size_of_val(panel),
                );
                let out = &mut out[first - vectors.start..];
                match rows.len() {
                    1 => tile::<_, 1>(simd, rows, panel, out, stride),
                    2 | 3 => tile::<_, 3>(simd, rows, panel, out, stride),
                    _ => tile::<_, TILE_ROWS>(simd, rows, panel, out, stride),
                }
            }
        });
    }
}

#[inline(always)]
fn tile<S: Simd, const R: usize>(
    simd: S,
    rows: &[&[i32]],
    panel: &[i32],
    out: &mut [i32],
    stride: usize,
) {
    let n = lanes(simd);
    let depth = panel.len() / (2 * n);
    let mut trimmed = [&rows[0][..depth]; R];
    for r in 0..R {
        trimmed[r] = &rows[r.min(rows.len() - 1)][..depth];
    }
    let mut totals = [[S::i32s::splat(simd, 0); 2]; R];
    for (k, line) in (0..depth).zip(panel.chunks_exact(2 * n)) {
        let left: S::i16s = S::i32s::from_slice(simd, &line[..n]).bitcast();
        let right: S::i16s = S::i32s::from_slice(simd, &line[n..]).bitcast();
        for r in 0..R {
            let word: S::i16s = S::i32s::splat(simd, trimmed[r][k]).bitcast();
            totals[r][0] += word.pairwise_dot_product(left);
            totals[r][1] += word.pairwise_dot_product(right);
        }
    }
    for r in 0..R {
        totals[r][0].store_slice(&mut out[r * stride..][..n]);
        totals[r][1].store_slice(&mut out[r * stride + n..][..n]);
    }
}
