//! Standard kernels on sparse rows.

use std::sync::Arc;

use oxsvm_simd::{Entries, Multiply, Real, fold_sparse, sparse_span};

use super::formula::PADDING;
use super::frame::{Frame, Rows};
use super::{Sink, Tile, Vectors};
use crate::Result;

pub(super) struct Columns<T> {
    frame: Arc<Frame>,
    rows: Rows<T>,
}

impl<T: Real> Columns<T> {
    pub fn new(frame: Arc<Frame>, source: &Vectors, samples: &[u32]) -> Result<Self> {
        let (mut rows, mut scratch) = (Rows::default(), Rows::default());
        for samples in samples.chunks(256) {
            let fetched = source.fetch::<T>(&frame, samples, &mut scratch)?;
            for place in (0..samples.len()).map(|i| fetched.place(i)) {
                let (features, values) = fetched.rows.sparse.get(place);
                rows.sparse.features.extend_from_slice(features);
                rows.sparse.values.extend_from_slice(values);
                rows.sparse.end_row();
                rows.norms.push(fetched.rows.norms[place]);
            }
        }
        rows.norms.resize(samples.len() + PADDING, T::default());
        Ok(Self { frame, rows })
    }

    pub fn span(&self) -> usize {
        sparse_span::<T>(self.frame.width)
    }

    pub fn sweep(&self, source: &Vectors, rows: &[u32], fused: bool, sink: Sink<T>) -> Result<()> {
        let mut scratch = Rows::default();
        let fetched = source.fetch(&self.frame, rows, &mut scratch)?;
        let places = (0..rows.len()).map(|i| fetched.place(i));
        let (lines, norms): (Vec<_>, Vec<_>) =
            places.map(|i| (fetched.rows.sparse.get(i), fetched.rows.norms[i])).unzip();
        let (packed, stride) = (&self.rows.sparse, self.span());
        let columns = (packed.count(), |column| packed.get(column));
        let offsets = self.frame.formula.offsets(&norms, &self.rows.norms);
        fold_sparse::<T, Multiply, _>(
            &lines,
            columns,
            self.frame.width,
            offsets,
            &mut |rows, columns, values| {
                let distance =
                    |r, c| half_distance(lines[rows.start + r], packed.get(columns.start + c));
                let norms = (&norms[rows.clone()], &self.rows.norms[columns.clone()]);
                let exponents =
                    self.frame.formula.activate((values, stride), norms, &distance, fused);
                sink(Tile { exponents, ..Tile::new(rows, columns, values, stride) })
            },
        )
    }
}

fn half_distance<T: Real>(a: Entries<T>, b: Entries<T>) -> f64 {
    let mut others = b.0.iter().zip(b.1).peekable();
    let mut sum = 0.0;
    for (feature, x) in a.0.iter().zip(a.1) {
        let mut difference = x.wide();
        while let Some((other, y)) = others.next_if(|(other, _)| *other <= feature) {
            if other == feature {
                difference -= y.wide();
            } else {
                sum += y.wide().powi(2);
            }
        }
        sum += difference * difference;
    }
    0.5 * (sum + others.map(|(_, y)| y.wide().powi(2)).sum::<f64>())
}
