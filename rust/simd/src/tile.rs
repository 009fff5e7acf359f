//! The register tile: a few rows against vectors packed side by side, as in a matrix product.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::{Aligned, Real, Vector, lanes, load, splat, vectorized};

/// Six rows by two vectors fill AVX2's sixteen registers without a spill.
pub const TILE_ROWS: usize = 6;

/// Equally long vectors, transposed in panels two SIMD vectors wide and padded with zeros.
#[derive(Default)]
pub struct Panels<T> {
    values: Aligned<T>,
    depth: usize,
    width: usize,
}

impl<T: Real> Panels<T> {
    /// Room for `count` vectors of `depth` zeros, or `None` if the memory cannot be had.
    pub fn zeroed(count: usize, depth: usize) -> Option<Self> {
        let width = vectorized!(simd => 2 * lanes::<T, _>(simd));
        let values = Aligned::try_zeroed(count.next_multiple_of(width).checked_mul(depth)?)?;
        Some(Self { values, depth, width })
    }

    /// From `lines` that each hold one entry of all `count` vectors.
    pub fn from_lines(lines: &[T], count: usize) -> Option<Self> {
        let mut panels = Self::zeroed(count, lines.len() / count)?;
        let (depth, width) = (panels.depth, panels.width);
        for (k, line) in lines.chunks_exact(count).enumerate() {
            for (panel, piece) in line.chunks(width).enumerate() {
                panels.values[(panel * depth + k) * width..][..piece.len()].copy_from_slice(piece);
            }
        }
        Some(panels)
    }

    /// Sets vectors `first..` to `vectors`.
    pub fn set(&mut self, first: usize, vectors: &[&[T]]) {
        let (depth, width) = (self.depth, self.width);
        let (mut index, mut rest) = (first, vectors);
        while !rest.is_empty() {
            let panel = &mut self.values[index / width * width * depth..][..width * depth];
            let lane = index % width;
            let count = if rest.len() >= 4 && lane + 4 <= width { 4 } else { 1 };
            if count == 4 {
                interleave(&rest[..4], panel, lane, width);
            } else {
                panel.chunks_exact_mut(width).zip(rest[0]).for_each(|(line, &x)| line[lane] = x);
            }
            (index, rest) = (index + count, &rest[count..]);
        }
    }

    /// The entries of vector `index`.
    pub fn get(&self, index: usize) -> impl Iterator<Item = T> {
        let start = index / self.width * self.width * self.depth + index % self.width;
        self.values[start..].iter().step_by(self.width).take(self.depth).copied()
    }

    /// Folds `step(total, row entry, vector entry)` along each pair of a row and a vector.
    ///
    /// The result for `rows[r]` and vector `vectors.start + c` goes to `out[r * stride + c]`.
    /// Whole panels are written, so `vectors` must start on one and `stride` must have room for
    /// the last: multiples of 32 always do. No result depends on its place in the tile.
    #[inline(always)]
    pub fn fold<S: Simd>(
        &self,
        simd: S,
        rows: &[&[T]],
        vectors: Range<usize>,
        (out, stride): (&mut [T], usize),
        step: impl Fn(Vector<T, S>, Vector<T, S>, Vector<T, S>) -> Vector<T, S> + Copy,
    ) {
        let (n, depth) = (lanes::<T, S>(simd), self.depth);
        for first in vectors.clone().step_by(2 * n) {
            let panel = &self.values[first * depth..][..2 * n * depth];
            let out = &mut out[first - vectors.start..];
            let mut done = 0;
            while done < rows.len() {
                let (rows, out) = (&rows[done..], &mut out[done * stride..]);
                done += match rows.len() {
                    TILE_ROWS.. => tile::<T, S, TILE_ROWS>(simd, rows, panel, out, stride, step),
                    4.. => tile::<T, S, 4>(simd, rows, panel, out, stride, step),
                    2.. => tile::<T, S, 2>(simd, rows, panel, out, stride, step),
                    _ => tile::<T, S, 1>(simd, rows, panel, out, stride, step),
                };
            }
        }
    }

    /// [`fold`](Self::fold) with the dot product.
    pub fn dots(&self, rows: &[&[T]], vectors: Range<usize>, out: &mut [T], stride: usize) {
        vectorized!(simd => self.fold(
            simd,
            rows,
            vectors,
            (out, stride),
            #[inline(always)]
            |total, a, b| a.mul_add(b, total),
        ));
    }
}

/// Writes four vectors into neighbouring lanes, in 4 x 4 squares that compile to shuffles.
fn interleave<T: Real>(vectors: &[&[T]], panel: &mut [T], lane: usize, width: usize) {
    let depth = panel.len() / width;
    let [a, b, c, d] = [0, 1, 2, 3].map(|i| &vectors[i][..depth]);
    let quads = a.as_chunks::<4>().0.iter().zip(b.as_chunks::<4>().0);
    let quads = quads.zip(c.as_chunks::<4>().0.iter().zip(d.as_chunks::<4>().0));
    for (lines, ((a, b), (c, d))) in panel.chunks_exact_mut(4 * width).zip(quads) {
        let square = [0, 1, 2, 3].map(|k| [a[k], b[k], c[k], d[k]]);
        for k in 0..4 {
            lines[k * width + lane..][..4].copy_from_slice(&square[k]);
        }
    }
    for k in depth / 4 * 4..depth {
        panel[k * width + lane..][..4].copy_from_slice(&[a[k], b[k], c[k], d[k]]);
    }
}

/// The first `R` rows against one panel. Returns `R`.
#[inline(always)]
fn tile<T: Real, S: Simd, const R: usize>(
    simd: S,
    rows: &[&[T]],
    panel: &[T],
    out: &mut [T],
    stride: usize,
    step: impl Fn(Vector<T, S>, Vector<T, S>, Vector<T, S>) -> Vector<T, S>,
) -> usize {
    let n = lanes::<T, S>(simd);
    let depth = panel.len() / (2 * n);
    let mut trimmed = [&panel[..depth]; R];
    for r in 0..R {
        trimmed[r] = &rows[r][..depth];
    }
    let mut totals = [[splat(simd, T::default()); 2]; R];
    for (k, line) in (0..depth).zip(panel.chunks_exact(2 * n)) {
        let (left, right) = (load(simd, line), load(simd, &line[n..]));
        for r in 0..R {
            let entry = splat(simd, trimmed[r][k]);
            totals[r] = [step(totals[r][0], entry, left), step(totals[r][1], entry, right)];
        }
    }
    for r in 0..R {
        let line = &mut out[r * stride..][..2 * n];
        totals[r][0].store_slice(&mut line[..n]);
        totals[r][1].store_slice(&mut line[n..]);
    }
    R
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dots_match_the_definition_for_ragged_shapes() {
        let (depth, count) = (7, 45);
        let data: Vec<f64> = (0..count * depth).map(|i| ((i * 37) % 11) as f64 - 5.0).collect();
        let vectors: Vec<&[f64]> = data.chunks(depth).collect();
        let mut panels = Panels::zeroed(count, depth).unwrap();
        panels.set(0, &vectors[..3]);
        panels.set(3, &vectors[3..]);
        assert!(panels.get(21).eq(vectors[21].iter().copied()));
        for rows in 1..=13 {
            let mut out = vec![0.0; rows * 64];
            panels.dots(&vectors[..rows], 0..count, &mut out, 64);
            for (r, c) in (0..rows).flat_map(|r| (0..count).map(move |c| (r, c))) {
                let expected: f64 = vectors[r].iter().zip(vectors[c]).map(|(a, b)| a * b).sum();
                assert_eq!(out[r * 64 + c], expected);
            }
        }
    }
}
