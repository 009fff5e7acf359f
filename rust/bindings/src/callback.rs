//! Calls Python from the core, even while the interpreter exits.
//!
//! Before 3.14, an exiting Python ends a daemon thread that asks for the GIL with `pthread_exit`.
//! That unwinds the stack, and aborts the process when it meets a `catch_unwind`. Such a thread
//! waits here for the process to end instead, as it does from 3.14 on.
#![allow(unsafe_code)]

use oxsvm_core::{Error, Result};
use pyo3::ffi::{PyObject, PyObject_CallObject};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::call::OutOfTime;

fn hang() -> ! {
    loop {
        std::thread::park();
    }
}

struct HangOnUnwind;

impl Drop for HangOnUnwind {
    fn drop(&mut self) {
        hang();
    }
}

pub fn attach<R>(work: impl FnOnce(Python<'_>) -> PyResult<R>) -> Result<R> {
    let convert = |py: Python<'_>, error: PyErr| match error.is_instance_of::<OutOfTime>(py) {
        true => Error::Interrupted,
        false => Error::Caller(Box::new(error)),
    };
    Python::try_attach(|py| work(py).map_err(|error| convert(py, error))).unwrap_or_else(|| hang())
}

pub fn call<'py>(
    py: Python<'py>,
    function: &Py<PyAny>,
    arguments: impl IntoPyObject<'py, Target = PyTuple, Output = Bound<'py, PyTuple>, Error = PyErr>,
) -> PyResult<Bound<'py, PyAny>> {
    type Declared = unsafe extern "C" fn(*mut PyObject, *mut PyObject) -> *mut PyObject;
    type Unwinding = unsafe extern "C-unwind" fn(*mut PyObject, *mut PyObject) -> *mut PyObject;
    let arguments = arguments.into_pyobject(py)?;
    let guard = HangOnUnwind;
    // SAFETY: the two types differ only in that the compiler expects the second to unwind, and
    // `black_box` hides the first from it. The thread is attached, and both objects are alive.
    let result = unsafe {
        let call = std::mem::transmute::<Declared, Unwinding>(PyObject_CallObject);
        std::hint::black_box(call)(function.as_ptr(), arguments.as_ptr())
    };
    std::mem::forget(guard);
    // SAFETY: the call gave a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(py, result) }
}
