//! Newton steps on a working set's free variables.
//!
//! SMO is slow when the kernel is ill-conditioned: at a large C, a tight tolerance or with
//! unscaled columns. This minimises over many free variables at once.

use oxsvm_simd::Real;

use super::pairs::Pairs;
use super::rows::Rows;
use crate::Result;
use crate::linalg::active_set::{self, Bounded};

/// Each variable gets enough added curvature that crossing its whole range would take this share
/// off the steepest gradient. A singular kernel's direction would otherwise be so long that nothing
/// but rounding error is left of it once a bound has stopped its flat part.
const BRAKE: f64 = 1e-3;

impl<T: Real> Pairs<T> {
    /// Steps on `reach` of the free variables, picked by `seed`, if that lowers the objective.
    /// Returns the gain.
    pub fn newton_step(&mut self, rows: &mut Rows<T>, reach: usize, seed: u64) -> Result<f64> {
        let all = (0..self.variables.len()).filter(|&i| self.variables[i].is_free());
        let mut picked = Vec::from_iter(all);
        fastrand::Rng::with_seed(seed).shuffle(&mut picked);
        picked.truncate(reach);
        picked.sort_unstable();
        let (mut groups, mut free) = (Vec::new(), Vec::new());
        for range in &rows.layout.groups {
            let slots = rows.layout.runs.runs[range.clone()].iter().flat_map(|s| s.slots.clone());
            let group: Vec<usize> = slots.filter(|i| picked.binary_search(i).is_ok()).collect();
            if group.len() > 1 {
                groups.push((free.len()..free.len() + group.len()).collect());
                free.extend(group);
            }
        }
        if free.len() < 3 {
            return Ok(0.0);
        }
        rows.require(&free)?;
        let neg_gradients: Vec<f64> =
            free.iter().map(|&i| self.neg_gradient[i].wide() * self.unit).collect();
        let mut moved: Vec<Bounded> = free.iter().map(|&i| self.variables[i]).collect();
        let (lines, columns): (Vec<&[T]>, Vec<usize>) =
            free.iter().map(|&i| (rows.get(i), rows.column(i))).unzip();
        let descend =
            if T::SINGLE { active_set::descend::<f32> } else { active_set::descend::<f64> };
        let steepest =
            neg_gradients.iter().fold(0.0, |most: f64, neg_gradient| most.max(neg_gradient.abs()));
        let brakes = Vec::from_iter(moved.iter().map(|v| BRAKE * steepest / (v.high - v.low)));
        descend(&mut moved, &neg_gradients, groups, |i: usize, j: usize| {
            lines[i][columns[j]].wide() + if i == j { brakes[i] } else { 0.0 }
        });

        let steps: Vec<f64> =
            free.iter().zip(&moved).map(|(&i, new)| new.value - self.variables[i].value).collect();
        let change = rows.product(free.iter().copied().zip(steps.iter().copied()));
        let gain: f64 =
            (0..free.len()).map(|k| steps[k] * (neg_gradients[k] - 0.5 * change[free[k]])).sum();
        if gain > 0.0 {
            for (neg_gradient, change) in self.neg_gradient.iter_mut().zip(change) {
                *neg_gradient = T::of(neg_gradient.wide() - change / self.unit);
            }
            for (&i, new) in free.iter().zip(moved) {
                self.variables[i] = new;
                self.mark(i);
            }
        }
        Ok(gain)
    }
}
