//! A standard kernel on the rows of a matrix.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use oxsvm_plugin::{Matrix, Row, RowBuffer};
use oxsvm_simd::{Real, dot, vectorized};

use super::tiles::quantised::{self, Quantised};
use super::transform::{Rows, Transform};
use super::{Formula, Packed, Term, dense, sparse};
use crate::Result;
use crate::data::Hyperplane;
use crate::data::rows::{add_row, dot_row};
use crate::plan::{Forced, Precision, Tile};
use crate::runtime::{Run, for_each};

/// Beyond this rounding-error bound, single precision leaves an RBF or sigmoid value under three digits.
pub(crate) const LARGEST_SINGLE_BOUND: f64 = 1e4;

pub struct Vectors<'a> {
    pub matrix: Matrix<'a>,
    pub formula: Formula,
    transform: OnceLock<Arc<Transform>>,
    /// The one packed copy, kept for training. Without it rows are converted as they are swept.
    single: OnceLock<Rows<f32>>,
    /// The same in double precision, instead or as well.
    double: OnceLock<Rows<f64>>,
    /// The packed copy instead, if the values are multiples of one step.
    quantised: OnceLock<Option<Quantised>>,
    /// The same for single precision alone, if they are so only to its accuracy, or were rounded.
    nearly_quantised: OnceLock<Quantised>,
}

/// A row's length, and the dot product of the centre with the row less the centre.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub length: f64,
    pub overlap: f64,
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

    #[inline(always)]
    pub fn get(&self, index: usize) -> Row<'_, T> {
        self.rows.get(self.place(index))
    }
}

impl<'a> Vectors<'a> {
    pub fn new(formula: Formula, matrix: Matrix<'a>) -> Self {
        Self {
            matrix,
            formula,
            transform: OnceLock::new(),
            single: OnceLock::new(),
            double: OnceLock::new(),
            quantised: OnceLock::new(),
            nearly_quantised: OnceLock::new(),
        }
    }

    fn transform(&self) -> &Arc<Transform> {
        self.transform_with(&Forced::default())
    }

    fn transform_with(&self, forced: &Forced) -> &Arc<Transform> {
        self.transform.get_or_init(|| Arc::new(Transform::new(self.formula, &self.matrix, forced)))
    }

    fn quantised(&self) -> Option<&Quantised> {
        let find = || Quantised::find(self.transform(), &self.matrix, Precision::Double);
        self.quantised.get_or_init(find).as_ref()
    }

    /// The same rows, readied for values in this `precision`.
    pub(crate) fn in_precision(&self, precision: Precision) -> Self {
        let (transform, matrix) = (self.transform(), &self.matrix);
        let rounded = || {
            let norms = self.norms(transform, &Vec::from_iter(0..matrix.rows as u32)).ok()?;
            let longest = (-2.0 * norms.into_iter().fold(0.0, f64::min)).sqrt();
            Quantised::rounded(transform, matrix, longest / self.formula.scale())
        };
        let rounds = precision == Precision::Rounded && transform.tile == Tile::Quantised;
        let near = Quantised::find(transform, matrix, Precision::Single);
        Self {
            transform: transform.clone().into(),
            quantised: None.into(),
            nearly_quantised: near
                .or_else(|| rounds.then(rounded)?)
                .map(Into::into)
                .unwrap_or_default(),
            ..Self::new(self.formula, *matrix)
        }
    }

    /// What stands for the machine epsilon in a [`Formula::error_bound`], if the rows are quantised.
    pub(crate) fn roundoff(&self) -> f64 {
        let Some(quantised) = self.known_quantised::<f32>() else { return 0.0 };
        let mut norms = Vec::from_iter(quantised.norms(self.formula));
        let middle = norms.len() / 2;
        let half_square = -*norms.select_nth_unstable_by(middle, f64::total_cmp).1;
        let shift = quantised.grid.slack * quantised.grid.step * self.formula.scale();
        shift * self.formula.slope(half_square) / self.formula.error_bound(half_square)
    }

    /// The rows in steps, if they have been packed as columns and are quantised.
    pub(super) fn known_quantised<T: Real>(&self) -> Option<&Quantised> {
        self.quantised.get()?.as_ref().or(self.nearly_quantised.get().filter(|_| T::SINGLE))
    }

    pub(super) fn tile(&self) -> Tile {
        match self.transform().tile {
            Tile::Quantised if self.known_quantised::<f32>().is_none() => Tile::Dense,
            tile => tile,
        }
    }

    pub(super) fn diagonal(&self, samples: &[u32]) -> Result<Vec<f64>> {
        if let Formula::Rbf { .. } = self.formula {
            return Ok(vec![1.0; samples.len()]);
        }
        let norms = self.norms(self.transform(), samples)?;
        let mut values: Vec<f64> = norms.into_iter().map(|norm| -2.0 * norm).collect();
        vectorized!(|simd| self.formula.apply(simd, &mut values));
        Ok(values)
    }

    /// −½|x|², from the packed copy if there is one.
    pub(super) fn norms(&self, transform: &Transform, samples: &[u32]) -> Result<Vec<f64>> {
        if let Some(rows) = self.single.get() {
            return Ok(samples.iter().map(|&sample| rows.norms[sample as usize].into()).collect());
        }
        let (mut norms, mut scratch) = (Vec::new(), Rows::<f64>::default());
        for samples in samples.chunks(16) {
            let fetched = self.fetch(transform, samples, &mut scratch)?;
            norms.extend((0..samples.len()).map(|i| fetched.rows.norms[fetched.place(i)]));
        }
        Ok(norms)
    }

    fn converted<T: Real>(&self, samples: &[u32]) -> Result<Rows<T>> {
        let mut rows = Rows::default();
        self.transform().convert(&self.matrix, samples, &mut rows).map(|()| rows)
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

    pub(super) fn cost(&self) -> f64 {
        // Rows that only meet another set's columns never need a transform of their own.
        let stored = || self.matrix.stored() as f64 / self.matrix.rows.max(1) as f64;
        let known = self.transform.get();
        known
            .map_or_else(|| Tile::Dense.cycles(stored()), |known| self.tile().cycles(known.entries))
    }

    /// Readies the rows for training, and raises `precision` if it cannot represent the kernel.
    /// Returns each row's [`Formula::error_bound`].
    pub(crate) fn prepare(&self, precision: &mut Precision, forced: &Forced) -> Result<Vec<f64>> {
        let transform = self.transform_with(forced);
        if self.quantised().is_none() && *precision == Precision::Single {
            let near = Quantised::find(transform, &self.matrix, Precision::Single);
            near.into_iter().for_each(|near| drop(self.nearly_quantised.set(near)));
        }
        if let Some(quantised) = self.known_quantised::<f32>() {
            // Exact distances leave an RBF value only its own rounding.
            let is_exact =
                matches!(self.formula, Formula::Rbf { .. }) && self.quantised().is_some();
            let bound = |norm: f64| if is_exact { 1.0 } else { self.formula.error_bound(-norm) };
            return Ok(quantised.norms(self.formula).map(bound).collect());
        }
        let bounded = matches!(self.formula, Formula::Rbf { .. } | Formula::Sigmoid { .. });
        let all = Vec::from_iter(0..self.matrix.rows as u32);
        if *precision == Precision::Single {
            let rows = self.converted::<f32>(&all)?;
            let error_bound: Vec<f64> =
                rows.norms.iter().map(|&norm| self.formula.error_bound(-f64::from(norm))).collect();
            let largest = error_bound.iter().fold(0.0, |a: f64, &b| a.max(b));
            let fits = if bounded {
                largest < LARGEST_SINGLE_BOUND
            } else {
                (1e-15..1e15).contains(&largest)
            };
            if fits {
                let _ = self.single.set(rows);
                return Ok(error_bound);
            }
        }
        *precision = Precision::Double;
        let _ = self.double.set(self.converted(&all)?);
        // Far rows get exact distances, and tanh saturates.
        let ceiling = if bounded { LARGEST_SINGLE_BOUND } else { f64::INFINITY };
        let error_bound = |norm: f64| self.formula.error_bound(-norm).min(ceiling);
        Ok(self.norms(self.transform(), &all)?.into_iter().map(error_bound).collect())
    }

    pub(super) fn fetch<'b, T: Real>(
        &'b self,
        transform: &Transform,
        rows: &'b [u32],
        scratch: &'b mut Rows<T>,
    ) -> Result<Fetched<'b, T>> {
        let stored: &dyn Any = if T::SINGLE { &self.single } else { &self.double };
        if let Some(stored) = stored.downcast_ref::<OnceLock<Rows<T>>>().and_then(OnceLock::get) {
            return Ok(Fetched { rows: stored, places: Some(rows) });
        }
        transform.convert(&self.matrix, rows, scratch)?;
        Ok(Fetched { rows: scratch, places: None })
    }

    pub(super) fn pack<T: Real>(&self, samples: &[u32]) -> Result<Packed<T>> {
        let transform = self.transform().clone();
        Ok(match self.quantised().or(self.known_quantised::<T>()) {
            Some(quantised) => {
                Packed::Quantised(quantised::Columns::new(transform, quantised, samples)?)
            }
            None if transform.tile.is_sparse() => {
                Packed::Sparse(sparse::Columns::new(transform, self, samples)?)
            }
            None => Packed::Dense(dense::Columns::new(transform, self, samples)?),
        })
    }

    /// Σ factor * row over the `terms`, in the transform's columns.
    fn combine(&self, terms: &[Term]) -> Result<Vec<f64>> {
        let (mut sum, mut scratch) = (vec![0.0; self.transform().width], Rows::<f64>::default());
        for terms in terms.chunks(64) {
            let samples = Vec::from_iter(terms.iter().map(|term| term.0));
            let fetched = self.fetch(self.transform(), &samples, &mut scratch)?;
            vectorized!(|simd| for (i, term) in terms.iter().enumerate() {
                add_row(simd, &mut sum, term.1, fetched.get(i));
            });
        }
        Ok(sum)
    }

    /// The linear kernel's product with a vector, by way of the weights that the terms add up to.
    pub(super) fn add_linear_product(
        &self,
        rows: &[u32],
        terms: &[Term],
        out: &mut [f64],
        run: &Run,
    ) -> Result<()> {
        let weights = self.combine(terms)?;
        let cycles = rows.len() as f64 * 16.0 * self.cost();
        for_each(cycles, rows.chunks(1024).zip(out.chunks_mut(1024)), |(rows, out)| {
            let mut scratch = Rows::<f64>::default();
            for (rows, out) in rows.chunks(32).zip(out.chunks_mut(32)) {
                let fetched = self.fetch(self.transform(), rows, &mut scratch)?;
                vectorized!(|simd| for (i, out) in out.iter_mut().enumerate() {
                    *out += dot_row(simd, fetched.get(i), &weights);
                });
            }
            run.check()
        })
    }

    /// The linear function with these `terms`.
    pub(crate) fn collapse(&self, terms: &[Term]) -> Result<Hyperplane> {
        let (transform, weights) = (self.transform(), self.combine(terms)?);
        let shift = -weights.iter().zip(transform.centre()).map(|(w, c)| w * c).sum::<f64>();
        let original = |j: usize| transform.kept.as_ref().map_or(j as u32, |kept| kept[j]);
        let nonzero = weights.into_iter().enumerate().filter(|&(_, w)| w != 0.0);
        let (columns, weights) = nonzero.map(|(j, w)| (original(j), w)).unzip();
        Ok(Hyperplane { columns, weights, shift })
    }

    /// Each row's, for the linear kernel.
    pub(crate) fn extents(&self) -> Vec<Extent> {
        let (transform, mut buffer) = (self.transform(), RowBuffer::default());
        let square: f64 = transform.centre().iter().map(|c| c * c).sum();
        let extent = |sample| {
            let (row, mut overlap) = (self.matrix.row(sample, &mut buffer), -square);
            row.for_each(|j, x| {
                overlap += transform.renumber(j).map_or(0.0, |j| x * transform.centre()[j])
            });
            Extent { length: vectorized!(|simd| dot(simd, row.values, row.values)).sqrt(), overlap }
        };
        (0..self.matrix.rows).map(extent).collect()
    }
}
