//! Standard kernels on sparse rows.

use std::ops::Range;
use std::sync::Arc;

use oxsvm_simd::{
    Aligned, Entries, INDEX_SPAN, LARGEST_SET, Multiply, Postings, Real, SET_SPAN, Strided,
    count_shared, fold_sparse, sparse_span,
};

use crate::Result;
use crate::kernel::formula::PADDING;
use crate::kernel::transform::{Rows, Transform};
use crate::kernel::{Sink, TileValues, Vectors};
use crate::plan::tile::indexes;
use crate::runtime::map;
use oxsvm_simd::spans;

/// Rows in an indexed tile: few, to stay in the first-level cache.
const INDEX_HEIGHT: usize = 8;
/// Cycles to index an entry.
const INDEXING_CYCLES: f64 = 20.0;

pub(in crate::kernel) struct Columns<T> {
    pub transform: Arc<Transform>,
    rows: Rows<T>,
    /// Whether each is a set that is small enough to count in.
    are_sets: bool,
    /// One for each panel, or none.
    indexes: Vec<Postings<T>>,
}

impl<T: Real> Columns<T> {
    pub fn new(transform: Arc<Transform>, source: &Vectors, samples: &[u32]) -> Result<Self> {
        let (mut rows, mut scratch) = (Rows::default(), Rows::default());
        let mut are_sets = true;
        for samples in samples.chunks(256) {
            let fetched = source.fetch::<T>(&transform, samples, &mut scratch)?;
            for place in (0..samples.len()).map(|i| fetched.place(i)) {
                let (features, values) = fetched.rows.sparse.get(place);
                rows.sparse.push_row(features, values.iter().copied());
                are_sets &=
                    fetched.rows.sets.get(place) == Some(&true) && features.len() <= LARGEST_SET;
                rows.norms.push(fetched.rows.norms[place]);
            }
        }
        rows.norms.resize(samples.len() + PADDING, T::default());
        let entries = rows.sparse.values.len();
        let indexed = if !are_sets && indexes(samples.len(), entries, transform.width) {
            samples.len()
        } else {
            0
        };
        let index = |span: Range<usize>| {
            Ok(Postings::new(span.map(|j| rows.sparse.get(j)), transform.width))
        };
        let cycles = INDEXING_CYCLES * entries as f64;
        let indexes = map(cycles, spans(indexed, INDEX_SPAN), index)?;
        Ok(Self { transform, rows, are_sets, indexes })
    }

    pub fn span(&self) -> usize {
        if self.indexes.is_empty() { sparse_span::<T>(self.transform.width) } else { INDEX_SPAN }
    }

    pub fn sweep(&self, source: &Vectors, rows: &[u32], fused: bool, sink: Sink<T>) -> Result<()> {
        let mut scratch = Rows::default();
        let fetched = source.fetch(&self.transform, rows, &mut scratch)?;
        let places = Vec::from_iter((0..rows.len()).map(|i| fetched.place(i)));
        let is_set = |place: usize| self.are_sets && fetched.rows.sets.get(place) == Some(&true);
        let mut first = 0;
        for run in places.chunk_by(|&a, &b| is_set(a) == is_set(b)) {
            let (lines, norms): (Vec<_>, Vec<_>) =
                run.iter().map(|&i| (fetched.rows.sparse.get(i), fetched.rows.norms[i])).unzip();
            self.sweep_run(&lines, &norms, is_set(run[0]), fused, &mut |tile| {
                sink(tile.lowered(first))
            })?;
            first += run.len();
        }
        Ok(())
    }

    fn sweep_run(
        &self,
        lines: &[Entries<T>],
        norms: &[T],
        are_sets: bool,
        fused: bool,
        sink: Sink<T>,
    ) -> Result<()> {
        let (Transform { formula, width, indicator, .. }, packed) =
            (&*self.transform, &self.rows.sparse);
        let stride = if are_sets { SET_SPAN } else { self.span() };
        let offsets = formula.offsets(norms, &self.rows.norms);
        let mut finish = |rows: Range<usize>, columns: Range<usize>, values: &mut [T]| {
            let distance =
                |r, c| half_distance(lines[rows.start + r], packed.get(columns.start + c));
            let norms = (&norms[rows.clone()], &self.rows.norms[columns.clone()]);
            let exponents = formula.activate(Strided { values, stride }, norms, &distance, fused);
            sink(TileValues { exponents, ..TileValues::new(rows, columns, values, stride) })
        };
        if let Some(indicator) = indicator.filter(|_| are_sets) {
            let sets = Vec::from_iter(lines.iter().map(|line| line.0));
            let entry = T::of(indicator * formula.scale());
            let columns = (packed.count(), |column| packed.get(column).0);
            return count_shared(&sets, columns, (*width, entry * entry), offsets, &mut finish);
        }
        if !self.indexes.is_empty() {
            let mut values = Aligned::zeroed(INDEX_HEIGHT.min(lines.len()) * stride);
            for (index, columns) in self.indexes.iter().zip(spans(packed.count(), stride)) {
                for rows in spans(lines.len(), INDEX_HEIGHT) {
                    let offsets =
                        offsets.map(|(own, other)| (&own[rows.start..], &other[columns.start..]));
                    index.dots(&lines[rows.clone()], offsets, &mut values, stride);
                    finish(rows, columns.clone(), &mut values)?;
                }
            }
            return Ok(());
        }
        let columns = (packed.count(), |column| packed.get(column));
        fold_sparse::<T, Multiply, _>(lines, columns, *width, offsets, &mut finish)
    }
}

fn half_distance<T: Real>(a: Entries<T>, b: Entries<T>) -> f64 {
    0.5 * oxsvm_simd::differences(a, b).map(|x| x * x).sum::<f64>()
}
