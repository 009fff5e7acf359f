//! Native kernels, as Python objects.
#![allow(unsafe_code)]

use std::sync::Arc;

use numpy::PyReadonlyArray1;
use oxsvm_plugin::{CAPSULE_NAME, Input, Kind, Samples, Strings};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::arrays::MatrixArg;
use crate::call::{Control, guarded};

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
            Kind::Alphabet => "alphabet",
        };
        self.0
            .params()
            .iter()
            .map(|p| (p.name.text(), kind(p.kind), p.default, p.doc.text()))
            .collect()
    }

    fn instantiate(&self, values: Vec<f64>) -> PyResult<Instance> {
        guarded(|| Ok(Instance(self.0.instantiate(&values)?, self.0.input())))
    }
}

#[derive(FromPyObject)]
struct StringsArg<'py> {
    symbols: PyReadonlyArray1<'py, u32>,
    starts: PyReadonlyArray1<'py, u64>,
}

enum SamplesArg<'py> {
    Strings(StringsArg<'py>),
    Vectors(MatrixArg<'py>),
}

#[pyclass(frozen, module = "oxsvm._native")]
pub struct Instance(oxsvm_plugin::Instance, Input);

#[pymethods]
impl Instance {
    fn is_psd(&self) -> PyResult<bool> {
        guarded(|| Ok(self.0.is_psd()?))
    }

    fn prepare(
        &self,
        py: Python<'_>,
        samples: &Bound<'_, PyAny>,
        reference: Option<&Prepared>,
        control: Control,
    ) -> PyResult<Prepared> {
        let samples = match self.1 {
            Input::Vectors => SamplesArg::Vectors(samples.extract()?),
            Input::Strings => SamplesArg::Strings(samples.extract()?),
        };
        let samples = match &samples {
            SamplesArg::Vectors(matrix) => Samples::Vectors(matrix.view()?),
            SamplesArg::Strings(StringsArg { symbols, starts }) => Samples::Strings(Strings {
                symbols: symbols.as_slice()?.into(),
                starts: starts.as_slice()?.into(),
            }),
        };
        let reference = reference.map(|reference| &*reference.0);
        control.run(py, |_| Ok(Prepared(Arc::new(self.0.prepare(samples, reference)?))))
    }
}

#[pyclass(frozen, module = "oxsvm._native")]
pub struct Prepared(pub Arc<oxsvm_plugin::Prepared>);

#[pymethods]
impl Prepared {
    fn scale_gamma(&self, py: Python<'_>, weights: PyReadonlyArray1<f64>) -> PyResult<Option<f64>> {
        let weights = weights.as_slice()?;
        Control::default().run(py, |_| Ok(self.0.scale_gamma(weights)?))
    }
}
