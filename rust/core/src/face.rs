//! Minimises a quadratic over variables that are strictly within their bounds.
//!
//! It walks the Newton direction to the first bound, holds that variable there, and goes on. With
//! the Hessian as L Lᵀ, each fixed sum or held variable is one direction projected out of L⁻¹ times
//! the slope.

use oxsvm_simd::{add_scaled, dot, vectorized};

use crate::cholesky::Cholesky;

/// The most variables to factorise: a tenth of a second, and 32 MB.
pub const MOST_FREE: usize = 2048;
/// The most cycles to spend holding variables at bounds, so that Ctrl-C is not kept waiting.
const MOST_CYCLES: usize = 300_000_000;
/// Rounding leaves a variable about this far, relatively, from the bound that it reached.
pub const SNAP: f64 = 1e-14;

#[derive(Clone, Copy, Default)]
pub struct Variable {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Variable {
    pub fn is_free(&self) -> bool {
        self.low < self.value && self.value < self.high
    }

    /// Adds `step`, and lands on a bound if it passes one or misses only by rounding.
    #[inline(always)]
    pub fn shift(&mut self, step: f64) {
        self.value = snap(self.value + step, self.low, self.high, self.value.abs().max(step.abs()));
    }
}

/// `value` within its bounds, and on one if it misses only by rounding in numbers of this `size`.
#[inline(always)]
pub fn snap(value: f64, low: f64, high: f64, size: f64) -> f64 {
    let (below, above) = (value - low, high - value);
    if below.min(above) > SNAP * size {
        value
    } else if below < above {
        low
    } else {
        high
    }
}

/// Moves `variables` along their `slopes` (minus the gradient), keeping the sum of each of `groups`.
///
/// `entry(i, j)` is the Hessian, good to a relative `precision`. Nothing moves if it is indefinite.
/// The caller should check that the objective fell.
pub fn descend(
    variables: &mut [Variable],
    slopes: &[f64],
    groups: Vec<Vec<usize>>,
    (entry, precision): (impl Fn(usize, usize) -> f64, f64),
) {
    let size = variables.len();
    let Some(factor) = Cholesky::damped(size, entry, 4.0 * precision * (size as f64).sqrt(), 2)
    else {
        return;
    };
    let mut face = Face { factor, whitened: slopes.to_vec(), constraints: Vec::new() };
    face.factor.forward(&mut face.whitened);
    for group in &groups {
        let mut normal = vec![0.0; size];
        group.iter().for_each(|&k| normal[k] = 1.0);
        face.constrain(normal);
    }
    face.walk(variables, groups);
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

    /// Follows the Newton direction, bending it at each bound, until it is used up.
    fn walk(&mut self, variables: &mut [Variable], mut groups: Vec<Vec<usize>>) {
        let size = variables.len();
        let mut moving: Vec<usize> = (0..size).collect();
        for _ in 0..MOST_CYCLES / (size * size) {
            let mut direction = self.whitened.clone();
            self.factor.backward(&mut direction);
            for group in &groups {
                // Rounding must not be allowed to change the sums.
                let drift = group.iter().map(|&k| direction[k]).sum::<f64>() / group.len() as f64;
                group.iter().for_each(|&k| direction[k] -= drift);
            }
            if !direction.iter().all(|x| x.is_finite()) {
                return;
            }
            let (mut length, mut blocker) = (1.0, None);
            for &k in &moving {
                let bound = if direction[k] > 0.0 { variables[k].high } else { variables[k].low };
                let room = ((bound - variables[k].value) / direction[k]).abs();
                if room < length {
                    (length, blocker) = (room, Some(k));
                }
            }
            moving.iter().for_each(|&k| variables[k].shift(length * direction[k]));
            let Some(blocker) = blocker.filter(|_| self.constraints.len() + 1 < size) else {
                return;
            };
            groups
                .iter_mut()
                .chain([&mut moving])
                .for_each(|group| group.retain(|&k| k != blocker));
            self.whitened.iter_mut().for_each(|x| *x *= 1.0 - length);
            let mut normal = vec![0.0; size];
            normal[blocker] = 1.0;
            self.constrain(normal);
        }
    }
}
