//! Newton steps on a block's free variables.
//!
//! Pair updates crawl when the kernel is ill-conditioned: at a large C, a tight tolerance or with
//! unscaled columns. This minimises over all the free variables at once. It walks the Newton
//! direction to the first bound, holds that variable there, and goes on. With K = L Lᵀ, each sum or
//! held variable is one direction projected out of L⁻¹ times the slope.

use oxsvm_simd::{Real, add_scaled, dot, vectorized};

use super::block::{Block, Variable};
use super::dual::snap;
use crate::cholesky::Cholesky;

/// The most cycles to spend holding variables at bounds, so that Ctrl-C is not kept waiting.
const MOST_CYCLES: usize = 300_000_000;

/// How many pair updates cost as much as a Newton step. Waiting that long before each step means
/// that steps which do not help at most double the time.
pub fn worth_in_updates(free: usize, size: usize) -> u64 {
    let free = free as f64;
    (crate::knob("NEWTON", 1.0) * (free.powi(3) / 24.0 + 30.0 * free * free + 2e4)
        / (size as f64 + 100.0)) as u64
        + 1
}

struct Face {
    factor: Cholesky,
    /// L⁻¹ times the slope, with the constraints projected out.
    whitened: Vec<f64>,
    /// Orthonormal.
    constraints: Vec<Vec<f64>>,
}

impl Face {
    /// Forbids movement along `normal`.
    fn constrain(&mut self, mut normal: Vec<f64>) {
        self.factor.forward(&mut normal);
        vectorized!(simd => {
            for other in self.constraints.iter().chain(&self.constraints) {
                let overlap = dot(simd, other, &normal);
                add_scaled(simd, &mut normal, -overlap, other);
            }
            let length = dot(simd, &normal, &normal).sqrt();
            normal.iter_mut().for_each(|x| *x /= length);
            let overlap = dot(simd, &normal, &self.whitened);
            add_scaled(simd, &mut self.whitened, -overlap, &normal);
        });
        self.constraints.push(normal);
    }
}

impl<T: Real> Block<T> {
    /// Takes the step if it lowers the objective.
    pub fn step_on_face(&mut self) {
        let mut members: Vec<Vec<usize>> = Vec::new();
        let mut free = Vec::new();
        for range in &self.groups {
            let group: Vec<usize> =
                range.clone().filter(|&i| self.variables[i].is_free()).collect();
            if group.len() > 1 {
                members.push((free.len()..free.len() + group.len()).collect());
                free.extend(group);
            }
        }
        // The damping hides rounding error in a singular kernel. An indefinite one fails both tries.
        let Some(factor) =
            [1.0, 1e3].into_iter().find_map(|damping| self.factorise(&free, damping))
        else {
            return;
        };
        let slopes: Vec<f64> = free.iter().map(|&i| self.slope[i].wide() * self.unit).collect();
        let mut face = Face { factor, whitened: slopes.clone(), constraints: Vec::new() };
        face.factor.forward(&mut face.whitened);
        for group in &members {
            let mut normal = vec![0.0; free.len()];
            group.iter().for_each(|&k| normal[k] = 1.0);
            face.constrain(normal);
        }
        let mut moved: Vec<Variable> = free.iter().map(|&i| self.variables[i]).collect();
        walk(&mut face, &mut moved, members);

        let steps: Vec<f64> =
            free.iter().zip(&moved).map(|(&i, new)| new.value - self.variables[i].value).collect();
        let mut change = vec![0.0; self.variables.len()];
        vectorized!(_ => for (&i, step) in free.iter().zip(&steps) {
            change.iter_mut().zip(self.row(i)).for_each(|(sum, k)| *sum += step * k.wide());
        });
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
    }

    fn factorise(&self, free: &[usize], damping: f64) -> Option<Cholesky> {
        let size = Some(free.len()).filter(|&size| size > 2)?;
        let mut matrix = vec![0.0; size * size];
        for (k, line) in matrix.chunks_mut(size).enumerate() {
            let row = self.row(free[k]);
            line[k..].iter_mut().zip(&free[k..]).for_each(|(out, &j)| *out = row[j].wide());
        }
        let mean = matrix.iter().step_by(size + 1).sum::<f64>() / size as f64;
        let relative = damping * 4.0 * T::EPSILON * (size as f64).sqrt();
        matrix.iter_mut().step_by(size + 1).for_each(|x| *x += relative * (*x + 1e-3 * mean));
        Cholesky::new(matrix, size)
    }
}

/// Follows the Newton direction, bending it at each bound, until it is used up.
fn walk(face: &mut Face, variables: &mut [Variable], mut groups: Vec<Vec<usize>>) {
    let size = variables.len();
    for _ in 0..MOST_CYCLES / (size * size) {
        let mut direction = face.whitened.clone();
        face.factor.backward(&mut direction);
        let (mut length, mut blocker) = (1.0, None);
        for group in &groups {
            // Rounding must not be allowed to change the sums.
            let drift = group.iter().map(|&k| direction[k]).sum::<f64>() / group.len() as f64;
            for &k in group {
                direction[k] -= drift;
                let bound = if direction[k] > 0.0 { variables[k].high } else { variables[k].low };
                let room = ((bound - variables[k].value) / direction[k]).abs();
                if room < length {
                    (length, blocker) = (room, Some(k));
                }
            }
        }
        if !direction.iter().all(|x| x.is_finite()) {
            return;
        }
        for &k in groups.iter().flatten() {
            let (Variable { value, low, high }, step) = (variables[k], length * direction[k]);
            variables[k].value = snap(value + step, low, high, value.abs().max(step.abs()));
        }
        let Some(blocker) = blocker else { return };
        groups.iter_mut().for_each(|group| group.retain(|&k| k != blocker));
        groups.retain(|group| group.len() > 1);
        if groups.is_empty() {
            return;
        }
        face.whitened.iter_mut().for_each(|x| *x *= 1.0 - length);
        let mut normal = vec![0.0; size];
        normal[blocker] = 1.0;
        face.constrain(normal);
    }
}
