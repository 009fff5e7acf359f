//! Kernel values that are already in memory: a precomputed matrix, or a table of our own.

use oxsvm_plugin::{Layout, Matrix, Values};
use oxsvm_simd::Real;

use super::{Sink, Tile, spans};
use crate::Result;
use crate::run::{Run, for_each, task_rows};

pub struct Lookup<'a> {
    /// Dense, in either order.
    pub matrix: Matrix<'a>,
    /// The row and column of each sample, if not its own number.
    pub places: Option<&'a [u32]>,
}

/// Runs of neighbouring places this long, on average, are read as slices.
const LONG_RUN: usize = 16;

/// Places, and the same as (first index, first place, length) if they come in long runs.
struct Places {
    each: Vec<u32>,
    runs: Option<Vec<(usize, usize, usize)>>,
}

impl Lookup<'_> {
    fn place(&self, sample: u32) -> u32 {
        self.places.map_or(sample, |places| places[sample as usize])
    }

    fn locate(&self, samples: &[u32]) -> Places {
        let each: Vec<u32> = samples.iter().map(|&sample| self.place(sample)).collect();
        let (mut runs, mut index) = (Vec::new(), 0);
        for run in each.chunk_by(|a, b| a + 1 == *b).take(each.len() / LONG_RUN) {
            runs.push((index, run[0] as usize, run.len()));
            index += run.len();
        }
        Places { runs: (index == each.len()).then_some(runs), each }
    }

    /// Calls `merge(&mut out[i], K(sample, places[i]))`.
    #[inline(always)]
    fn read<T>(&self, sample: u32, places: &Places, out: &mut [T], merge: impl Fn(&mut T, f64)) {
        match self.matrix.values {
            Values::Single(values) => self.read_from(&values, sample, places, out, merge),
            Values::Double(values) => self.read_from(&values, sample, places, out, merge),
        }
    }

    #[inline(always)]
    fn read_from<T, U: Real>(
        &self,
        values: &[U],
        sample: u32,
        places: &Places,
        out: &mut [T],
        merge: impl Fn(&mut T, f64),
    ) {
        let row = self.place(sample) as usize;
        if let Layout::ColumnMajor = self.matrix.layout {
            let at = |place: u32| values[place as usize * self.matrix.rows + row].wide();
            return out
                .iter_mut()
                .zip(&places.each)
                .for_each(|(out, &place)| merge(out, at(place)));
        }
        let line = &values[self.matrix.span(row)];
        match &places.runs {
            Some(runs) => runs.iter().for_each(|&(index, place, len)| {
                out[index..][..len]
                    .iter_mut()
                    .zip(&line[place..])
                    .for_each(|(out, x)| merge(out, x.wide()));
            }),
            None => out
                .iter_mut()
                .zip(&places.each)
                .for_each(|(out, &j)| merge(out, line[j as usize].wide())),
        }
    }

    pub(super) fn sweep<T: Real>(
        &self,
        rows: &[u32],
        samples: &[u32],
        sink: Sink<T>,
    ) -> Result<()> {
        let (places, stride) = (self.locate(samples), samples.len().max(1));
        let mut values = vec![T::default(); 4 * stride];
        for span in spans(rows.len(), 4) {
            for (line, &row) in values.chunks_mut(stride).zip(&rows[span.clone()]) {
                self.read(row, &places, line, |out, x| *out = T::of(x));
            }
            sink(Tile { rows: span, columns: 0..samples.len(), values: &values, stride })?;
        }
        Ok(())
    }

    /// Reads along the terms' own rows, which symmetry allows.
    pub(super) fn add_product(
        &self,
        rows: &[u32],
        terms: &[(u32, f64)],
        out: &mut [f64],
        run: &Run,
    ) -> Result<()> {
        let height = task_rows(rows.len(), 512, 2048);
        let cycles = (rows.len() * terms.len()) as f64;
        for_each(cycles, rows.chunks(height).zip(out.chunks_mut(height)), |(rows, out)| {
            let places = self.locate(rows);
            oxsvm_simd::vectorized!(_ => for &(sample, factor) in terms {
                self.read(sample, &places, out, |out, x| *out += factor * x);
            });
            run.check()
        })
    }
}
