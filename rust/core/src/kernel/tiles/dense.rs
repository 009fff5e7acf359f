//! The tile for dense rows.

use std::sync::Arc;

use oxsvm_simd::{Aligned, Panels, Real, Strided, TILE_ROWS};

use crate::Result;
use crate::kernel::formula::PADDING;
use crate::kernel::transform::{Rows, Transform};
use crate::kernel::{Sink, TileValues, Vectors};
use oxsvm_simd::spans;

/// Narrow rows come few at a time, so that the tile stays in the first-level cache. Wide ones come
/// many at a time, so that each panel fetched from further out does more work.
const NARROW_HEIGHT: usize = 2 * TILE_ROWS;
const WIDE_HEIGHT: usize = 8 * TILE_ROWS;
const WIDE: usize = 48;

/// Columns in a tile: a kilobyte of values a row.
pub(in crate::kernel) fn span<T>() -> usize {
    1024 / size_of::<T>()
}

pub(in crate::kernel) struct Columns<T> {
    pub transform: Arc<Transform>,
    panels: Panels<T>,
    norms: Aligned<T>,
    count: usize,
}

impl<T: Real> Columns<T> {
    pub fn new(transform: Arc<Transform>, source: &Vectors, samples: &[u32]) -> Result<Self> {
        let count = samples.len();
        let mut panels = Panels::zeroed(count, transform.width);
        let (mut norms, mut scratch) = (Aligned::zeroed(count + PADDING), Rows::default());
        for span in spans(count, 32) {
            let fetched = source.fetch(&transform, &samples[span.clone()], &mut scratch)?;
            let mut lines = [&[][..]; 32];
            for i in 0..span.len() {
                lines[i] = fetched.get(i).values;
                norms[span.start + i] = fetched.rows.norms[fetched.place(i)];
            }
            panels.set(span.start, &lines[..span.len()]);
        }
        Ok(Self { transform, panels, norms, count })
    }

    pub fn sweep(&self, source: &Vectors, rows: &[u32], fused: bool, sink: Sink<T>) -> Result<()> {
        let height = if self.transform.width < WIDE { NARROW_HEIGHT } else { WIDE_HEIGHT };
        let stride = span::<T>();
        let (mut values, mut scratch) =
            (Aligned::zeroed(height.min(rows.len()) * stride), Rows::default());
        for span in spans(rows.len(), height) {
            let fetched = source.fetch(&self.transform, &rows[span.clone()], &mut scratch)?;
            let (mut lines, mut norms) = ([&[][..]; WIDE_HEIGHT], [T::default(); WIDE_HEIGHT]);
            for i in 0..span.len() {
                lines[i] = fetched.get(i).values;
                norms[i] = fetched.rows.norms[fetched.place(i)];
            }
            let (lines, norms) = (&lines[..span.len()], &norms[..span.len()]);
            for columns in spans(self.count, stride) {
                let offsets = self.transform.formula.offsets(norms, &self.norms[columns.start..]);
                self.panels.dots(lines, columns.clone(), offsets, &mut values, stride);
                let half_distance = |row: usize, column: usize| {
                    let pairs = lines[row].iter().zip(self.panels.get(columns.start + column));
                    0.5 * pairs.map(|(&a, b)| (a - b).wide().powi(2)).sum::<f64>()
                };
                let norms = (norms, &self.norms[columns.clone()]);
                let exponents = self.transform.formula.activate(
                    Strided { values: &mut values, stride },
                    norms,
                    &half_distance,
                    fused,
                );
                sink(TileValues {
                    exponents,
                    ..TileValues::new(span.clone(), columns, &values, stride)
                })?;
            }
        }
        Ok(())
    }
}
