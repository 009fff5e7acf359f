//! Threads, cancellation, the time limit and progress: what one call shares among its workers.
//!
//! Each call that is worth threads starts its own pool and joins it before returning. Nothing
//! outlives a call, so a forked child inherits no pool whose threads are gone.

mod parallel;
mod pool;
mod trace;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use oxsvm_plugin::interruptible;
use oxsvm_simd::headroom;
pub(crate) use parallel::{alongside, each, for_each, map, task_rows, threads};
use parallel::{counted, in_pool};
pub(crate) use trace::Phase;
pub use trace::Trace;

use crate::{Error, Result, plan};

/// Often enough for Ctrl-C to feel immediate, and too rare to compete for the GIL.
const WATCH_INTERVAL: Duration = Duration::from_millis(50);
/// Seconds past the time limit in which a solver may finish its step and measure its gap.
const GRACE: f64 = 0.25;

/// Why a solver stopped, from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stop {
    #[default]
    Converged,
    /// Rounding error, or an unbounded problem, keeps the gap from closing.
    Stalled,
    IterationLimit,
    OutOfTime,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub solved: usize,
    pub problems: usize,
    /// The latest gap that any solver reported.
    pub gap: f64,
    /// Its updates so far, as a share of those and its violators. The gap falls only once this is
    /// near 1, so it tells how far the first part of a solve has come.
    pub settled: Option<f64>,
    /// The share of the Gram matrix that is computed, if one is to be stored.
    pub stored: Option<f64>,
}

/// Called on the thread that started the run, every [`WATCH_INTERVAL`]. An error ends the run.
pub type Watcher<'a> = &'a (dyn Fn(Progress) -> Result<()> + Sync);

/// How many threads a call may use. Cores are counted only if the work needs them.
#[derive(Clone, Copy)]
pub enum Threads {
    Exactly(usize),
    /// All that the process may use, less `spare`, and at most `limit`.
    Cores {
        spare: usize,
        limit: usize,
    },
}

impl Threads {
    pub fn count(self) -> usize {
        match self {
            Self::Exactly(count) => count,
            Self::Cores { spare, limit } => {
                let cores = std::thread::available_parallelism().map_or(1, usize::from);
                cores.saturating_sub(spare).clamp(1, limit)
            }
        }
    }
}

pub struct Run<'a> {
    threads: Threads,
    started: Instant,
    seconds: f64,
    watcher: Watcher<'a>,
    watched: Mutex<Instant>,
    progress: Mutex<Progress>,
    cancelled: AtomicBool,
    /// Saves millions of skipped problems from reading the clock.
    overdue: AtomicBool,
    /// The watcher's error.
    failure: Mutex<Option<Error>>,
    trace: Option<Arc<Trace>>,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

impl<'a> Run<'a> {
    /// Does `work` within `seconds`, which may be infinite, or negative if they have passed.
    pub fn start<R>(
        threads: Threads,
        seconds: f64,
        watcher: Watcher<'a>,
        trace: Option<Arc<Trace>>,
        work: impl FnOnce(&Self) -> Result<R>,
    ) -> Result<R> {
        headroom::check();
        let started = Instant::now();
        let run = Self {
            threads,
            started,
            seconds,
            watcher,
            watched: Mutex::new(started),
            progress: Mutex::default(),
            cancelled: AtomicBool::new(false),
            overdue: AtomicBool::new(false),
            failure: Mutex::default(),
            trace,
        };
        let result = interruptible(&|| run.must_stop(), || work(&run));
        lock(&run.failure).take().map_or(result, Err)
    }

    /// Does `work` on as many threads as its rough cost in `cycles` repays.
    pub fn execute<R: Send>(
        &self,
        cycles: f64,
        work: impl FnOnce() -> Result<R> + Send,
    ) -> Result<R> {
        let threads = plan::threads(cycles, || self.threads.count());
        if threads < 2 || in_pool() {
            return work();
        }
        let wrap = |serve: &mut dyn FnMut()| {
            parallel::TRACE
                .with(|own| self.trace.iter().for_each(|trace| drop(own.set(trace.clone()))));
            interruptible(&|| self.must_stop(), serve);
        };
        pool::run(threads, wrap, (WATCH_INTERVAL, || self.watch()), || counted(1, work))
    }

    /// Calls the watcher now, unless the run is cancelled. Its error cancels the run.
    pub fn watch(&self) {
        let progress = *lock(&self.progress);
        if !self.cancelled.load(Relaxed)
            && let Err(error) = (self.watcher)(progress)
        {
            *lock(&self.failure) = Some(error);
            self.cancelled.store(true, Relaxed);
        }
    }

    fn is_cancelled(&self) -> bool {
        if !in_pool() && lock(&self.watched).elapsed() > WATCH_INTERVAL {
            self.watch();
            *lock(&self.watched) = Instant::now();
        }
        self.cancelled.load(Relaxed)
    }

    fn is_past(&self, seconds: f64) -> bool {
        seconds < f64::INFINITY && self.started.elapsed().as_secs_f64() > seconds
    }

    fn must_stop(&self) -> bool {
        if !self.overdue.load(Relaxed) && self.is_past(self.seconds + GRACE) {
            self.overdue.store(true, Relaxed);
        }
        self.overdue.load(Relaxed) || self.is_cancelled()
    }

    /// Fails once the run is cancelled, or its time and the grace after it are up. Long loops call
    /// it at least every tenth of a second.
    pub fn check(&self) -> Result<()> {
        headroom::check();
        if self.must_stop() { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// Whether a solver should stop at its next chance.
    pub fn out_of_time(&self) -> bool {
        self.is_past(self.seconds)
    }

    /// The `result` of some work, or `None` if the time limit interrupted it.
    pub(crate) fn in_time<R>(&self, result: Result<R>) -> Result<Option<R>> {
        match result {
            Err(Error::Interrupted) if !self.cancelled.load(Relaxed) => Ok(None),
            other => other.map(Some),
        }
    }

    pub(crate) fn report_gap(&self, gap: f64) {
        lock(&self.progress).gap = gap;
    }

    /// From now on, [`Self::report_stored`] counts towards a Gram matrix.
    pub(crate) fn begin_storing(&self) {
        lock(&self.progress).stored = Some(0.0);
    }

    pub(crate) fn report_stored(&self, share: f64) {
        lock(&self.progress).stored.iter_mut().for_each(|sum| *sum = (*sum + share).min(1.0));
    }

    pub(crate) fn report_settled(&self, share: f64) {
        lock(&self.progress).settled = Some(share);
    }

    /// Adds a line to the trace, if there is one.
    pub(crate) fn note(&self, text: impl FnOnce() -> String) {
        self.trace.as_ref().map(|trace| trace.note(text())).unwrap_or_default()
    }

    pub(crate) fn count_values(&self, count: usize) {
        self.trace.iter().for_each(|trace| trace.add_values(count));
    }

    pub(crate) fn time<R>(&self, phase: Phase, work: impl FnOnce() -> R) -> R {
        let (timed, result) = (self.trace.as_ref().map(|trace| (trace, Instant::now())), work());
        timed.iter().for_each(|(trace, start)| trace.add_time(phase, start.elapsed()));
        result
    }

    /// Solves `count` problems, at most `at_once` at a time, each worker reusing one `W`. A thread
    /// that runs out of problems helps with the loops inside the others. A problem that gives
    /// `None` is not finished, and goes to the back of the queue.
    pub(crate) fn solve_each<W: Default, R: Send>(
        &self,
        count: usize,
        at_once: usize,
        solve: impl Fn(&mut W, usize) -> Result<Option<R>> + Sync,
    ) -> Result<Vec<R>> {
        lock(&self.progress).problems += count;
        let (queue, results) = (Mutex::new(VecDeque::from_iter(0..count)), Mutex::new(Vec::new()));
        // Problems before one that fails still finish, so the error is the same on any threads.
        let failed = AtomicUsize::new(count);
        each(f64::INFINITY, 0..at_once.clamp(1, threads()), |_| {
            let (mut workspace, _guard) = (W::default(), CancelOnPanic(&self.cancelled));
            let indices = std::iter::from_fn(|| lock(&queue).pop_front());
            for index in indices.filter(|&index| index < failed.load(Relaxed)) {
                let result = self.in_time(self.check()).and_then(|_| solve(&mut workspace, index));
                let Some(result) = result.transpose() else {
                    lock(&queue).push_back(index);
                    continue;
                };
                failed.fetch_min(if result.is_err() { index } else { count }, Relaxed);
                lock(&results).push((index, result));
                lock(&self.progress).solved += usize::from(!self.out_of_time());
            }
        });
        let mut results = std::mem::take(&mut *lock(&results));
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// Whether the time is so far gone that a problem should not be started.
    pub(crate) fn is_overdue(&self) -> Result<bool> {
        Ok(self.in_time(self.check())?.is_none())
    }
}

/// Stops the other workers when one unwinds.
struct CancelOnPanic<'a>(&'a AtomicBool);

impl Drop for CancelOnPanic<'_> {
    fn drop(&mut self) {
        self.0.fetch_or(std::thread::panicking(), Relaxed);
    }
}
