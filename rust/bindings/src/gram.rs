//! Builds the core's kernel from Python's description: a tuple whose first item names its kind.

use std::sync::Arc;

use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray2};
use oxsvm_core::kernel::{BlockFunction, Formula, Gram, Lookup, Operator, Vectors};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::MatrixArg;
use crate::call::{Control, from_python};
use crate::plugin::Prepared;

pub enum GramArg<'py> {
    Vectors(Formula, MatrixArg<'py>),
    Precomputed(MatrixArg<'py>),
    Plugin(Arc<oxsvm_plugin::Prepared>),
    Function(BlockFunction),
    Constant(f64),
    Combined(Operator, Box<[GramArg<'py>; 2]>),
}

impl<'py> FromPyObject<'_, 'py> for GramArg<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let (kind, first) = (object.get_item(0)?, object.get_item(1)?);
        let combined = |operator| -> PyResult<Self> {
            Ok(Self::Combined(
                operator,
                Box::new([first.extract()?, object.get_item(2)?.extract()?]),
            ))
        };
        match kind.extract::<&str>()? {
            "precomputed" => Ok(Self::Precomputed(first.extract()?)),
            "plugin" => Ok(Self::Plugin(first.cast::<Prepared>()?.get().0.clone())),
            "function" => Ok(Self::Function(block_function(first.unbind()))),
            "constant" => Ok(Self::Constant(first.extract()?)),
            "sum" => combined(Operator::Sum),
            "product" => combined(Operator::Product),
            name => {
                let (gamma, coef0, degree) = object.get_item(2)?.extract()?;
                let formula = match name {
                    "linear" => Formula::Linear { centred: false },
                    "centred_linear" => Formula::Linear { centred: true },
                    "poly" => Formula::Polynomial { gamma, coef0, degree },
                    "rbf" => Formula::Rbf { gamma },
                    "sigmoid" => Formula::Sigmoid { gamma, coef0 },
                    _ => return Err(PyValueError::new_err(format!("No kernel of kind {name}."))),
                };
                Ok(Self::Vectors(formula, first.extract()?))
            }
        }
    }
}

fn block_function(function: Py<PyAny>) -> BlockFunction {
    Arc::new(move |rows, columns| {
        Python::attach(|py| {
            let block = function
                .call1(py, (PyArray1::from_slice(py, rows), PyArray1::from_slice(py, columns)))?;
            Ok(block.extract::<PyReadonlyArray2<f64>>(py)?.as_slice()?.to_vec())
        })
        .map_err(from_python)
    })
}

impl GramArg<'_> {
    pub fn view(&self) -> PyResult<Gram<'_>> {
        Ok(match self {
            Self::Vectors(formula, matrix) => Gram::Vectors(Vectors::new(*formula, matrix.view()?)),
            Self::Precomputed(matrix) => {
                Gram::Lookup(Lookup { matrix: matrix.view()?, places: None })
            }
            Self::Plugin(data) => Gram::Plugin(data.clone()),
            Self::Function(function) => Gram::Function(function.clone()),
            Self::Constant(value) => Gram::Constant(*value),
            Self::Combined(operator, parts) => {
                Gram::Combined(*operator, Box::new([parts[0].view()?, parts[1].view()?]))
            }
        })
    }
}

/// Writes the block between `rows` of one set and `columns` of the reference set.
#[pyfunction]
pub fn fill(
    py: Python<'_>,
    rows: (GramArg, PyReadonlyArray1<u32>),
    columns: (GramArg, PyReadonlyArray1<u32>),
    mut out: PyReadwriteArray2<f64>,
    control: Control,
) -> PyResult<()> {
    let (queries, reference) = (rows.0.view()?, columns.0.view()?);
    let (rows, columns, out) = (rows.1.as_slice()?, columns.1.as_slice()?, out.as_slice_mut()?);
    control.run(py, |run| {
        let columns = reference.columns(columns)?;
        run.execute(reference.shareable_cycles(2.0 * out.len() as f64), || {
            queries.fill(rows, &columns, out, run)
        })
    })
}
