//! The values among one set of samples: one triangle is computed, and the other mirrored.

use oxsvm_simd::{INDEX_SPAN, Real, transpose};

use super::Gram;
use crate::Result;
use crate::plan::tile::mirrors;
use crate::runtime::{Run, for_each};

/// Rows that are computed together.
const STRIP: usize = 64;
/// Cycles to fetch a stored value that lies far from the last.
const GATHER_CYCLES: f64 = 10.0;

impl Gram<'_> {
    /// Writes the values to `out`, whose rows may be padded.
    pub fn fill_square<T: Real>(&self, samples: &[u32], out: &mut [T], run: &Run) -> Result<()> {
        match mirrors(self.tile(), self.cost(), samples.len()) {
            true => self.fill_mirrored(samples, out, run),
            false => self.fill(samples, &self.columns(samples)?, out, run),
        }
    }

    /// The same, from one triangle however cheap the values are.
    pub fn fill_mirrored<T: Real>(&self, samples: &[u32], out: &mut [T], run: &Run) -> Result<()> {
        let stride = out.len() / samples.len().max(1);
        self.fill_upper(samples, out, stride, run)?;
        mirror(out, stride, 0, run)
    }

    /// Writes as many of the first rows as `out` has room for, at least from the diagonal on.
    pub fn fill_upper<T: Real>(
        &self,
        samples: &[u32],
        out: &mut [T],
        stride: usize,
        run: &Run,
    ) -> Result<()> {
        let side = samples.len();
        let strip = match self {
            Self::Function(_) => (side / 8).clamp(16, 4 * STRIP),
            // An index of sparse columns pays best on many, but threads need strips to share.
            _ if self.tile().is_sparse() => {
                (side / 12).next_multiple_of(STRIP).clamp(STRIP, INDEX_SPAN)
            }
            Self::Precomputed(_) => STRIP / 4,
            _ => STRIP,
        };
        let cost = if let Self::Precomputed(_) = self { GATHER_CYCLES } else { self.cost() };
        let cycles = (side * side) as f64 * cost;
        for_each(cycles, out.chunks_mut(strip * stride).enumerate(), |(index, lines)| {
            let (first, own) = (index * strip, &samples[index * strip..][..lines.len() / stride]);
            if let Self::Precomputed(_) = self {
                // Stored values are read fastest along their rows.
                return self.write(
                    own,
                    &self.columns(&samples[first..])?,
                    &mut lines[first..],
                    stride,
                );
            }
            let columns = self.columns::<T>(own)?;
            for start in (first..side).step_by(4096) {
                self.visit(&samples[start..side.min(start + 4096)], &columns, run, |tile| {
                    tile.transpose_to(lines, |column| column * stride + start);
                })?;
            }
            run.report_stored(2.0 * (own.len() * (side - first)) as f64 / (side * side) as f64);
            Ok(())
        })
    }
}

/// Copies the upper triangle to the lower, in the square whose rows `lines` start at row `first`.
fn mirror<T: Real>(lines: &mut [T], stride: usize, first: usize, run: &Run) -> Result<()> {
    let side = lines.len() / stride;
    if side <= 16 {
        for (i, j) in (0..side).flat_map(|i| (0..i).map(move |j| (i, j))) {
            lines[i * stride + first + j] = lines[j * stride + first + i];
        }
        return Ok(());
    }
    let half = (side / 2).next_multiple_of(16);
    let ((top, bottom), cycles) = (lines.split_at_mut(half * stride), (half * half) as f64);
    for_each(cycles, bottom.chunks_mut(STRIP * stride).enumerate(), |(index, lines)| {
        let (count, column) = (lines.len() / stride, first + half + index * STRIP);
        // A cache line's worth of rows at a time, so that each line is written whole.
        for start in (0..half).step_by(16) {
            let line = |i: usize| &top[(start + i) * stride + column..];
            if start + 32 <= half {
                (16..32).for_each(|i| oxsvm_simd::prefetch(&line(i)[..count]));
            }
            transpose((16, count), line, lines, |j| j * stride + first + start);
        }
        run.check()
    })?;
    for_each(cycles, [(top, first), (bottom, first + half)].into_iter(), |(lines, first)| {
        mirror(lines, stride, first, run)
    })
}
