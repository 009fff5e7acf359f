//! Shares loops among the threads of the call's pool, if it has one.

use std::cell::OnceCell;
use std::sync::Arc;

use rayon::prelude::*;

use super::Trace;
use crate::Result;

/// Work below this many cycles is over before a sleeping thread wakes.
const CYCLES_TO_SHARE: f64 = 1e5;

thread_local! {
    /// Set on the threads of a pool whose call is traced.
    pub(super) static TRACE: OnceCell<Arc<Trace>> = const { OnceCell::new() };
}

/// Does `work` while this thread counts as one more with work, or as one less.
pub(super) fn counted<R>(change: isize, work: impl FnOnce() -> R) -> R {
    let count = |change| TRACE.with(|trace| trace.get().iter().for_each(|t| t.add_busy(change)));
    count(change);
    let result = work();
    count(-change);
    result
}

pub(super) fn in_pool() -> bool {
    rayon::current_thread_index().is_some()
}

/// The threads at hand. Results must never depend on it.
pub fn threads() -> usize {
    if in_pool() { rayon::current_num_threads() } else { 1 }
}

/// The result of each task, in order. They share the threads if the `cycles` of all repay it.
pub fn map<I: Send, R: Send>(
    cycles: f64,
    tasks: impl Iterator<Item = I>,
    work: impl Fn(I) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    if cycles < CYCLES_TO_SHARE || !in_pool() {
        return tasks.map(work).collect();
    }
    let tasks = tasks.collect::<Vec<_>>().into_par_iter().with_max_len(1);
    counted(-1, || tasks.map(|task| counted(1, || work(task))).collect())
}

/// [`map`], for work that gives nothing.
pub fn for_each<I: Send>(
    cycles: f64,
    tasks: impl Iterator<Item = I>,
    work: impl Fn(I) -> Result<()> + Sync,
) -> Result<()> {
    map(cycles, tasks, work).map(drop)
}

/// [`for_each`], for work that cannot fail.
pub fn each<I: Send>(cycles: f64, tasks: impl Iterator<Item = I>, work: impl Fn(I) + Sync) {
    let _ = for_each(cycles, tasks, |task| {
        work(task);
        Ok(())
    });
}

/// Does `main` on this thread, while any others start on `aside`.
pub fn alongside<R>(
    aside: impl FnOnce() -> Result<()> + Send,
    main: impl FnOnce() -> Result<R>,
) -> Result<R> {
    if !in_pool() {
        return aside().and_then(|()| main());
    }
    let mut done = Ok(());
    let result = counted(-1, || {
        rayon::in_place_scope(|scope| {
            scope.spawn(|_| done = counted(1, aside));
            counted(1, main)
        })
    });
    done.and(result)
}

/// How many of `count` rows to give a task: a multiple of `least`, up to about `most`.
pub fn task_rows(count: usize, least: usize, most: usize) -> usize {
    // Several tasks a thread let one that wakes late still take its share.
    let tasks = if threads() > 1 { 4 * threads() } else { 1 };
    count.div_ceil(tasks).clamp(1, most).next_multiple_of(least)
}
