//! Fits and evaluates linear models.

use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray2};
use oxsvm_core::linear::{self, Intercept, Limits, Task, Weights};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::MatrixArg;
use crate::call::{Control, stop_name};
use crate::predict::OutputArg;

/// `weights` has a row for each column of `matrix`.
#[pyfunction]
pub fn linear_scores(
    py: Python<'_>,
    matrix: MatrixArg,
    weights: PyReadonlyArray2<f64>,
    intercepts: PyReadonlyArray1<f64>,
    output: OutputArg,
    mut out: PyReadwriteArray2<f64>,
    control: Control,
) -> PyResult<()> {
    let weights = Weights { values: weights.as_slice()?, intercepts: intercepts.as_slice()? };
    let (matrix, output, out) = (matrix.view()?, output.view()?, out.as_slice_mut()?);
    control.run(py, |run| linear::scores(&matrix, weights, output, out, run))
}

#[derive(FromPyObject)]
pub struct ProblemArg<'py> {
    name: String,
    squared: bool,
    rows: PyReadonlyArray1<'py, u32>,
    costs: PyReadonlyArray1<'py, f64>,
    labels: PyReadonlyArray1<'py, u32>,
    outputs: usize,
    targets: PyReadonlyArray1<'py, f64>,
    epsilon: f64,
}

impl ProblemArg<'_> {
    fn task(&self) -> PyResult<Task<'_>> {
        let (labels, squared) = (self.labels.as_slice()?, self.squared);
        // Two classes have one output, for the second.
        let first = u32::from(self.outputs == 1);
        Ok(match self.name.as_str() {
            name @ ("l1" | "l2") => Task::OneVsRest { labels, first, squared, l1: name == "l1" },
            "crammer_singer" => Task::CrammerSinger { labels },
            "regression" => Task::Regression {
                targets: self.targets.as_slice()?,
                epsilon: self.epsilon,
                squared,
            },
            name => return Err(PyValueError::new_err(format!("No problem named {name}."))),
        })
    }
}

#[derive(FromPyObject)]
pub struct LinearOptionsArg {
    /// None for no intercept.
    intercept_scaling: Option<f64>,
    tol: f64,
    max_iter: u64,
}

/// Writes the weights and then the intercepts to `out`, and returns the iterations, the gap and why
/// it stopped.
#[pyfunction]
pub fn fit_linear(
    py: Python<'_>,
    matrix: MatrixArg,
    problem: ProblemArg,
    options: LinearOptionsArg,
    mut out: PyReadwriteArray2<f64>,
    control: Control,
) -> PyResult<(u64, f64, &'static str)> {
    let (intercept, limits) = (
        options.intercept_scaling.map_or(Intercept::None, Intercept::Scaled),
        Limits { tol: options.tol, max_iter: options.max_iter },
    );
    let (data, task, out) = (
        (matrix.view()?, problem.rows.as_slice()?, problem.costs.as_slice()?),
        problem.task()?,
        out.as_slice_mut()?,
    );
    let report = control.run(py, |run| linear::fit(data, task, intercept, limits, out, run))?;
    Ok((report.iterations, report.gap, stop_name(report.stop)))
}
