//! Fits and evaluates linear models.

use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray2};
use oxsvm_core::linear::{self, Intercept, Limits, Task, Weights};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::MatrixArg;
use crate::call::{Control, stop_name};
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

#[derive(FromPyObject)]
pub struct ProblemArg<'py> {
    name: String,
    squared: bool,
    rows: PyReadonlyArray1<'py, u32>,
    costs: PyReadonlyArray1<'py, f64>,
    labels: PyReadonlyArray1<'py, u32>,
    factors: PyReadonlyArray1<'py, f64>,
    targets: PyReadonlyArray1<'py, f64>,
    epsilon: f64,
}

impl ProblemArg<'_> {
    fn task(&self) -> PyResult<Task<'_>> {
        let (labels, factors, squared) =
            (self.labels.as_slice()?, self.factors.as_slice()?, self.squared);
        // Two classes have one output, for the second.
        let first = u32::from(factors.len() == 1);
        Ok(match self.name.as_str() {
            name @ ("l1" | "l2") => {
                Task::OneVsRest { labels, first, factors, squared, l1: name == "l1" }
            }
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

/// `options` is `intercept_scaling` or None, tol and `max_iter`. Writes the weights and then the
/// intercepts to `out`, and returns the iterations, the gap and why it stopped.
#[pyfunction]
pub fn fit_linear(
    py: Python<'_>,
    matrix: MatrixArg,
    problem: ProblemArg,
    options: (Option<f64>, f64, u64),
    mut out: PyReadwriteArray2<f64>,
    control: Control,
) -> PyResult<(u64, f64, &'static str)> {
    let (intercept, limits) = (
        options.0.map_or(Intercept::None, Intercept::Scaled),
        Limits { tol: options.1, max_iter: options.2 },
    );
    let (data, task, out) = (
        (matrix.view()?, problem.rows.as_slice()?, problem.costs.as_slice()?),
        problem.task()?,
        out.as_slice_mut()?,
    );
    let report = control.run(py, |run| linear::fit(data, task, intercept, limits, out, run))?;
    Ok((report.iterations, report.gap, stop_name(report.stop)))
}
