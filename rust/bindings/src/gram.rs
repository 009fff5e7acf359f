//! Builds the core's kernel from Python's description of it.

use std::sync::Arc;

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray2};
use oxsvm_core::kernel::{BlockFunction, Formula, Gram, Map, Operator, Precomputed, Vectors};
use oxsvm_core::plan::tile::outlasts_a_fit;
use oxsvm_simd::headroom::zeros;
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyFloat;

use crate::arrays::MatrixArg;
use crate::call::{Control, guarded};
use crate::callback;
use crate::plugin::Prepared;

pub enum GramArg<'py> {
    Vectors(Formula, MatrixArg<'py>),
    Precomputed(MatrixArg<'py>),
    Plugin(Arc<oxsvm_plugin::Prepared>),
    Function(BlockFunction),
    Constant(f64),
    Combined(Operator, Box<[GramArg<'py>; 2]>),
    Mapped(Box<MappedArg<'py>>),
}

impl<'py> FromPyObject<'_, 'py> for GramArg<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if let Ok(prepared) = object.cast::<Prepared>() {
            return Ok(Self::Plugin(prepared.get().0.clone()));
        } else if object.is_instance_of::<PyFloat>() {
            return Ok(Self::Constant(object.extract()?));
        } else if object.is_callable() {
            return Ok(Self::Function(block_function(object.to_owned().unbind())));
        }
        let name = object.getattr(intern!(object.py(), "name"))?;
        let name = name.extract::<&str>()?;
        if let "sum" | "product" = name {
            let CombinedArg { first, second } = object.extract()?;
            let operator = if name == "sum" { Operator::Sum } else { Operator::Product };
            return Ok(Self::Combined(operator, Box::new([first, second])));
        }
        if let "power" | "rbf_of" = name {
            return Ok(Self::Mapped(Box::new(object.extract()?)));
        }
        let StandardArg { matrix, gamma, coef0, degree, centred } = object.extract()?;
        let formula = match name {
            "precomputed" => return Ok(Self::Precomputed(matrix)),
            "linear" => Formula::Linear { centred },
            "poly" => Formula::Polynomial { gamma, coef0, degree },
            "rbf" => Formula::Rbf { gamma },
            "sigmoid" => Formula::Sigmoid { gamma, coef0 },
            _ => return Err(PyValueError::new_err(format!("No kernel named {name}."))),
        };
        Ok(Self::Vectors(formula, matrix))
    }
}

#[derive(FromPyObject)]
struct StandardArg<'py> {
    matrix: MatrixArg<'py>,
    gamma: f64,
    coef0: f64,
    degree: u32,
    centred: bool,
}

#[derive(FromPyObject)]
pub struct MappedArg<'py> {
    inner: GramArg<'py>,
    /// The exponent, or gamma if there is a diagonal.
    parameter: f64,
    diagonal: Option<PyReadonlyArray1<'py, f64>>,
}

#[derive(FromPyObject)]
struct CombinedArg<'py> {
    first: GramArg<'py>,
    second: GramArg<'py>,
}

fn block_function(function: Py<PyAny>) -> BlockFunction {
    Arc::new(move |rows, columns| {
        let mut values = zeros(rows.len() * columns.len());
        callback::attach(|py| {
            let numbers = (rows.to_vec().into_pyarray(py), columns.to_vec().into_pyarray(py));
            let block = function.bind(py).call1(numbers)?;
            values.copy_from_slice(block.extract::<PyReadonlyArray2<f64>>()?.as_slice()?);
            Ok(values)
        })
    })
}

impl GramArg<'_> {
    pub fn view(&self) -> PyResult<Gram<'_>> {
        Ok(match self {
            Self::Vectors(formula, matrix) => Gram::Vectors(Vectors::new(*formula, matrix.view()?)),
            Self::Precomputed(matrix) => {
                Gram::Precomputed(Precomputed { matrix: matrix.view()?, indices: None })
            }
            Self::Plugin(data) => Gram::Plugin(data.clone()),
            Self::Function(function) => Gram::Function(function.clone()),
            Self::Constant(value) => Gram::Constant(*value),
            Self::Mapped(own) => {
                let map = match &own.diagonal {
                    Some(diagonal) => {
                        Map::Rbf { gamma: own.parameter, diagonal: diagonal.as_slice()? }
                    }
                    None => Map::Power(own.parameter as i32),
                };
                Gram::Mapped(map, Box::new(own.inner.view()?))
            }
            Self::Combined(operator, parts) => {
                Gram::Combined(*operator, Box::new([parts[0].view()?, parts[1].view()?]))
            }
        })
    }
}

/// Writes the block between `rows` of the `queries` and `columns` of the `reference` set.
#[pyfunction]
pub fn fill(
    py: Python<'_>,
    queries: GramArg,
    rows: PyReadonlyArray1<u32>,
    reference: GramArg,
    columns: PyReadonlyArray1<u32>,
    mut out: PyReadwriteArray2<f64>,
    control: Control,
) -> PyResult<()> {
    let (queries, reference) = (queries.view()?, reference.view()?);
    let (rows, columns, out) = (rows.as_slice()?, columns.as_slice()?, out.as_slice_mut()?);
    control.run(py, |run| {
        let columns = reference.columns(columns)?;
        run.execute(reference.shareable_cycles(2.0 * out.len() as f64), || {
            queries.fill(rows, &columns, out, run)
        })
    })
}

/// Writes the values among all of the kernel's own samples.
#[pyfunction]
pub fn fill_square(
    py: Python<'_>,
    gram: GramArg,
    mut out: PyReadwriteArray2<f64>,
    control: Control,
) -> PyResult<()> {
    let (gram, out) = (gram.view()?, out.as_slice_mut()?);
    let samples = Vec::from_iter(0..out.len().isqrt() as u32);
    control.run(py, |run| {
        run.execute(gram.shareable_cycles(out.len() as f64), || {
            gram.fill_square(&samples, out, run)
        })
    })
}

/// K(x, x) for each of the kernel's own `count` samples.
#[pyfunction]
pub fn diagonal<'py>(
    py: Python<'py>,
    gram: GramArg,
    count: u32,
    control: Control,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let gram = gram.view()?;
    Ok(control.run(py, |_| gram.diagonal(&Vec::from_iter(0..count)))?.into_pyarray(py))
}

#[pyfunction]
pub fn is_expensive(gram: GramArg) -> PyResult<bool> {
    let gram = gram.view()?;
    guarded(|| Ok(outlasts_a_fit(gram.tile(), gram.cost())))
}
