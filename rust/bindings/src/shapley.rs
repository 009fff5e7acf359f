//! Shapley values of product kernels.

use numpy::{PyReadonlyArray2, PyReadwriteArray2, PyUntypedArrayMethods};
use oxsvm_core::model::shapley::{ProductKernel, Rule};
use pyo3::prelude::*;

use crate::call::Control;

#[derive(FromPyObject)]
struct RuleArg {
    reach: f64,
    nodes: Vec<f64>,
    weights: Vec<f64>,
}

#[derive(FromPyObject)]
pub struct ProductKernelArg<'py> {
    gamma: f64,
    is_squared: bool,
    vectors: PyReadonlyArray2<'py, f64>,
    background: PyReadonlyArray2<'py, f64>,
    rules: Vec<RuleArg>,
}

/// Writes a line for each support vector, with the values for each of `rows` in turn.
#[pyfunction]
pub fn shapley(
    py: Python<'_>,
    kernel: ProductKernelArg,
    rows: PyReadonlyArray2<f64>,
    mut out: PyReadwriteArray2<f64>,
    control: Control,
) -> PyResult<()> {
    let ProductKernelArg { gamma, is_squared, vectors, background, rules } = kernel;
    let rule = |RuleArg { reach, nodes, weights }| Rule { reach, nodes, weights };
    let kernel = ProductKernel {
        gamma,
        is_squared,
        columns: rows.shape()[1],
        vectors: vectors.as_slice()?,
        background: background.as_slice()?,
        rules: &Vec::from_iter(rules.into_iter().map(rule)),
    };
    let (rows, out) = (rows.as_slice()?, out.as_slice_mut()?);
    control.run(py, |run| run.execute(kernel.cycles(rows), || kernel.shapley(rows, out, run)))
}
