//! Evaluates kernel models. Python allocates the outputs.

use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray2, PyUntypedArrayMethods};
use oxsvm_core::model::{self, Output, Sigmoid, SparseWeights};
use oxsvm_core::plan::predict::Accuracy;
use oxsvm_simd::headroom::zeros;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::MatrixArg;
use crate::call::{Control, guarded};
use crate::fit::CoefficientsArg;
use crate::gram::GramArg;

/// What to make of pair scores.
#[derive(FromPyObject)]
pub struct OutputArg<'py> {
    name: Bound<'py, PyAny>,
    classes: usize,
    sigmoids: Option<PyReadonlyArray1<'py, f64>>,
    ranks: Option<PyReadonlyArray1<'py, u32>>,
    accuracy: Bound<'py, PyAny>,
}

#[derive(FromPyObject)]
struct PairWeightsArg<'py> {
    pairs: PyReadonlyArray1<'py, u32>,
    matrix: MatrixArg<'py>,
}

impl OutputArg<'_> {
    fn accuracy(&self) -> PyResult<Accuracy> {
        Ok(match self.accuracy.extract::<&str>()? {
            "absolute" => Accuracy::Absolute,
            "relative" => Accuracy::Relative,
            "signs" => Accuracy::Signs,
            _ => Accuracy::Exact,
        })
    }
    pub fn view(&self) -> PyResult<(Output<'_>, usize)> {
        let output = match (self.name.extract::<&str>()?, &self.sigmoids) {
            ("pairs", _) => Output::Pairs,
            ("winner", _) => Output::Winner(self.ranks.as_ref().map(|r| r.as_slice()).transpose()?),
            ("votes", _) => Output::Votes,
            ("probabilities", Some(sigmoids)) => Output::Probabilities(sigmoids.as_slice()?),
            (name, _) => return Err(PyValueError::new_err(format!("No output named {name}."))),
        };
        Ok((output, self.classes))
    }
}

#[pyclass(frozen, module = "oxsvm._native")]
pub struct Predictor(model::Predictor);

#[pymethods]
impl Predictor {
    #[new]
    fn new(
        py: Python<'_>,
        gram: GramArg,
        model: CoefficientsArg,
        weights: Option<PairWeightsArg>,
    ) -> PyResult<Self> {
        let (gram, model) = (gram.view()?, model.view()?);
        let weights = match &weights {
            Some(PairWeightsArg { pairs, matrix }) => Some((pairs.as_slice()?, matrix.view()?)),
            None => None,
        };
        Control::default().run(py, |_| {
            let weights = weights.map(|(pairs, matrix)| SparseWeights::new(pairs, &matrix));
            model::Predictor::new(&gram, &model, weights).map(Self)
        })
    }

    /// `source` is the `gram` and the `model` again. They are read only to prepare a lower precision.
    fn predict(
        &self,
        queries: GramArg,
        source: &Bound<'_, PyAny>,
        request: OutputArg,
        mut out: PyReadwriteArray2<f64>,
        control: Control,
    ) -> PyResult<()> {
        let (py, rows, accuracy) = (source.py(), out.shape()[0], request.accuracy()?);
        let (queries, output, out) = (queries.view()?, request.view()?.0, out.as_slice_mut()?);
        let precision = self.0.plan(&queries, rows, accuracy, &control.forced());
        if !self.0.is_ready(precision) {
            let (gram, model): (GramArg, CoefficientsArg) = source.extract()?;
            let (gram, model) = (gram.view()?, model.view()?);
            control.run(py, |run| self.0.prepare(&gram, &model, precision, run))?;
        }
        control.run(py, |run| self.0.predict(&queries, output, accuracy, precision, out, run))
    }
}

/// Platt's a and b.
#[pyfunction]
pub fn fit_sigmoid(
    scores: PyReadonlyArray1<f64>,
    signs: PyReadonlyArray1<f64>,
    weights: PyReadonlyArray1<f64>,
) -> PyResult<(f64, f64)> {
    let Sigmoid { a, b } = Sigmoid::fit(scores.as_slice()?, signs.as_slice()?, weights.as_slice()?);
    Ok((a, b))
}

/// Writes the output for pair scores that are already known.
#[pyfunction]
pub fn decide(
    scores: PyReadonlyArray2<f64>,
    output: OutputArg,
    mut out: PyReadwriteArray2<f64>,
) -> PyResult<()> {
    let ((output, classes), pairs) = (output.view()?, scores.shape()[1]);
    let (scores, out) = (scores.as_slice()?, out.as_slice_mut()?);
    guarded(|| {
        let mut own = zeros(pairs);
        scores.chunks(pairs).zip(out.chunks_mut(output.width(classes, pairs))).try_for_each(
            |(scores, out)| {
                own.copy_from_slice(scores);
                output.decide(&mut own, classes, out)
            },
        )
    })
}
