//! A standard kernel on the rows of a matrix.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use oxsvm_plugin::{Matrix, RowBuffer};
use oxsvm_simd::{Real, dot, vectorized};

use super::frame::{Frame, Rows};
use super::grid::{self, Grid};
use super::{Formula, Packed, dense, sparse};
use crate::Result;
use crate::linear::Hyperplane;
use crate::linear::rows::{add_row, dot_row};
use crate::run::{Run, for_each};

/// Beyond this roughness, single precision leaves an RBF or sigmoid value under three digits.
const ROUGHEST_SINGLE: f64 = 1e4;

pub struct Vectors<'a> {
    pub matrix: Matrix<'a>,
    pub formula: Formula,
    frame: OnceLock<Arc<Frame>>,
    /// The one packed copy, kept for training. Without it rows are converted as they are swept.
    single: OnceLock<Rows<f32>>,
    /// The same in double precision: instead, or as well if it is small and will be read often.
    double: OnceLock<Rows<f64>>,
    /// The packed copy instead, if the values lie on a grid.
    grid: OnceLock<Option<Grid>>,
}

/// Converted rows and, for each that was asked for, its place among them.
pub(super) struct Fetched<'a, T> {
    pub rows: &'a Rows<T>,
    places: Option<&'a [u32]>,
}

impl<T> Fetched<'_, T> {
    #[inline(always)]
    pub fn place(&self, index: usize) -> usize {
        self.places.map_or(index, |places| places[index] as usize)
    }
}

impl<'a> Vectors<'a> {
    pub fn new(formula: Formula, matrix: Matrix<'a>) -> Self {
        Self {
            matrix,
            formula,
            frame: OnceLock::new(),
            single: OnceLock::new(),
            double: OnceLock::new(),
            grid: OnceLock::new(),
        }
    }

    fn frame(&self) -> &Arc<Frame> {
        self.frame.get_or_init(|| Arc::new(Frame::new(self.formula, &self.matrix)))
    }

    fn grid(&self) -> Option<&Grid> {
        self.grid.get_or_init(|| Grid::find(self.frame(), &self.matrix)).as_ref()
    }

    /// The grid, if these samples have been packed as columns and have one.
    pub(super) fn known_grid(&self) -> Option<&Grid> {
        self.grid.get()?.as_ref()
    }

    pub(super) fn is_dense(&self) -> bool {
        !self.frame().sparse
    }

    pub(super) fn diagonal(&self, samples: &[u32]) -> Result<Vec<f64>> {
        if let Formula::Rbf { .. } = self.formula {
            return Ok(vec![1.0; samples.len()]);
        }
        let norms = self.norms(samples)?;
        let mut values: Vec<f64> = norms.into_iter().map(|norm| -2.0 * norm).collect();
        vectorized!(|simd| self.formula.apply(simd, &mut values));
        Ok(values)
    }

    /// −½|x|², from the packed copy if there is one.
    fn norms(&self, samples: &[u32]) -> Result<Vec<f64>> {
        if let Some(rows) = self.single.get() {
            return Ok(samples.iter().map(|&sample| rows.norms[sample as usize].into()).collect());
        }
        let (mut norms, mut scratch) = (Vec::new(), Rows::<f64>::default());
        for samples in samples.chunks(256) {
            let fetched = self.fetch(self.frame(), samples, &mut scratch)?;
            norms.extend((0..samples.len()).map(|i| fetched.rows.norms[fetched.place(i)]));
        }
        Ok(norms)
    }

    fn converted<T: Real>(&self, samples: &[u32]) -> Result<Rows<T>> {
        let mut rows = Rows::default();
        self.frame().convert(&self.matrix, samples, &mut rows).map(|()| rows)
    }

    pub(super) fn cost(&self) -> f64 {
        // Rows that only meet another set's columns never need a frame of their own.
        let stored = || self.matrix.stored() as f64 / self.matrix.rows.max(1) as f64;
        0.7 + self.frame.get().map_or_else(stored, |frame| frame.entries)
            / if self.known_grid().is_some() { 28.0 } else { 16.0 }
    }

    /// Readies the rows for training. Returns each one's [`Formula::roughness`], and whether
    /// single precision is `wanted` and can represent the kernel.
    pub(crate) fn prepare(&self, wanted: bool) -> Result<(Vec<f64>, bool)> {
        if let Some(grid) = self.grid() {
            // Exact distances leave an RBF value only its own rounding.
            let roughness = |norm: f64| {
                if let Formula::Rbf { .. } = self.formula {
                    1.0
                } else {
                    self.formula.roughness(-norm)
                }
            };
            return Ok((grid.norms(self.formula).map(roughness).collect(), wanted));
        }
        let bounded = matches!(self.formula, Formula::Rbf { .. } | Formula::Sigmoid { .. });
        let all = Vec::from_iter(0..self.matrix.rows as u32);
        if wanted {
            let rows = self.converted::<f32>(&all)?;
            let roughness: Vec<f64> =
                rows.norms.iter().map(|&norm| self.formula.roughness(-f64::from(norm))).collect();
            let roughest = roughness.iter().fold(0.0, |a: f64, &b| a.max(b));
            let fits = if bounded {
                roughest < ROUGHEST_SINGLE
            } else {
                (1e-15..1e15).contains(&roughest)
            };
            if fits {
                let _ = self.single.set(rows);
                return Ok((roughness, true));
            }
        }
        let _ = self.double.set(self.converted(&all)?);
        // Far rows get exact distances, and tanh saturates.
        let ceiling = if bounded { ROUGHEST_SINGLE } else { f64::INFINITY };
        let roughness = |norm: f64| self.formula.roughness(-norm).min(ceiling);
        Ok((self.norms(&all)?.into_iter().map(roughness).collect(), false))
    }

    /// Keeps sparse rows, which are slow to convert, in double precision too if they fit in `room`.
    /// Returns the bytes that this took.
    pub(crate) fn keep_double(&self, room: f64) -> Result<f64> {
        let entries = self.single.get().map_or(0, |rows| rows.sparse.values.len());
        let bytes = (entries * (size_of::<f64>() + size_of::<u32>())) as f64;
        if entries == 0 || bytes > room {
            return Ok(0.0);
        }
        let _ = self.double.set(self.converted(&Vec::from_iter(0..self.matrix.rows as u32))?);
        Ok(bytes)
    }

    pub(super) fn fetch<'b, T: Real>(
        &'b self,
        frame: &Frame,
        rows: &'b [u32],
        scratch: &'b mut Rows<T>,
    ) -> Result<Fetched<'b, T>> {
        let stored: &dyn Any = if T::SINGLE { &self.single } else { &self.double };
        if let Some(stored) = stored.downcast_ref::<OnceLock<Rows<T>>>().and_then(OnceLock::get) {
            return Ok(Fetched { rows: stored, places: Some(rows) });
        }
        frame.convert(&self.matrix, rows, scratch)?;
        Ok(Fetched { rows: scratch, places: None })
    }

    pub(super) fn pack<T: Real>(&self, samples: &[u32]) -> Result<Packed<T>> {
        let frame = self.frame().clone();
        Ok(match self.grid() {
            Some(grid) => Packed::Grid(grid::Columns::new(frame, grid, samples)?),
            None if frame.sparse => Packed::Sparse(sparse::Columns::new(frame, self, samples)?),
            None => Packed::Dense(dense::Columns::new(frame, self, samples)?),
        })
    }

    /// Σ factor * row over the `terms`, in the frame's columns.
    fn combine(&self, terms: &[(u32, f64)]) -> Result<Vec<f64>> {
        let (mut sum, mut rows) = (vec![0.0; self.frame().width], Rows::<f64>::default());
        for terms in terms.chunks(64) {
            self.frame().convert(
                &self.matrix,
                &Vec::from_iter(terms.iter().map(|term| term.0)),
                &mut rows,
            )?;
            vectorized!(|simd| for (i, term) in terms.iter().enumerate() {
                add_row(simd, &mut sum, term.1, rows.get(i));
            });
        }
        Ok(sum)
    }

    /// The linear kernel's product with a vector, by way of the weights that the terms add up to.
    pub(super) fn add_linear_product(
        &self,
        rows: &[u32],
        terms: &[(u32, f64)],
        out: &mut [f64],
        run: &Run,
    ) -> Result<()> {
        let weights = self.combine(terms)?;
        let cycles = rows.len() as f64 * 16.0 * self.cost();
        for_each(cycles, rows.chunks(1024).zip(out.chunks_mut(1024)), |(rows, out)| {
            let mut converted = Rows::<f64>::default();
            for (rows, out) in rows.chunks(32).zip(out.chunks_mut(32)) {
                self.frame().convert(&self.matrix, rows, &mut converted)?;
                vectorized!(|simd| for (i, out) in out.iter_mut().enumerate() {
                    *out += dot_row(simd, converted.get(i), &weights);
                });
            }
            run.check()
        })
    }

    /// The linear function with these `terms`.
    pub(crate) fn collapse(&self, terms: &[(u32, f64)]) -> Result<Hyperplane> {
        let (frame, weights) = (self.frame(), self.combine(terms)?);
        let shift = -weights.iter().zip(frame.centre()).map(|(w, c)| w * c).sum::<f64>();
        let original = |j: usize| frame.kept.as_ref().map_or(j as u32, |kept| kept[j]);
        let nonzero = weights.into_iter().enumerate().filter(|&(_, w)| w != 0.0);
        let (columns, weights) = nonzero.map(|(j, w)| (original(j), w)).unzip();
        Ok(Hyperplane { columns, weights, shift })
    }

    /// A bound on the rounding error of the sum over `terms` of dot products with a like sample,
    /// if no centre is taken from them first.
    pub(crate) fn expansion_error(&self, terms: &[(u32, f64)]) -> f64 {
        let (mut buffer, mut total, mut longest) = (RowBuffer::default(), 0.0, 0.0f64);
        vectorized!(|simd| for &(sample, factor) in terms {
            let values = self.matrix.row(sample as usize, &mut buffer).values;
            let length = dot(simd, values, values).sqrt();
            (total, longest) = (total + factor.abs() * length, longest.max(length));
        });
        f64::EPSILON * total * longest
    }
}
