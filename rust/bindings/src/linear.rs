//! Fits and evaluates linear models.

use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray2};
use oxsvm_core::linear::{self, Weights};
use pyo3::prelude::*;

use crate::arrays::MatrixArg;
use crate::call::Control;
use crate::predict::OutputArg;

/// `model` is the weights, with a row for each column of `matrix`, and the intercepts.
#[pyfunction]
pub fn linear_scores(
    py: Python<'_>,
    matrix: MatrixArg,
    model: (PyReadonlyArray2<f64>, PyReadonlyArray1<f64>),
    output: OutputArg,
    mut out: PyReadwriteArray2<f64>,
    control: Control,
) -> PyResult<()> {
    let weights = Weights { values: model.0.as_slice()?, intercepts: model.1.as_slice()? };
    let (matrix, output, out) = (matrix.view()?, output.view()?, out.as_slice_mut()?);
    control.run(py, |run| linear::scores(&matrix, weights, output, out, run))
}
