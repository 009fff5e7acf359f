//! Fits kernel models.

use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use oxsvm_core::fit::{Coefficients, Fitted, Options, TrainingSet};
use oxsvm_core::formulation::Formulation;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::{Control, stop_name};
use crate::gram::GramArg;

/// Support, counts by class, and coefficients.
#[derive(FromPyObject)]
pub struct CoefficientsArg<'py>(
    PyReadonlyArray1<'py, u32>,
    PyReadonlyArray1<'py, u32>,
    PyReadonlyArray2<'py, f64>,
);

impl CoefficientsArg<'_> {
    pub fn view(&self) -> PyResult<Coefficients<'_>> {
        Ok(Coefficients {
            support: self.0.as_slice()?,
            counts: self.1.as_slice()?,
            values: self.2.as_slice()?,
        })
    }
}

#[derive(FromPyObject)]
pub struct TrainingSetArg<'py> {
    classes: Vec<PyReadonlyArray1<'py, u32>>,
    weights: PyReadonlyArray1<'py, f64>,
    targets: PyReadonlyArray1<'py, f64>,
    factors: PyReadonlyArray1<'py, f64>,
    held_out: PyReadonlyArray1<'py, u32>,
    start: Option<CoefficientsArg<'py>>,
}

impl TrainingSetArg<'_> {
    fn view(&self) -> PyResult<TrainingSet<'_>> {
        Ok(TrainingSet {
            classes: self.classes.iter().map(|class| class.as_slice()).collect::<Result<_, _>>()?,
            weights: self.weights.as_slice()?,
            targets: self.targets.as_slice()?,
            factors: self.factors.as_slice()?,
            held_out: self.held_out.as_slice()?,
            start: self.start.as_ref().map(CoefficientsArg::view).transpose()?,
        })
    }
}

#[derive(FromPyObject)]
pub struct FormulationArg {
    name: String,
    c: f64,
    nu: f64,
    epsilon: f64,
}

impl FormulationArg {
    fn get(&self) -> PyResult<Formulation> {
        let Self { c, nu, epsilon, .. } = *self;
        Ok(match self.name.as_str() {
            "hinge" => Formulation::Svc { c, squared: false },
            "squared_hinge" => Formulation::Svc { c, squared: true },
            "nu_svc" => Formulation::NuSvc { nu },
            "epsilon_svr" => Formulation::Svr { c, epsilon },
            "nu_svr" => Formulation::NuSvr { c, nu },
            "one_class" => Formulation::OneClass { nu },
            name => return Err(PyValueError::new_err(format!("No formulation named {name}."))),
        })
    }
}

/// Memory for a series of fits to share.
#[pyclass(module = "oxsvm._native")]
#[derive(Default)]
pub struct Scratch(oxsvm_core::fit::Scratch);

#[pymethods]
impl Scratch {
    #[new]
    fn new() -> Self {
        Self::default()
    }
}

/// `options` is tol, shrinking, the most pair updates, the cache's bytes, and the seed for Platt
/// scaling if that is wanted.
#[pyfunction]
pub fn fit<'py>(
    py: Python<'py>,
    gram: GramArg,
    sets: Vec<TrainingSetArg>,
    path: Vec<FormulationArg>,
    options: (f64, bool, u64, f64, Option<u64>),
    scratch: &mut Scratch,
    control: Control,
) -> PyResult<Vec<Vec<Bound<'py, PyDict>>>> {
    let (tol, shrinking, max_updates, cache_bytes, calibration_seed) = options;
    let options = Options { tol, shrinking, max_updates, cache_bytes, calibration_seed };
    let gram = gram.view()?;
    let sets: Vec<_> = sets.iter().map(TrainingSetArg::view).collect::<PyResult<_>>()?;
    let path: Vec<_> = path.iter().map(FormulationArg::get).collect::<PyResult<_>>()?;
    let fitted = control.run(py, |run| {
        oxsvm_core::fit::fit(&gram, &sets, &path, (&options, &mut scratch.0), run)
    })?;
    fitted
        .into_iter()
        .map(|models| models.into_iter().map(|model| to_dict(py, model)).collect())
        .collect()
}

fn to_dict(py: Python<'_>, model: Fitted) -> PyResult<Bound<'_, PyDict>> {
    let dict = PyDict::new(py);
    dict.set_item("support", model.support.into_pyarray(py))?;
    dict.set_item("counts", model.counts.into_pyarray(py))?;
    dict.set_item("coefficients", model.coefficients.into_pyarray(py))?;
    dict.set_item("intercepts", model.intercepts.into_pyarray(py))?;
    dict.set_item("margins", model.margins.into_pyarray(py))?;
    dict.set_item("updates", model.updates.into_pyarray(py))?;
    dict.set_item("sigmoids", model.sigmoids.into_pyarray(py))?;
    dict.set_item("held_out", model.held_out.into_pyarray(py))?;
    let weights =
        model.weights.map(|(a, b, c)| (a.into_pyarray(py), b.into_pyarray(py), c.into_pyarray(py)));
    dict.set_item("weights", weights)?;
    dict.set_item("gap", model.gap)?;
    dict.set_item("stop", stop_name(model.stop))?;
    Ok(dict)
}
