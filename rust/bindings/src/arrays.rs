//! Borrows NumPy arrays as the core's views, and checks their contents.

use numpy::ndarray::IxDyn;
use numpy::prelude::*;
use numpy::{Element, PyArray, PyReadonlyArray1, PyReadonlyArrayDyn};
use oxsvm_core::data::sorting::{self, sort_rows};
use oxsvm_core::data::statistics;
use oxsvm_plugin::{Indices, Layout, Matrix, Values};
use oxsvm_simd::headroom::{Headroom, zeros};
use oxsvm_simd::{Real, vectorized};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::call::{Control, guarded};

/// An array of one of two types.
pub enum Either<'py, A: Element, B: Element> {
    First(PyReadonlyArrayDyn<'py, A>),
    Second(PyReadonlyArrayDyn<'py, B>),
}

impl<'py, A: Element, B: Element> FromPyObject<'_, 'py> for Either<'py, A, B> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(match object.cast::<PyArray<A, IxDyn>>() {
            Ok(array) => Self::First(array.try_readonly()?),
            Err(_) => Self::Second(object.cast::<PyArray<B, IxDyn>>()?.try_readonly()?),
        })
    }
}

type Floats<'py> = Either<'py, f64, f32>;
type Integers<'py> = Either<'py, i32, i64>;

impl Floats<'_> {
    fn view(&self) -> PyResult<Values<'_>> {
        Ok(match self {
            Self::First(array) => Values::Double(array.as_slice()?.into()),
            Self::Second(array) => Values::Single(array.as_slice()?.into()),
        })
    }
}

impl Integers<'_> {
    fn view(&self) -> PyResult<Indices<'_>> {
        Ok(match self {
            Self::First(array) => Indices::Narrow(array.as_slice()?.into()),
            Self::Second(array) => Indices::Wide(array.as_slice()?.into()),
        })
    }
}

#[derive(FromPyObject)]
struct CsrArg<'py> {
    data: Floats<'py>,
    indices: Integers<'py>,
    indptr: Integers<'py>,
    shape: (usize, usize),
}

/// A contiguous 2-D array, or a `Csr`.
pub struct MatrixArg<'py> {
    values: Floats<'py>,
    sparse: Option<(Integers<'py>, Integers<'py>)>,
    shape: (usize, usize),
    row_major: bool,
    /// For the few numbers that any use of it keeps for each row and each column in use.
    _headroom: Headroom,
}

impl<'py> FromPyObject<'_, 'py> for MatrixArg<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let claim =
            |rows: usize, used: usize| guarded(|| Ok(Headroom::claim(32 * rows + 96 * used)));
        if object.is_instance_of::<PyTuple>() {
            let CsrArg { data, indices, indptr, shape } = object.extract()?;
            let stored = indptr.view()?.at(shape.0);
            let _headroom = claim(shape.0, shape.1.min(stored.max(1 << 16)))?;
            let sparse = Some((indices, indptr));
            return Ok(Self { values: data, sparse, shape, row_major: true, _headroom });
        }
        let array = object.cast::<numpy::PyUntypedArray>()?;
        let &[rows, columns] = array.shape() else {
            return Err(PyValueError::new_err("Expected a 2-D array."));
        };
        Ok(Self {
            values: object.extract()?,
            sparse: None,
            shape: (rows, columns),
            row_major: array.is_c_contiguous(),
            _headroom: claim(rows, columns)?,
        })
    }
}

impl MatrixArg<'_> {
    pub fn view(&self) -> PyResult<Matrix<'_>> {
        let layout = match &self.sparse {
            Some((indices, starts)) => {
                Layout::Sparse { starts: starts.view()?, indices: indices.view()? }
            }
            None if self.row_major => Layout::RowMajor,
            None => Layout::ColumnMajor,
        };
        Ok(Matrix {
            rows: self.shape.0,
            columns: self.shape.1,
            values: self.values.view()?,
            layout,
        })
    }
}

#[pyfunction]
pub fn all_finite(py: Python<'_>, values: Floats) -> PyResult<bool> {
    let values = values.view()?;
    Ok(py.detach(|| {
        vectorized!(|_| match values {
            Values::Single(values) => values.iter().fold(true, |all, x| all & x.is_finite()),
            Values::Double(values) => values.iter().fold(true, |all, x| all & x.is_finite()),
        })
    }))
}

/// Whether each compressed row's indices increase. Fails if anything points out of range.
#[pyfunction]
pub fn is_canonical(
    indices: Integers,
    starts: Integers,
    entries: usize,
    shape: (usize, usize),
) -> PyResult<bool> {
    let _headroom = guarded(|| Ok(Headroom::claim(8 * shape.0)))?;
    let starts: Vec<i64> = match starts.view()? {
        Indices::Narrow(starts) => starts.iter().map(|&start| start.into()).collect(),
        Indices::Wide(starts) => starts.to_vec(),
    };
    let checked = match indices.view()? {
        Indices::Narrow(indices) => {
            check_compressed(&indices[..entries.min(indices.len())], &starts, shape)
        }
        Indices::Wide(indices) => {
            check_compressed(&indices[..entries.min(indices.len())], &starts, shape)
        }
    };
    checked.map_err(|what| PyValueError::new_err(format!("The sparse matrix is damaged: {what}.")))
}

fn check_compressed<I: Copy + Ord + Default + Into<i64>>(
    indices: &[I],
    starts: &[i64],
    (rows, columns): (usize, usize),
) -> Result<bool, String> {
    if starts.len() != rows + 1
        || starts[0] != 0
        || !starts.is_sorted()
        || starts[rows] as usize > indices.len()
    {
        return Err("its indptr does not describe its entries".into());
    }
    let indices = &indices[..starts[rows] as usize];
    let next = indices.get(1..).unwrap_or_default();
    let (least, most, falls) = vectorized!(|_| {
        let (least, most) =
            indices.iter().fold((I::default(), I::default()), |(a, b), &i| (a.min(i), b.max(i)));
        (least.into(), most.into(), indices.iter().zip(next).filter(|(a, b)| a >= b).count())
    });
    if !indices.is_empty() && (least < 0 || most as usize >= columns) {
        let index = if least < 0 { least } else { most };
        return Err(format!("index {index} is out of range for an axis of size {columns}"));
    }
    let row_ends = starts.windows(2).filter(|ends| ends[0] < ends[1]).map(|ends| ends[1] as usize);
    Ok(falls
        == row_ends.filter(|&end| end < indices.len() && indices[end - 1] >= indices[end]).count())
}

#[pyfunction]
pub fn has_repeats(matrix: MatrixArg) -> PyResult<bool> {
    let matrix = matrix.view()?;
    guarded(|| Ok(sorting::has_repeats(&matrix)))
}

/// The `data` and `indices` of a `Csr` with its rows sorted, unless one has a column twice.
#[pyfunction]
pub fn sorted_rows<'py>(
    py: Python<'py>,
    matrix: MatrixArg,
    control: Control,
) -> PyResult<Option<Bound<'py, PyTuple>>> {
    fn sort<'py, T: Real + Element>(
        py: Python<'py>,
        matrix: &Matrix,
        control: &Control,
    ) -> PyResult<Option<Bound<'py, PyTuple>>> {
        let sorted = control.run(py, |run| {
            let (mut indices, mut values) = (zeros(matrix.stored()), zeros::<T>(matrix.stored()));
            Ok(sort_rows(matrix, &mut indices, &mut values, run)?.then_some((values, indices)))
        })?;
        sorted.map(|(x, j)| (x.into_pyarray(py), j.into_pyarray(py)).into_pyobject(py)).transpose()
    }
    let matrix = matrix.view()?;
    match matrix.values {
        Values::Single(_) => sort::<f32>(py, &matrix, &control),
        Values::Double(_) => sort::<f64>(py, &matrix, &control),
    }
}

#[pyfunction]
pub fn pooled_moments(
    py: Python<'_>,
    matrix: MatrixArg,
    weights: PyReadonlyArray1<f64>,
    control: Control,
) -> PyResult<(f64, f64)> {
    let (matrix, weights) = (matrix.view()?, weights.as_slice()?);
    control.run(py, |run| statistics::pooled_moments(&matrix, weights, run))
}

#[pyfunction]
pub fn asymmetry(
    py: Python<'_>,
    matrix: MatrixArg,
    control: Control,
) -> PyResult<(f64, usize, usize)> {
    let matrix = matrix.view()?;
    control.run(py, |run| statistics::asymmetry(&matrix, run))
}
