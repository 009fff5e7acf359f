//! Calls Python from the core, even while the interpreter exits.

use oxsvm_core::{Error, Result};
use pyo3::prelude::*;

use crate::call::OutOfTime;

/// A daemon thread that gets here too late waits for the process to end, as Python's own do.
pub fn attach<R>(work: impl FnOnce(Python<'_>) -> PyResult<R>) -> Result<R> {
    let convert = |py: Python<'_>, error: PyErr| match error.is_instance_of::<OutOfTime>(py) {
        true => Error::Interrupted,
        false => Error::Caller(Box::new(error)),
    };
    Python::try_attach(|py| work(py).map_err(|error| convert(py, error))).unwrap_or_else(|| {
        loop {
            std::thread::park();
        }
    })
}
