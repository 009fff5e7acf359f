//! Runs the core without the GIL, and turns its errors into exceptions.

use std::alloc::Layout;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use oxsvm_core::plan::Forced;
use oxsvm_core::runtime::{Progress, Run, Stop, Threads, Trace};
use oxsvm_core::{Error, Result};
use pyo3::exceptions::{PyException, PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::callback;

pyo3::create_exception!(oxsvm._native, OutOfTime, PyException, "The time limit has passed.");

#[derive(Default, FromPyObject)]
pub struct Control {
    n_jobs: Option<i64>,
    /// The most threads if `n_jobs` is None.
    limit: Option<usize>,
    seconds: Option<f64>,
    report: Option<Py<PyAny>>,
    /// Takes each line of the trace, once the call has ended.
    log: Option<Py<PyAny>>,
    forced: Option<Vec<String>>,
}

#[pyfunction]
pub fn thread_count(control: Control) -> usize {
    control.threads().count()
}

impl Control {
    pub fn forced(&self) -> Forced {
        Forced(self.forced.clone().unwrap_or_default())
    }
    fn threads(&self) -> Threads {
        match self.n_jobs {
            Some(count @ 1..) => Threads::Exactly(count as usize),
            Some(negative) => {
                Threads::Cores { spare: (negative + 1).unsigned_abs() as usize, limit: usize::MAX }
            }
            None => Threads::Cores { spare: 0, limit: self.limit.unwrap_or(usize::MAX) },
        }
    }

    pub fn run<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Run) -> Result<R> + Send,
    ) -> PyResult<R> {
        let watcher = |Progress { solved, problems, gap, settled, stored }| {
            callback::attach(|py| {
                py.check_signals()?;
                let tell = |report: &Py<PyAny>| {
                    report.call1(py, (solved, problems, gap, settled, stored)).map(drop)
                };
                self.report.iter().try_for_each(tell)
            })
        };
        let work = |run: &Run| {
            // A last report shows the final gap, however short the run was.
            work(run).inspect(|_| self.report.iter().for_each(|_| run.watch()))
        };
        let seconds = self.seconds.unwrap_or(f64::INFINITY);
        let (trace, started) = (self.log.as_ref().map(|_| Arc::<Trace>::default()), Instant::now());
        let result = py.detach(|| {
            guarded(|| Run::start(self.threads(), seconds, &watcher, trace.clone(), work))
        });
        for (log, trace) in self.log.iter().zip(trace) {
            trace
                .lines(started.elapsed())
                .into_iter()
                .try_for_each(|line| log.call1(py, (line,)).map(drop))?;
        }
        result
    }
}

/// Does `work`, and turns its failure or panic into an exception.
pub fn guarded<R>(work: impl FnOnce() -> Result<R>) -> PyResult<R> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(to_python),
        Err(panic) if panic.is::<Layout>() => Err(PyMemoryError::new_err(
            "oxsvm ran out of memory. Lower cache_size or n_jobs, or use fewer rows or classes.",
        )),
        // PyO3's own PanicException would slip past `except Exception`.
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref().copied()).unwrap_or_default();
            Err(PyRuntimeError::new_err(format!("oxsvm failed internally: {text}")))
        }
    }
}

pub fn to_python(error: Error) -> PyErr {
    match error {
        Error::Invalid(_) | Error::Overflow => PyValueError::new_err(error.to_string()),
        Error::Interrupted => OutOfTime::new_err(error.to_string()),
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
