//! Native kernels, as Python objects.
#![allow(unsafe_code)]

use std::sync::Arc;

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use oxsvm_plugin::{CAPSULE_NAME, Input, Kind, Samples, Strings};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::arrays::MatrixArg;

#[pyclass(frozen, module = "oxsvm._native")]
pub struct Plugin(oxsvm_plugin::Plugin);

#[pymethods]
impl Plugin {
    #[new]
    fn new(capsule: &Bound<'_, PyCapsule>) -> PyResult<Self> {
        let table = capsule.pointer_checked(Some(CAPSULE_NAME))?;
        // SAFETY: a capsule of this name promises a table, and Python never unloads its module.
        unsafe { oxsvm_plugin::Plugin::load(table) }.map(Self).map_err(PyValueError::new_err)
    }

    #[getter]
    fn doc(&self) -> &'static str {
        self.0.doc()
    }

    #[getter]
    fn takes_strings(&self) -> bool {
        self.0.input() == Input::Strings
    }

    #[getter]
    fn params(&self) -> Vec<(&'static str, &'static str, f64, &'static str)> {
        let kind = |kind| match kind {
            Kind::Real => "real",
            Kind::Integer => "integer",
            Kind::Flag => "flag",
        };
        self.0
            .params()
            .iter()
            .map(|p| (p.name.text(), kind(p.kind), p.default, p.doc.text()))
            .collect()
    }

    fn instantiate(&self, values: Vec<f64>) -> PyResult<Instance> {
        self.0.instantiate(&values).map(Instance).map_err(PyValueError::new_err)
    }
}

#[derive(FromPyObject)]
enum SamplesArg<'py> {
    Vectors(MatrixArg<'py>),
    Strings(PyReadonlyArray1<'py, u32>, PyReadonlyArray1<'py, u64>),
}

#[pyclass(frozen, module = "oxsvm._native")]
pub struct Instance(oxsvm_plugin::Instance);

#[pymethods]
impl Instance {
    fn is_psd(&self) -> PyResult<bool> {
        self.0.is_psd().map_err(PyValueError::new_err)
    }

    fn prepare(
        &self,
        py: Python<'_>,
        samples: SamplesArg,
        reference: Option<&Prepared>,
    ) -> PyResult<Prepared> {
        let samples = match &samples {
            SamplesArg::Vectors(matrix) => Samples::Vectors(matrix.view()?),
            SamplesArg::Strings(symbols, starts) => Samples::Strings(Strings {
                symbols: symbols.as_slice()?.into(),
                starts: starts.as_slice()?.into(),
            }),
        };
        let prepared =
            py.detach(|| self.0.prepare(samples, reference.map(|reference| &*reference.0)));
        Ok(Prepared(Arc::new(prepared.map_err(PyValueError::new_err)?)))
    }
}

#[pyclass(frozen, module = "oxsvm._native")]
pub struct Prepared(pub Arc<oxsvm_plugin::Prepared>);

#[pymethods]
impl Prepared {
    fn diagonal<'py>(
        &self,
        py: Python<'py>,
        rows: Vec<u32>,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        Ok(py.detach(|| self.0.diagonal(&rows)).map_err(PyValueError::new_err)?.into_pyarray(py))
    }

    fn scale_gamma(&self, py: Python<'_>, weights: PyReadonlyArray1<f64>) -> PyResult<Option<f64>> {
        let weights = weights.as_slice()?;
        py.detach(|| self.0.scale_gamma(weights)).map_err(PyValueError::new_err)
    }
}
