//! Kernels bound to samples.
//!
//! There is one way to get values: pack some samples as [`Columns`], then [`Gram::sweep`] rows past
//! them, and take each [`TileValues`] of values while it is still in the first-level cache. Only this
//! module knows how samples are stored.

mod combined;
mod external;
mod formula;
mod gauss_transform;
mod precomputed;
mod products;
mod runs;
mod square;
mod tiles;
mod transform;
mod vectors;

use std::ops::Range;
use std::sync::Arc;

pub use combined::{Map, Operator};
pub use external::BlockFunction;
pub(crate) use external::plugin_height;
pub use formula::Formula;
use oxsvm_plugin::Prepared;
use oxsvm_simd::{Real, spans};
pub use precomputed::{GatherIndex, Precomputed};
pub use runs::{AlignedRun, AlignedRuns, GRAIN};
use tiles::{dense, quantised, sparse};
pub use vectors::Vectors;
pub(crate) use vectors::{Extent, LARGEST_SINGLE_BOUND};

use crate::plan::Tile;
use crate::{Error, Result};

/// A sample, and the factor on its kernel row.
pub type Term = (u32, f64);

/// Columns that a function, or the two parts of a combined kernel, are evaluated on at a time.
const SPAN: usize = 512;

/// A kernel together with the samples that its rows stand for.
#[expect(clippy::large_enum_variant, reason = "a call has a few, and most are the large one")]
pub enum Gram<'a> {
    Vectors(Vectors<'a>),
    Plugin(Arc<Prepared>),
    Function(BlockFunction),
    Precomputed(Precomputed<'a>),
    Constant(f64),
    Combined(Operator, Box<[Gram<'a>; 2]>),
    Mapped(Map<'a>, Box<Gram<'a>>),
}

/// Samples packed to be the columns of blocks. It borrows nothing, so a model can keep it.
pub struct Columns<T> {
    samples: Vec<u32>,
    packed: Packed<T>,
    fused: bool,
}

enum Packed<T> {
    Dense(dense::Columns<T>),
    Sparse(sparse::Columns<T>),
    Quantised(quantised::Columns<T>),
    Plugin(Arc<Prepared>),
    /// The rows' side needs the sample numbers alone.
    Numbers,
    Combined(Vec<[Columns<T>; 2]>),
    Mapped(Box<Columns<T>>, Vec<f64>),
}

impl<T: Real> Columns<T> {
    /// Tiles start at multiples of this many columns, and end at one or at the last column.
    pub fn grain(&self) -> usize {
        match &self.packed {
            Packed::Dense(_) | Packed::Quantised(_) => dense::span::<T>(),
            Packed::Sparse(packed) => packed.span(),
            Packed::Plugin(data) => external::plugin_span(data),
            Packed::Numbers | Packed::Combined(_) => SPAN,
            Packed::Mapped(inner, _) => inner.grain(),
        }
    }

    /// Promises that tiles will only be read by one [`TileValues::add_dots`] each, which can then take
    /// the RBF kernel's exponential on the way and save a pass.
    pub(crate) fn fused(self) -> Self {
        Self { fused: true, ..self }
    }

    /// The [`Formula::error_bound`] of each of `rows`, for a standard kernel.
    pub(crate) fn error_bounds(&self, source: &Gram, rows: &[u32]) -> Result<Vec<f64>> {
        let (vectors, transform) = match (source, &self.packed) {
            (Gram::Vectors(vectors), Packed::Dense(packed)) => (vectors, &packed.transform),
            (Gram::Vectors(vectors), Packed::Sparse(packed)) => (vectors, &packed.transform),
            (Gram::Vectors(vectors), Packed::Quantised(packed)) => (vectors, &packed.transform),
            _ => return Err(Error::Invalid("The kernel is not the one that was fitted.".into())),
        };
        let norms = vectors.norms(transform, rows)?;
        Ok(norms.into_iter().map(|norm| transform.formula.error_bound(-norm)).collect())
    }

    pub fn count(&self) -> usize {
        self.samples.len()
    }
}

/// Kernel values for a range of the swept rows and a range of the packed columns.
pub struct TileValues<'a, T> {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    values: &'a [T],
    stride: usize,
    /// Whether the values have yet to be raised as powers of 2.
    exponents: bool,
}

impl<'a, T> TileValues<'a, T> {
    fn new(rows: Range<usize>, columns: Range<usize>, values: &'a [T], stride: usize) -> Self {
        Self { rows, columns, values, stride, exponents: false }
    }

    /// The same values, for a sweep that has `rows` more in front.
    fn lowered(self, rows: usize) -> Self {
        Self { rows: self.rows.start + rows..self.rows.end + rows, ..self }
    }

    /// The values of one of `self.rows`.
    #[inline(always)]
    pub fn line(&self, row: usize) -> &'a [T] {
        &self.values[(row - self.rows.start) * self.stride..][..self.columns.len()]
    }
}

/// Takes tiles. For each row they come in column order, cut at places that the rows do not affect.
pub type Sink<'a, T> = &'a mut dyn FnMut(TileValues<T>) -> Result<()>;

impl Gram<'_> {
    pub fn columns<T: Real>(&self, samples: &[u32]) -> Result<Columns<T>> {
        let packed = match self {
            Self::Vectors(vectors) => vectors.pack(samples)?,
            Self::Plugin(data) => Packed::Plugin(data.clone()),
            Self::Mapped(map, inner) => {
                Packed::Mapped(Box::new(inner.columns(samples)?), map.offsets(samples))
            }
            Self::Function(_) | Self::Precomputed(_) | Self::Constant(_) => Packed::Numbers,
            Self::Combined(_, parts) => {
                let pack = |span| Ok([parts[0].columns(span)?, parts[1].columns(span)?]);
                Packed::Combined(samples.chunks(SPAN).map(pack).collect::<Result<_>>()?)
            }
        };
        Ok(Columns { samples: samples.to_vec(), packed, fused: false })
    }

    /// Gives `sink` the kernel between `rows` of these samples and `columns`, which come from the
    /// same kernel on these samples or on others.
    pub fn sweep<T: Real>(&self, rows: &[u32], columns: &Columns<T>, sink: Sink<T>) -> Result<()> {
        let samples = &columns.samples[..];
        match (self, &columns.packed) {
            (Self::Vectors(vectors), Packed::Dense(packed)) => {
                packed.sweep(vectors, rows, columns.fused, sink)
            }
            (Self::Vectors(vectors), Packed::Sparse(packed)) => {
                packed.sweep(vectors, rows, columns.fused, sink)
            }
            (Self::Vectors(vectors), Packed::Quantised(packed)) => {
                packed.sweep(vectors, vectors.known_quantised::<T>(), rows, sink)
            }
            (Self::Plugin(data), Packed::Plugin(other)) => {
                external::sweep_plugin(data, rows, other, samples, sink)
            }
            (Self::Function(function), _) => {
                external::sweep_function(function, rows, samples, sink)
            }
            (Self::Precomputed(precomputed), _) => precomputed.sweep(rows, samples, sink),
            (Self::Constant(value), _) => {
                let values = &vec![T::of(*value); samples.len()];
                sink(TileValues::new(0..rows.len(), 0..samples.len(), values, 0))
            }
            (Self::Combined(operator, parts), Packed::Combined(packed)) => {
                operator.sweep(parts, rows, packed, sink)
            }
            (Self::Mapped(map, inner), Packed::Mapped(packed, offsets)) => {
                map.sweep(inner, rows, packed, offsets, sink)
            }
            _ => Err(Error::Invalid("The kernel is not the one that was fitted.".into())),
        }
    }

    /// Roughly how many cycles a single-precision value takes.
    pub fn cost(&self) -> f64 {
        match self {
            Self::Vectors(vectors) => vectors.cost(),
            Self::Plugin(data) => data.cost(),
            Self::Function(_) => external::FUNCTION_COST,
            Self::Precomputed(_) => 1.0,
            Self::Constant(_) => 0.5,
            Self::Combined(_, parts) => parts[0].cost() + parts[1].cost(),
            Self::Mapped(_, inner) => inner.cost() + 2.0,
        }
    }

    /// The cycles that `values` kernel values take, as far as threads can share them.
    pub fn shareable_cycles(&self, values: f64) -> f64 {
        if self.calls_back() { 0.0 } else { values * self.cost() }
    }

    /// Whether it runs the caller's code, which stays on the caller's thread.
    pub fn calls_back(&self) -> bool {
        match self {
            Self::Function(_) => true,
            Self::Combined(_, parts) => parts.iter().any(Self::calls_back),
            Self::Mapped(_, inner) => inner.calls_back(),
            _ => false,
        }
    }

    pub fn tile(&self) -> Tile {
        match self {
            Self::Vectors(vectors) => vectors.tile(),
            Self::Plugin(_) => Tile::Plugin,
            Self::Function(_) => Tile::Function,
            Self::Precomputed(_) => Tile::Precomputed,
            Self::Constant(_) | Self::Combined(..) | Self::Mapped(..) => Tile::Combined,
        }
    }

    /// K(x, x) for each of `samples`, up to rounding.
    pub fn diagonal(&self, samples: &[u32]) -> Result<Vec<f64>> {
        match self {
            Self::Vectors(vectors) => vectors.diagonal(samples),
            Self::Precomputed(precomputed) => {
                Ok(samples.iter().map(|&sample| precomputed.diagonal(sample)).collect())
            }
            Self::Plugin(data) => Ok(data.diagonal(samples)?),
            Self::Function(function) => external::function_diagonal(function, samples),
            Self::Constant(value) => Ok(vec![*value; samples.len()]),
            Self::Mapped(map, inner) => {
                Ok(inner.diagonal(samples)?.into_iter().map(|x| map.diagonal(x)).collect())
            }
            Self::Combined(operator, parts) => {
                Ok(operator.join(parts[0].diagonal(samples)?, &parts[1].diagonal(samples)?))
            }
        }
    }

    /// The vectors, if the kernel is their dot product.
    pub fn linear(&self) -> Option<&Vectors<'_>> {
        match self {
            Self::Vectors(vectors) if vectors.formula.is_linear() => Some(vectors),
            _ => None,
        }
    }
}
