//! The register tile: a few rows against vectors packed side by side, as in a matrix product.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::{
    Aligned, Multiply, Real, Step, lanes, load, prefetch_beyond, splat, transpose, vectorized,
};

/// Six rows by two vectors fill AVX2's sixteen registers without a spill.
pub const TILE_ROWS: usize = 6;

/// Panels that each group of rows meets in turn: few enough to stay in cache for the next group.
const RUN_BYTES: usize = 16 << 10;

/// Longer dot products are summed in stretches, for less rounding error and to stay in cache.
const STRETCH: usize = 200;

/// Longer dot products take their offsets last, since every step would round at their size.
const EARLY_OFFSETS: usize = 32;

/// A number to add for each row, and one for each column.
pub type Offsets<'a, T> = Option<(&'a [T], &'a [T])>;

/// Equally long vectors, transposed in panels two SIMD vectors wide and padded with zeros.
#[derive(Default)]
pub struct Panels<T> {
    values: Aligned<T>,
    depth: usize,
    width: usize,
}

impl<T: Real> Panels<T> {
    /// Room for `count` vectors of `depth` zeros.
    pub fn zeroed(count: usize, depth: usize) -> Self {
        let width = vectorized!(|simd| 2 * lanes::<T, _>(simd));
        Self { values: Aligned::zeroed(count.next_multiple_of(width) * depth), depth, width }
    }

    /// From `lines` that each hold one entry of all `count` vectors.
    pub fn from_lines(lines: &[T], count: usize) -> Self {
        let mut panels = Self::zeroed(count, lines.len() / count);
        let (depth, width) = (panels.depth, panels.width);
        for (k, line) in lines.chunks_exact(count).enumerate() {
            for (panel, piece) in line.chunks(width).enumerate() {
                panels.values[(panel * depth + k) * width..][..piece.len()].copy_from_slice(piece);
            }
        }
        panels
    }

    /// Sets vectors `first..` to `vectors`.
    pub fn set(&mut self, first: usize, vectors: &[&[T]]) {
        let (depth, width) = (self.depth, self.width);
        let (mut index, mut rest) = (first, vectors);
        while !rest.is_empty() {
            let panel = &mut self.values[index / width * width * depth..][..width * depth];
            let lane = index % width;
            let count = rest.len().min(width - lane);
            transpose((count, depth), |i| rest[i], panel, |k| k * width + lane);
            (index, rest) = (index + count, &rest[count..]);
        }
    }

    /// The entries of vector `index`.
    pub fn get(&self, index: usize) -> impl Iterator<Item = T> {
        let start = index / self.width * self.width * self.depth + index % self.width;
        self.values[start..].iter().step_by(self.width).take(self.depth).copied()
    }

    /// Writes the dot product of `rows[r]` and vector `vectors.start + c` to `out[r * stride + c]`,
    /// plus their `offsets` if there are any.
    ///
    /// Whole panels are written, so `vectors` must start on one, and `stride` and the column
    /// offsets must have room for the last: multiples of 32 always do. No result depends on its
    /// place in the tile.
    pub fn dots(
        &self,
        rows: &[&[T]],
        vectors: Range<usize>,
        offsets: Offsets<T>,
        out: &mut [T],
        stride: usize,
    ) {
        self.fold::<Multiply>(rows, vectors, offsets, out, stride);
    }

    /// The same for any sum over the entries.
    pub fn fold<F: Step>(
        &self,
        rows: &[&[T]],
        vectors: Range<usize>,
        offsets: Offsets<T>,
        out: &mut [T],
        stride: usize,
    ) {
        let (depth, width) = (self.depth, self.width);
        let stretch = depth.div_ceil(depth.div_ceil(STRETCH).max(1)).max(1);
        let run = match rows.len() {
            ..=TILE_ROWS => vectors.len().max(1).next_multiple_of(width),
            _ => (RUN_BYTES / size_of::<T>() / stretch / width).max(1) * width,
        };
        vectorized!(|simd| for start in (0..depth.max(1)).step_by(stretch) {
            for first in vectors.clone().step_by(run) {
                let count = run.min(vectors.end - first).next_multiple_of(width);
                let (panels, skip) =
                    (&self.values[first * depth..][..count * depth], first - vectors.start);
                let mut done = 0;
                while done < rows.len() {
                    let offsets = offsets
                        .filter(|_| start + stretch >= depth)
                        .map(|(rows, columns)| (&rows[done..], &columns[skip..]));
                    let entries = start..depth.min(start + stretch);
                    if depth > STRETCH && rows.len() > TILE_ROWS {
                        // Each group of rows asks for its share of the next panel's stretch.
                        let share = |row: usize| (start + entries.len() * row / rows.len()) * width;
                        let own = &panels[share(done)..share(rows.len().min(done + TILE_ROWS))];
                        prefetch_beyond(own, size_of_val(panels));
                    }
                    let strip = Strip {
                        rows: &rows[done..],
                        panels,
                        shape: (depth, count),
                        entries,
                        offsets,
                        stride,
                    };
                    let out = &mut out[done * stride + skip..];
                    done += match rows.len() - done {
                        TILE_ROWS.. => strip.write::<F, _, TILE_ROWS, 2>(simd, out),
                        4.. => strip.write::<F, _, 4, 2>(simd, out),
                        2.. => strip.write::<F, _, 2, 4>(simd, out),
                        _ => strip.write::<F, _, 1, 8>(simd, out),
                    };
                }
            }
        });
    }
}

/// A few rows against a run of panels.
struct Strip<'a, T> {
    rows: &'a [&'a [T]],
    panels: &'a [T],
    /// The length of each vector, and how many there are.
    shape: (usize, usize),
    /// A stretch after the first adds to what is there.
    entries: Range<usize>,
    offsets: Offsets<'a, T>,
    stride: usize,
}

impl<T: Real> Strip<'_, T> {
    /// Does the first `R` rows, `V` vectors at a time, and returns `R`. Few rows need more vectors
    /// to keep the multiply-add units busy.
    #[inline(always)]
    fn write<F: Step, S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        out: &mut [T],
    ) -> usize {
        let (n, count) = (lanes::<T, S>(simd), self.shape.1);
        let whole = count / (V * n) * (V * n);
        self.write_range::<F, S, R, V>(simd, 0..whole, out);
        if V > 2 {
            self.write_range::<F, S, R, 2>(simd, whole..count, out);
        }
        R
    }

    #[inline(always)]
    #[allow(unsafe_code, reason = "bounds checks would cost a narrow tile a third of its time")]
    fn write_range<F: Step, S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        vectors: Range<usize>,
        out: &mut [T],
    ) {
        let (n, (depth, count), stride) = (lanes::<T, S>(simd), self.shape, self.stride);
        assert!(vectors.end <= count && count <= stride && self.panels.len() == depth * count);
        assert!(self.entries.end <= depth);
        let (out, mut rows) =
            (&mut out[..(R - 1) * stride + count], [&self.rows[0][self.entries.clone()]; R]);
        for r in 0..R {
            rows[r] = &self.rows[r][self.entries.start..][..self.entries.len()];
        }
        let offsets = self.offsets.map(|(rows, columns)| (&rows[..R], &columns[..count]));
        let mut first = vectors.start;
        while first + V * n <= vectors.end {
            let mut totals = [[splat(simd, T::default()); V]; R];
            // SAFETY: first + V n <= count with V even, and each length was checked above.
            unsafe {
                if let (Some((own, theirs)), ..=EARLY_OFFSETS) = (offsets, depth) {
                    for v in 0..V {
                        let theirs =
                            load(simd, theirs.get_unchecked(first + v * n..first + v * n + n));
                        for r in 0..R {
                            totals[r][v] = theirs + own[r];
                        }
                    }
                }
                for k in 0..self.entries.len() {
                    let mut line = totals[0];
                    for v in 0..V {
                        let start = (first + v / 2 * 2 * n) * depth
                            + (2 * (self.entries.start + k) + v % 2) * n;
                        line[v] = load(simd, self.panels.get_unchecked(start..start + n));
                    }
                    for r in 0..R {
                        for v in 0..V {
                            totals[r][v] = F::step(totals[r][v], splat(simd, rows[r][k]), line[v]);
                        }
                    }
                }
                if self.entries.start > 0 {
                    for r in 0..R {
                        for v in 0..V {
                            let start = r * stride + first + v * n;
                            totals[r][v] += load(simd, out.get_unchecked(start..start + n));
                        }
                    }
                }
                if let (Some((own, theirs)), true) = (offsets, depth > EARLY_OFFSETS) {
                    for v in 0..V {
                        let theirs =
                            load(simd, theirs.get_unchecked(first + v * n..first + v * n + n));
                        for r in 0..R {
                            totals[r][v] += theirs + own[r];
                        }
                    }
                }
                for r in 0..R {
                    for v in 0..V {
                        let start = r * stride + first + v * n;
                        totals[r][v].store_slice(out.get_unchecked_mut(start..start + n));
                    }
                }
            }
            first += V * n;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dots_match_the_definition_for_ragged_shapes() {
        let (depth, count) = (7, 45);
        let data: Vec<f64> = (0..count * depth).map(|i| ((i * 37) % 11) as f64 - 5.0).collect();
        let vectors: Vec<&[f64]> = data.chunks(depth).collect();
        let mut panels = Panels::zeroed(count, depth);
        panels.set(0, &vectors[..3]);
        panels.set(3, &vectors[3..]);
        assert!(panels.get(21).eq(vectors[21].iter().copied()));
        for rows in 1..=13 {
            let mut out = vec![0.0; rows * 64];
            panels.dots(&vectors[..rows], 0..count, None, &mut out, 64);
            for (r, c) in (0..rows).flat_map(|r| (0..count).map(move |c| (r, c))) {
                let expected: f64 = vectors[r].iter().zip(vectors[c]).map(|(a, b)| a * b).sum();
                assert_eq!(out[r * 64 + c], expected);
            }
        }
    }
}
