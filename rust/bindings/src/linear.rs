//! Fits and evaluates linear models.

use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray2};
use oxsvm_core::data::Weights;
use oxsvm_core::linear::{self, Intercept, Limits, Problem, State, Task};
use oxsvm_core::model::predict_linear;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::MatrixArg;
use crate::call::{Control, stop_name};
use crate::fit::IndicatorArg;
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
    let (matrix, (output, classes), out) = (matrix.view()?, output.view()?, out.as_slice_mut()?);
    control.run(py, |run| predict_linear(&matrix, weights, output, classes, out, run))
}

#[derive(FromPyObject)]
pub struct ProblemArg<'py> {
    name: String,
    squared: bool,
    rows: PyReadonlyArray1<'py, u32>,
    costs: PyReadonlyArray1<'py, f64>,
    labels: PyReadonlyArray1<'py, u32>,
    indicator: Option<IndicatorArg<'py>>,
    targets: PyReadonlyArray1<'py, f64>,
    epsilon: f64,
}

impl ProblemArg<'_> {
    fn task(&self) -> PyResult<Task<'_>> {
        let (labels, squared) = (self.labels.as_slice()?, self.squared);
        let indicator = self.indicator.as_ref().map(IndicatorArg::view).transpose()?;
        Ok(match self.name.as_str() {
            name @ ("l1" | "l2") if let Some(labels) = indicator => {
                Task::Labels { labels, squared, l1: name == "l1" }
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

#[derive(FromPyObject)]
pub struct LinearOptionsArg {
    /// None for no intercept.
    intercept_scaling: Option<f64>,
    tol: f64,
    max_iter: u64,
}

/// Python's `LinearState`.
#[derive(FromPyObject)]
pub struct StateArg<'py> {
    weights: PyReadwriteArray2<'py, f64>,
    duals: PyReadwriteArray2<'py, f64>,
}

/// Takes each problem's state to its optimum. Returns the iterations, the gap and why it stopped.
#[pyfunction]
pub fn fit_linear(
    py: Python<'_>,
    matrix: MatrixArg,
    problems: Vec<ProblemArg>,
    mut states: Vec<StateArg>,
    options: LinearOptionsArg,
    control: Control,
) -> PyResult<Vec<(u64, f64, &'static str)>> {
    let LinearOptionsArg { intercept_scaling, tol, max_iter } = options;
    let problems =
        problems.iter().zip(&mut states).map(|(problem, StateArg { weights, duals })| {
            let state = State { weights: weights.as_slice_mut()?, duals: duals.as_slice_mut()? };
            let (rows, costs) = (problem.rows.as_slice()?, problem.costs.as_slice()?);
            Ok(Problem { rows, costs, task: problem.task()?, state: state.into() })
        });
    let (matrix, problems) = (matrix.view()?, problems.collect::<PyResult<Vec<_>>>()?);
    let intercept = intercept_scaling.map_or(Intercept::None, Intercept::Scaled);
    let (limits, forced) = (Limits { tol, max_iter }, control.forced());
    let reports =
        control.run(py, |run| linear::fit(matrix, &problems, intercept, limits, &forced, run))?;
    Ok(reports
        .iter()
        .map(|report| (report.iterations, report.gap, stop_name(report.stop)))
        .collect())
}
