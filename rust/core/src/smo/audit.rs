//! Makes sure that the gap is real.
//!
//! Slopes are updated step by step, often from single-precision kernel values, so they drift. The
//! audit recomputes a few in double precision. If the drift could matter, it recomputes all that
//! are near enough to the margin for it to matter. Samples with far larger kernel values than the
//! rest drift far more, and are recomputed unless a bound shows that they cannot matter.

use super::active::{Active, Place};
use crate::Result;
use crate::run::Run;
use crate::source::Source;

/// Rows recomputed to measure the drift: some spread evenly, and those most at risk.
const SPREAD_PROBES: usize = 12;
const ROUGH_PROBES: usize = 8;
/// A sample this many times rougher than the typical one is not represented by the probes.
const OUTLYING: f64 = 8.0;
/// The least and the most of the tolerance that is left for drift.
const LEAST_SHARE: f64 = 0.1;
const MOST_SHARE: f64 = 0.6;
/// The gap is wrong by no more than this many times the largest drift in the probes, which is about
/// two standard deviations; and no slope is wrong by more than the second multiple.
const GAP_SAFETY: f64 = 4.0;
const SLOPE_SAFETY: f64 = 10.0;

/// What is known about the drift.
#[derive(Clone, Default)]
pub struct Drift {
    /// A bound on it that takes no measuring, but is far too large.
    pub ceiling: f64,
    /// The largest measured. Slopes far from the margin may still carry it.
    pub largest: f64,
}

impl Drift {
    /// The most that a slope is wrong by.
    pub fn in_any_slope(&self) -> f64 {
        SLOPE_SAFETY * self.largest
    }

    pub fn exceeds(&self, tol: f64) -> bool {
        GAP_SAFETY * self.largest > MOST_SHARE * tol
    }
}

pub struct Auditor {
    /// By member: recomputed since the drift was last found to matter.
    refreshed: Vec<bool>,
    /// How often the drift was found to matter.
    pub failures: usize,
    /// The share of the tolerance that the gap must leave for drift.
    pub share: f64,
}

impl Auditor {
    pub fn new(active: &Active) -> Self {
        Self { refreshed: vec![false; active.len], failures: 0, share: LEAST_SHARE }
    }

    /// Corrects the slopes that could hide a gap above `tol`. All samples must be active.
    pub fn audit(
        &mut self,
        active: &mut Active,
        drift: &mut Drift,
        (levels, gap, tol): ([f64; 2], f64, f64),
        source: &Source,
        run: &Run,
    ) -> Result<()> {
        let negligible = 0.2 * LEAST_SHARE * tol;
        if drift.ceiling * source.largest_roughness / source.typical_roughness < negligible {
            return Ok(());
        }
        let excess = |sample: u32| source.roughness(sample) / source.typical_roughness;
        let at_risk = |&position: &u32| {
            let (position, excess) = (position as usize, excess(active.sample[position as usize]));
            let reach = gap + tol + drift.ceiling * excess;
            excess > OUTLYING
                && drift.ceiling * excess >= negligible
                && (0..active.rise.len())
                    .any(|side| active.violation(Place { side, position }, levels) >= -reach)
        };
        let outliers = Vec::from_iter((0..active.len as u32).filter(at_risk));
        let mut failed = correct(active, &outliers, source, run)? > MOST_SHARE * tol;
        let mut near = active.near(levels, gap + tol);
        near.retain(|&position| {
            drift.ceiling >= negligible && excess(active.sample[position as usize]) <= OUTLYING
        });
        let mut probes: Vec<u32> =
            near.iter().copied().step_by(near.len().div_ceil(SPREAD_PROBES).max(1)).collect();
        if near.len() > SPREAD_PROBES {
            // A rough sample's slope suffers most where it and its neighbours have large β.
            for weighted in [false, true] {
                let risk = |&position: &u32| {
                    let beta = active.beta(active.member[position as usize]);
                    source.roughness(active.sample[position as usize])
                        * if weighted { beta.abs() } else { 1.0 }
                };
                let order = |a: &u32, b: &u32| risk(b).total_cmp(&risk(a));
                probes.extend_from_slice(near.select_nth_unstable_by(ROUGH_PROBES, order).0);
            }
        }
        let exact = recompute(active, &probes, source, run)?;
        let errors = probes
            .iter()
            .zip(exact)
            .map(|(&position, slope)| (slope - active.slope[position as usize]).abs());
        let error = errors.fold(0.0, f64::max);
        drift.largest = drift.largest.max(error);
        if GAP_SAFETY * error > MOST_SHARE * tol {
            self.refreshed.fill(false);
            failed = true;
        } else {
            let untreated = if drift.exceeds(tol) { error } else { drift.largest };
            self.share = self.share.max(GAP_SAFETY * untreated / tol);
        }
        if drift.exceeds(tol) {
            let mut stale = active.near(levels, gap + tol + drift.in_any_slope());
            stale.retain(|&position| {
                !std::mem::replace(
                    &mut self.refreshed[active.member[position as usize] as usize],
                    true,
                )
            });
            correct(active, &stale, source, run)?;
        }
        self.failures += usize::from(failed);
        Ok(())
    }
}

/// Replaces the slopes at `positions` with exact ones, and returns the largest change.
fn correct(active: &mut Active, positions: &[u32], source: &Source, run: &Run) -> Result<f64> {
    let exact = positions.iter().zip(recompute(active, positions, source, run)?);
    let replace = |(&position, slope): (&u32, f64)| {
        (std::mem::replace(&mut active.slope[position as usize], slope) - slope).abs()
    };
    Ok(exact.map(replace).fold(0.0, f64::max))
}

/// The slopes at `positions`, from scratch and in double precision.
fn recompute(active: &Active, positions: &[u32], source: &Source, run: &Run) -> Result<Vec<f64>> {
    let mut products = vec![0.0; positions.len()];
    if !positions.is_empty() {
        let terms = active
            .sample
            .iter()
            .zip(&active.member)
            .map(|(&sample, &member)| (sample, active.beta(member)));
        let terms: Vec<(u32, f64)> = terms.filter(|term| term.1 != 0.0).collect();
        let rows: Vec<u32> =
            positions.iter().map(|&position| active.sample[position as usize]).collect();
        source.gram::<f64>().add_product::<f64>(&rows, &terms, &mut products, run)?;
    }
    Ok(positions
        .iter()
        .zip(products)
        .map(|(&position, product)| active.convert(position as usize, product))
        .collect())
}
