//! Kernel values that are already in memory: a precomputed matrix, or a Gram matrix of our own.

use oxsvm_plugin::{Layout, Matrix, Values};
use oxsvm_simd::{Real, prefetch};

use super::{AlignedRuns, Sink, Term, TileValues, spans};
use crate::Result;
use crate::runtime::{Run, for_each, task_rows};

pub struct Precomputed<'a> {
    /// Dense, in either order.
    pub matrix: Matrix<'a>,
    /// The row and column of each sample, if not its own number.
    pub indices: Option<&'a [u32]>,
}

/// Runs of neighbouring offsets this long, on average, are read as slices.
const LONG_RUN: usize = 12;

/// Offsets to read from many rows.
pub struct GatherIndex {
    each: Vec<usize>,
    /// The same as (first index, first offset, length), if the runs are long.
    runs: Option<Vec<(usize, usize, usize)>>,
}

impl GatherIndex {
    pub fn new(each: Vec<usize>) -> Self {
        let (mut runs, mut index) = (Vec::new(), 0);
        for run in each.chunk_by(|a, b| a + 1 == *b).take(each.len() / LONG_RUN) {
            runs.push((index, run[0], run.len()));
            index += run.len();
        }
        Self { runs: (index == each.len()).then_some(runs), each }
    }

    #[inline(always)]
    pub fn read<T: Real, U: Real>(&self, row: &[U], out: &mut [T]) {
        let Some(runs) = &self.runs else {
            return out
                .iter_mut()
                .zip(&self.each)
                .for_each(|(out, &at)| *out = T::of(row[at].wide()));
        };
        for &(index, offset, len) in runs {
            let pairs = out[index..][..len].iter_mut().zip(&row[offset..]);
            pairs.for_each(|(out, x)| *out = T::of(x.wide()));
        }
    }
}

impl Precomputed<'_> {
    fn index_of(&self, sample: u32) -> usize {
        self.indices.map_or(sample, |indices| indices[sample as usize]) as usize
    }

    /// A sample's index, times the step between rows and times the step between columns.
    fn offsets(&self, sample: u32) -> (usize, usize) {
        let index = self.index_of(sample);
        match self.matrix.layout {
            Layout::ColumnMajor => (index, index * self.matrix.rows),
            _ => (index * self.matrix.columns, index),
        }
    }

    pub fn locate(&self, samples: &[u32]) -> GatherIndex {
        GatherIndex::new(samples.iter().map(|&sample| self.offsets(sample).1).collect())
    }

    /// Writes some columns of a sample's row.
    #[inline(always)]
    pub fn read<T: Real>(&self, sample: u32, columns: &GatherIndex, out: &mut [T]) {
        let start = self.offsets(sample).0;
        match self.matrix.values {
            Values::Single(values) => columns.read(&values[start..], out),
            Values::Double(values) => columns.read(&values[start..], out),
        }
    }

    /// Starts fetching scattered columns, each of which is a trip to main memory.
    fn prefetch(&self, sample: u32, columns: &GatherIndex) {
        let start = self.offsets(sample).0;
        let scattered = if columns.runs.is_none() { &columns.each[..] } else { &[] };
        match self.matrix.values {
            Values::Single(values) => {
                scattered.iter().for_each(|at| prefetch(&values[start + at..][..1]))
            }
            Values::Double(values) => {
                scattered.iter().for_each(|at| prefetch(&values[start + at..][..1]))
            }
        }
    }

    pub(super) fn diagonal(&self, sample: u32) -> f64 {
        let (row, column) = self.offsets(sample);
        match self.matrix.values {
            Values::Single(values) => values[row + column].into(),
            Values::Double(values) => values[row + column],
        }
    }

    pub(super) fn sweep<T: Real>(
        &self,
        rows: &[u32],
        samples: &[u32],
        sink: Sink<T>,
    ) -> Result<()> {
        let (indices, stride) = (self.locate(samples), samples.len().max(1));
        let mut values = vec![T::default(); 4 * stride];
        for span in spans(rows.len(), 4) {
            for (line, row) in values.chunks_mut(stride).zip(span.clone()) {
                rows.get(row + 2).into_iter().for_each(|&later| self.prefetch(later, &indices));
                self.read(rows[row], &indices, line);
            }
            sink(TileValues::new(span, 0..samples.len(), &values, stride))?;
        }
        Ok(())
    }

    /// Reads the terms' own rows or columns, whichever lie in one piece, which symmetry allows.
    pub(super) fn add_product(
        &self,
        rows: &[u32],
        terms: &[Term],
        out: &mut [f64],
        run: &Run,
    ) -> Result<()> {
        let height = task_rows(rows.len(), 512, 2048);
        let cycles = (rows.len() * terms.len()) as f64;
        for_each(cycles, rows.chunks(height).zip(out.chunks_mut(height)), |(rows, out)| {
            let mut runs = AlignedRuns::default();
            runs.extend(rows.iter().map(|&row| self.index_of(row)));
            let sums = match self.matrix.values {
                Values::Single(values) => runs.product(&self.lines(&values[..], terms)),
                Values::Double(values) => runs.product(&self.lines(&values[..], terms)),
            };
            out.iter_mut().zip(&runs.slots).for_each(|(out, &slot)| *out += sums[slot]);
            run.check()
        })
    }

    fn lines<'v, T>(&self, values: &'v [T], terms: &[Term]) -> Vec<(&'v [T], f64)> {
        let width = self.matrix.columns;
        terms
            .iter()
            .map(|term| (&values[self.index_of(term.0) * width..][..width], term.1))
            .collect()
    }
}
