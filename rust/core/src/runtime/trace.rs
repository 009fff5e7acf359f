//! What a fit did and where its time went, gathered only if the caller asks.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::lock;

/// No phase runs inside another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Preparation,
    GramMatrix,
    Selection,
    Subproblem,
    GradientUpdate,
    Shrinking,
    Verification,
    CoordinateDescent,
    Newton,
    ProximalNewton,
}

#[derive(Default)]
pub struct Trace(Mutex<Totals>);

#[derive(Default)]
struct Totals {
    /// Each message, in order of first appearance, and how often it came.
    notes: Vec<(String, u64)>,
    phases: BTreeMap<Phase, Duration>,
    values: u64,
    /// The threads that have work, since when there have been several, and for how long before.
    busy: isize,
    shared_since: Option<Instant>,
    shared: Duration,
}

impl Trace {
    pub(super) fn note(&self, text: String) {
        let notes = &mut lock(&self.0).notes;
        match notes.iter_mut().find(|note| note.0 == text) {
            Some(note) => note.1 += 1,
            None => notes.push((text, 1)),
        }
    }

    pub(super) fn add_time(&self, phase: Phase, time: Duration) {
        *lock(&self.0).phases.entry(phase).or_default() += time;
    }

    pub(super) fn add_values(&self, count: usize) {
        lock(&self.0).values += count as u64;
    }

    pub(super) fn add_busy(&self, threads: isize) {
        let mut totals = lock(&self.0);
        totals.busy += threads;
        if totals.busy > 1 {
            totals.shared_since.get_or_insert_with(Instant::now);
        } else if let Some(since) = totals.shared_since.take() {
            totals.shared += since.elapsed();
        }
    }

    /// For a call that took `total`. Phases add up the time of problems that ran side by side.
    pub fn lines(&self, total: Duration) -> Vec<String> {
        let totals = lock(&self.0);
        let counted = |(text, times): &(String, u64)| match times {
            1 => text.clone(),
            _ => format!("{text} ({times} times)"),
        };
        let serial = total.saturating_sub(totals.shared).as_secs_f64();
        let mut times =
            format!("seconds: total {:.6}, one thread {serial:.6}", total.as_secs_f64());
        for (phase, time) in &totals.phases {
            let _ = write!(times, ", {phase:?} {:.6}", time.as_secs_f64());
        }
        let values = (totals.values > 0).then(|| format!("kernel values: {}", totals.values));
        totals.notes.iter().map(counted).chain(values).chain([times]).collect()
    }
}
