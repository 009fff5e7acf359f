//! Verifies that the gap is real.
//!
//! The gradient is updated step by step, often from single-precision kernel values, so its error
//! grows. A few entries are recomputed in double precision to measure that. If it could matter, so
//! are all that are near enough to the margin. Samples with far larger kernel values than the rest
//! have far larger errors, and are recomputed unless a bound shows that they cannot matter.

use super::shrinking::Active;
use crate::Result;
use crate::plan::Precision;
use crate::store::KernelStore;

/// Entries recomputed to measure the error: some evenly spaced, and those most at risk.
const EVEN_PROBES: usize = 12;
const RISKY_PROBES: usize = 8;
/// The probes do not speak for a sample whose error bound is this many times the typical one.
const OUTLYING: f64 = 8.0;
/// The least and the most of the tolerance that is left for the error.
const LEAST_SHARE: f64 = 0.1;
const MOST_SHARE: f64 = 0.6;
/// The gap is wrong by no more than this many times the largest error in the probes, which is about
/// two standard deviations; and no entry is wrong by more than the second multiple.
const GAP_SAFETY: f64 = 4.0;
const ENTRY_SAFETY: f64 = 10.0;
/// A precision whose error has mattered this often is not enough.
const MOST_FAILURES: usize = 4;

#[derive(Clone, Copy, Default)]
pub struct GradientError {
    /// A bound for a typical sample that takes no measuring, but is far too large.
    pub ceiling: f64,
    /// The largest measured. Entries far from the margin may still carry it.
    pub largest: f64,
}

impl GradientError {
    pub fn scaled(self, factor: f64) -> Self {
        Self { ceiling: factor * self.ceiling, largest: factor * self.largest }
    }

    pub fn in_any_entry(&self) -> f64 {
        ENTRY_SAFETY * self.largest
    }

    pub fn exceeds(&self, tol: f64) -> bool {
        GAP_SAFETY * self.largest > MOST_SHARE * tol
    }
}

pub struct Verifier {
    /// By member: recomputed since the error was last found to matter.
    exact: Vec<bool>,
    failures: usize,
    /// The share of the tolerance that the gap must leave for the error.
    pub share: f64,
}

impl Verifier {
    pub fn new(active: &Active) -> Self {
        Self { exact: vec![false; active.len], failures: 0, share: LEAST_SHARE }
    }

    pub fn gives_up(&self) -> bool {
        self.failures >= MOST_FAILURES
    }

    /// Corrects the entries that could hide a gap above `tol`. No sample may be shrunk, so that
    /// positions are members.
    pub fn verify(
        &mut self,
        active: &mut Active,
        error: &mut GradientError,
        biases: [f64; 2],
        gap: f64,
        tol: f64,
        store: &KernelStore,
    ) -> Result<()> {
        let (bounds, ceiling, negligible) = (store.bounds, error.ceiling, 0.2 * LEAST_SHARE * tol);
        if ceiling * bounds.largest / bounds.typical < negligible {
            return Ok(());
        }
        let excess =
            |active: &Active, at: u32| bounds.of(active.sample[at as usize]) / bounds.typical;
        let at_risk = |&at: &u32| {
            let own = ceiling * excess(active, at);
            excess(active, at) > OUTLYING
                && own >= negligible
                && active.worst_violation(at as usize, biases) >= -(gap + tol + own)
        };
        let outliers = Vec::from_iter((0..active.len as u32).filter(at_risk));
        let mut failed = recompute(active, &outliers, true, store)? > MOST_SHARE * tol;

        let mut near = active.near(biases, gap + tol, &[]);
        near.retain(|&at| ceiling >= negligible && excess(active, at) <= OUTLYING);
        let mut probe = |even: usize, risky: usize| {
            let mut probes =
                Vec::from_iter(near.iter().copied().step_by(near.len().div_ceil(even).max(1)));
            // An entry suffers most where its sample and that one's neighbours have large β.
            for weighted in [false, true].into_iter().take(if near.len() > even { 2 } else { 0 }) {
                let risk = |&at: &u32| {
                    excess(active, at) * if weighted { active.beta(at).abs() } else { 1.0 }
                };
                let order = |a: &u32, b: &u32| risk(b).total_cmp(&risk(a));
                probes.extend_from_slice(near.select_nth_unstable_by(risky, order).0);
            }
            recompute(active, &probes, false, store)
        };
        // If even the ceiling is near the tolerance, a few probes usually show an error far below it.
        let first = if ceiling < 10.0 * tol {
            probe(EVEN_PROBES / 3, RISKY_PROBES / 4)?
        } else {
            f64::INFINITY
        };
        let found = if first < negligible { first } else { probe(EVEN_PROBES, RISKY_PROBES)? };
        error.largest = error.largest.max(found);
        if GAP_SAFETY * found > MOST_SHARE * tol {
            self.exact.fill(false);
            failed = true;
        } else {
            let untreated = if error.exceeds(tol) { found } else { error.largest };
            self.share = self.share.max(GAP_SAFETY * untreated / tol);
        }
        if error.exceeds(tol) {
            let mut stale = active.near(biases, gap + tol + error.in_any_entry(), &[]);
            stale.retain(|&at| !std::mem::replace(&mut self.exact[at as usize], true));
            recompute(active, &stale, true, store)?;
        }
        self.failures += usize::from(failed);
        Ok(())
    }
}

/// The gradient's largest error at `positions`, by double precision. It may `correct` them too.
fn recompute(
    active: &mut Active,
    positions: &[u32],
    correct: bool,
    store: &KernelStore,
) -> Result<f64> {
    if positions.is_empty() {
        return Ok(0.0);
    }
    let rows = Vec::from_iter(positions.iter().map(|&at| active.sample[at as usize]));
    let (mut products, mut largest) = (vec![0.0; rows.len()], 0.0f64);
    store.add_product(Precision::Double, &rows, &active.terms(), &mut products)?;
    for (&at, product) in positions.iter().zip(products) {
        let (exact, old) =
            (active.convert(at as usize, product), &mut active.neg_gradient[at as usize]);
        largest = largest.max((exact - *old).abs());
        *old = if correct { exact } else { *old };
    }
    Ok(largest)
}
