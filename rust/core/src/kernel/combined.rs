//! Kernels made of others: sums, products, and functions of one kernel's values.

use oxsvm_simd::{Real, exp2_in_place, spans, vectorized};

use super::{Columns, Gram, SPAN, Sink, TileValues};
use crate::Result;

#[derive(Clone, Copy)]
pub enum Operator {
    Sum,
    Product,
}

impl Operator {
    #[inline(always)]
    fn apply<T: Real>(self, values: &mut [T], others: &[T]) {
        let pairs = values.iter_mut().zip(others);
        match self {
            Self::Sum => pairs.for_each(|(value, &other)| *value += other),
            Self::Product => pairs.for_each(|(value, &other)| *value *= other),
        }
    }

    pub(crate) fn join(self, mut values: Vec<f64>, others: &[f64]) -> Vec<f64> {
        self.apply(&mut values, others);
        values
    }

    pub(super) fn sweep<T: Real>(
        self,
        parts: &[Gram; 2],
        rows: &[u32],
        packed: &[[Columns<T>; 2]],
        sink: Sink<T>,
    ) -> Result<()> {
        let mut values = Vec::new();
        for span in spans(rows.len(), 256) {
            for (index, [first, second]) in packed.iter().enumerate() {
                let (rows, stride) = (&rows[span.clone()], first.count());
                values.resize(rows.len() * stride, T::default());
                parts[0].write(rows, first, &mut values, stride)?;
                parts[1].sweep(rows, second, &mut |tile| {
                    for row in tile.rows.clone() {
                        self.apply(
                            &mut values[row * stride + tile.columns.start..],
                            tile.line(row),
                        );
                    }
                    Ok(())
                })?;
                sink(TileValues::new(
                    span.clone(),
                    index * SPAN..index * SPAN + stride,
                    &values,
                    stride,
                ))?;
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub enum Map<'a> {
    Power(i32),
    /// Of the distance in the inner kernel's feature space, given its `diagonal` by sample.
    Rbf {
        gamma: f64,
        diagonal: &'a [f64],
    },
}

impl Map<'_> {
    /// What [`Self::sweep`] needs to know of the columns.
    pub(super) fn offsets(self, samples: &[u32]) -> Vec<f64> {
        let Self::Rbf { diagonal, .. } = self else { return vec![] };
        samples.iter().map(|&sample| diagonal[sample as usize]).collect()
    }

    /// From the inner kernel's.
    pub(super) fn diagonal(self, inner: f64) -> f64 {
        if let Self::Power(exponent) = self { inner.powi(exponent) } else { 1.0 }
    }

    /// From the inner kernel's.
    pub(crate) fn error_bound(self, inner: f64) -> f64 {
        match self {
            Self::Power(exponent) => inner.powi(exponent),
            Self::Rbf { gamma, .. } => 1.0 + 2.0 * gamma * inner,
        }
    }

    pub(super) fn sweep<T: Real>(
        self,
        inner: &Gram,
        rows: &[u32],
        packed: &Columns<T>,
        offsets: &[f64],
        sink: Sink<T>,
    ) -> Result<()> {
        let mut values = Vec::new();
        inner.sweep(rows, packed, &mut |tile| {
            let stride = tile.columns.len().max(1);
            values.resize(tile.rows.len() * stride, T::default());
            vectorized!(|_simd| {
                for (row, out) in tile.rows.clone().zip(values.chunks_mut(stride)) {
                    let pairs = out.iter_mut().zip(tile.line(row));
                    match self {
                        Self::Power(exponent) => {
                            pairs.for_each(|(out, x)| *out = T::of(x.wide().powi(exponent)))
                        }
                        Self::Rbf { gamma, diagonal } => {
                            let (own, factor) =
                                (diagonal[rows[row] as usize], -gamma * std::f64::consts::LOG2_E);
                            for ((out, x), other) in pairs.zip(&offsets[tile.columns.start..]) {
                                let square = own + other - 2.0 * x.wide();
                                *out = T::of(factor * if square < 0.0 { 0.0 } else { square });
                            }
                        }
                    }
                }
            });
            if let Self::Rbf { .. } = self {
                exp2_in_place(&mut values, 1.0);
            }
            sink(TileValues::new(tile.rows, tile.columns, &values, stride))
        })
    }
}

impl Gram<'_> {
    /// The kernels that this is a weighted sum of, with their weights.
    pub(crate) fn summands(&self) -> Vec<(f64, &Self)> {
        match self {
            Self::Combined(Operator::Sum, parts) => parts.iter().flat_map(Self::summands).collect(),
            Self::Combined(Operator::Product, parts)
                if let [part, Self::Constant(scale)] = &**parts =>
            {
                part.summands().into_iter().map(|(weight, part)| (scale * weight, part)).collect()
            }
            _ => vec![(1.0, self)],
        }
    }

    /// Whether it is a weighted sum in which a plugin might collapse its own terms.
    pub(crate) fn splits(&self) -> bool {
        matches!(self, Self::Combined(..))
            && self.summands().iter().any(|part| matches!(part.1, Self::Plugin(_)))
    }
}
