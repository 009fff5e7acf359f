//! Newton steps on a block's free variables.
//!
//! Pair updates crawl when the kernel is ill-conditioned: at a large C, a tight tolerance or with
//! unscaled columns. This minimises over all the free variables at once.

use oxsvm_simd::Real;

use super::block::Block;
use super::rows::Rows;
use crate::Result;
use crate::face::{self, MOST_FREE, Variable};

/// The first step waits for this many pair updates. Below it SMO is quick anyway, and its path is
/// the same for every way of giving a kernel, which a Newton step on a singular one is not.
const FEWEST_UPDATES: f64 = 2000.0;
/// Later steps wait for enough to free a few more variables.
const FEWEST_LATER: f64 = 50.0;

/// In single precision a step costs this share, and need not keep to any path.
const SINGLE_SHARE: f64 = 0.4;

/// Each variable gets enough added curvature that crossing its whole range would take this share
/// off the steepest slope. A singular kernel's direction would otherwise be so long that nothing
/// but rounding error is left of it once a bound has stopped its flat part.
const BRAKE: f64 = 1e-3;

/// When the next Newton step is due.
#[derive(Default)]
pub struct Pace {
    /// Pair updates since the last step.
    pub effort: u64,
    pub has_stepped: bool,
}

impl Pace {
    /// The pair updates left until the effort has come to a step's cost. Waiting that long means
    /// that steps which do not help at most double the time.
    pub fn wait<T: Real>(&self, free: usize, size: usize) -> u64 {
        let (free, scale) = (free as f64, if T::SINGLE { SINGLE_SHARE } else { 1.0 });
        let cycles = free.powi(3) / 24.0 + 30.0 * free * free + 2e4;
        let fewest = if self.has_stepped { FEWEST_LATER } else { FEWEST_UPDATES };
        let due = scale * (cycles / (size as f64 + 100.0)).max(fewest).max(4.0 * free);
        (due as u64).saturating_sub(self.effort)
    }
}

impl<T: Real> Block<T> {
    /// Takes the step if it lowers the objective.
    pub fn step_on_face(&mut self, rows: &mut Rows<T>) -> Result<()> {
        let (mut groups, mut free) = (Vec::new(), Vec::new());
        for range in &rows.layout.groups {
            let slots =
                rows.layout.cover.stretches[range.clone()].iter().flat_map(|s| s.slots.clone());
            let group: Vec<usize> = slots.filter(|&i| self.variables[i].is_free()).collect();
            if group.len() > 1 {
                groups.push((free.len()..free.len() + group.len()).collect());
                free.extend(group);
            }
        }
        if !(3..=rows.capacity().min(MOST_FREE)).contains(&free.len()) {
            return Ok(());
        }
        rows.require(&free)?;
        let slopes: Vec<f64> = free.iter().map(|&i| self.slope[i].wide() * self.unit).collect();
        let mut moved: Vec<Variable> = free.iter().map(|&i| self.variables[i]).collect();
        let (lines, columns): (Vec<&[T]>, Vec<usize>) =
            free.iter().map(|&i| (rows.get(i), rows.column(i))).unzip();
        let descend = if T::SINGLE { face::descend::<f32> } else { face::descend::<f64> };
        let steepest = slopes.iter().fold(0.0, |most: f64, slope| most.max(slope.abs()));
        let brakes = Vec::from_iter(moved.iter().map(|v| BRAKE * steepest / (v.high - v.low)));
        descend(&mut moved, &slopes, groups, |i: usize, j: usize| {
            lines[i][columns[j]].wide() + if i == j { brakes[i] } else { 0.0 }
        });

        let steps: Vec<f64> =
            free.iter().zip(&moved).map(|(&i, new)| new.value - self.variables[i].value).collect();
        let change = rows.product(free.iter().copied().zip(steps.iter().copied()));
        let gain: f64 =
            (0..free.len()).map(|k| steps[k] * (slopes[k] - 0.5 * change[free[k]])).sum();
        if gain > 0.0 {
            for (slope, change) in self.slope.iter_mut().zip(change) {
                *slope = T::of(slope.wide() - change / self.unit);
            }
            for (&i, new) in free.iter().zip(moved) {
                self.variables[i] = new;
                self.mark(i);
            }
        }
        Ok(())
    }
}
