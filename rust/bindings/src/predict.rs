//! Evaluates kernel models. Python allocates the outputs.

use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray2, PyUntypedArrayMethods};
use oxsvm_core::predict::{self, Output};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::call::{Control, to_python};
use crate::fit::CoefficientsArg;
use crate::gram::GramArg;

/// What to make of pair scores: its name, the number of classes, and Platt's parameters.
#[derive(FromPyObject)]
pub struct OutputArg<'py>(Bound<'py, PyAny>, usize, Option<PyReadonlyArray1<'py, f64>>);

impl OutputArg<'_> {
    pub fn view(&self) -> PyResult<(Output<'_>, usize)> {
        let output = match (self.0.extract::<&str>()?, &self.2) {
            ("pairs", _) => Output::Pairs,
            ("winner", _) => Output::Winner,
            ("votes", _) => Output::Votes,
            ("probabilities", Some(sigmoids)) => Output::Probabilities(sigmoids.as_slice()?),
            (name, _) => return Err(PyValueError::new_err(format!("No output named {name}."))),
        };
        Ok((output, self.1))
    }
}

#[pyclass(frozen, module = "oxsvm._native")]
pub struct Predictor(predict::Predictor);

#[pymethods]
impl Predictor {
    #[new]
    fn new(
        py: Python<'_>,
        gram: GramArg,
        model: CoefficientsArg,
        intercepts: Vec<f64>,
    ) -> PyResult<Self> {
        let (gram, model) = (gram.view()?, model.view()?);
        Control::default().run(py, |_| predict::Predictor::new(&gram, model, &intercepts)).map(Self)
    }

    fn predict(
        &self,
        py: Python<'_>,
        queries: GramArg,
        output: OutputArg,
        mut out: PyReadwriteArray2<f64>,
        control: Control,
    ) -> PyResult<()> {
        let (queries, output, out) = (queries.view()?, output.view()?.0, out.as_slice_mut()?);
        control.run(py, |run| self.0.predict(&queries, output, out, run))
    }
}

/// Writes the output for pair scores that are already known.
#[pyfunction]
pub fn decide(
    scores: PyReadonlyArray2<f64>,
    output: OutputArg,
    mut out: PyReadwriteArray2<f64>,
) -> PyResult<()> {
    let ((output, classes), pairs) = (output.view()?, scores.shape()[1]);
    let mut scores = scores.as_slice()?.to_vec();
    let mut rows =
        scores.chunks_mut(pairs).zip(out.as_slice_mut()?.chunks_mut(output.width(classes)));
    rows.try_for_each(|(scores, out)| output.decide(scores, classes, out)).map_err(to_python)
}
