//! Runs the core without the GIL, and turns its errors into exceptions.

use std::panic::{AssertUnwindSafe, catch_unwind};

use oxsvm_core::run::{Progress, Run, Stop, Threads};
use oxsvm_core::{Error, Result};
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

/// `n_jobs`, a time limit in seconds, and a function to tell of progress.
#[derive(Default, FromPyObject)]
pub struct Control(Option<i64>, Option<f64>, Option<Py<PyAny>>);

fn threads(n_jobs: Option<i64>) -> Threads {
    match n_jobs {
        Some(count @ 1..) => Threads::Exactly(count as usize),
        Some(negative) => {
            Threads::Cores { spare: (negative + 1).unsigned_abs() as usize, limit: usize::MAX }
        }
        None => {
            // The variable may list a count for each level of nesting.
            let text = std::env::var("OMP_NUM_THREADS").unwrap_or_default();
            let limit = text.split(',').next().and_then(|first| first.trim().parse().ok());
            Threads::Cores {
                spare: 0,
                limit: limit.filter(|&limit| limit > 0).unwrap_or(usize::MAX),
            }
        }
    }
}

#[pyfunction]
pub fn thread_count(n_jobs: Option<i64>) -> usize {
    threads(n_jobs).count()
}

impl Control {
    pub fn run<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Run) -> Result<R> + Send,
    ) -> PyResult<R> {
        let Self(n_jobs, seconds, report) = self;
        let watcher = |Progress { solved, problems, gap }| {
            Python::attach(|py| {
                py.check_signals()?;
                report
                    .iter()
                    .try_for_each(|report| report.call1(py, (solved, problems, gap)).map(drop))
            })
            .map_err(from_python)
        };
        let run = Run::new(threads(*n_jobs), *seconds, &watcher);
        // A last report shows the final gap, however short the run was.
        let work = || {
            work(&run)
                .and_then(|result| report.iter().try_for_each(|_| run.watch()).map(|()| result))
        };
        match py.detach(|| catch_unwind(AssertUnwindSafe(work))) {
            Ok(result) => result.map_err(to_python),
            // PyO3's own PanicException would slip past `except Exception`.
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref().copied()).unwrap_or_default();
                Err(PyRuntimeError::new_err(format!("oxsvm failed internally: {text}")))
            }
        }
    }
}

pub fn from_python(error: PyErr) -> Error {
    Error::Caller(Box::new(error))
}

pub fn to_python(error: Error) -> PyErr {
    match error {
        Error::Invalid(_) | Error::Overflow => PyValueError::new_err(error.to_string()),
        Error::Memory(_) => PyMemoryError::new_err(error.to_string()),
        Error::Cancelled => PyRuntimeError::new_err(error.to_string()),
        Error::Caller(error) => match error.downcast::<PyErr>() {
            Ok(error) => *error,
            Err(other) => PyRuntimeError::new_err(other.to_string()),
        },
    }
}

pub fn stop_name(stop: Stop) -> &'static str {
    match stop {
        Stop::Converged => "converged",
        Stop::Stalled => "stalled",
        Stop::IterationLimit => "max_iter",
        Stop::OutOfTime => "max_time",
    }
}
