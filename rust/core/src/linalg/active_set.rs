//! Newton's method with an active set: minimises a quadratic over variables that are strictly within their bounds.
//!
//! It walks the Newton direction to the first bound, holds that variable there, and goes on. Each
//! fixed sum or held variable takes one direction out of the inverse Hessian, so one factorisation
//! serves the whole walk.

use std::collections::HashMap;

use faer::traits::RealField;
use oxsvm_simd::{Real, add_scaled, vectorized};

use crate::linalg::Cholesky;
use crate::runtime::each;

/// The most cycles to spend holding variables at bounds, so that Ctrl-C is not kept waiting.
const MOST_CYCLES: usize = 300_000_000;
/// Columns of the inverse are found this many at a time, for a tenth of the cost each.
const BATCH: usize = 48;
/// Rounding leaves a variable about this far, relatively, from the bound that it reached.
pub const SNAP: f64 = 1e-14;

#[derive(Clone, Copy, Default)]
pub struct Bounded {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Bounded {
    pub fn is_free(&self) -> bool {
        self.low < self.value && self.value < self.high
    }

    /// How many times `step` fits within the bounds.
    fn room(&self, step: f64) -> f64 {
        ((if step > 0.0 { self.high } else { self.low } - self.value) / step).abs()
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

/// Moves `variables` along their `neg_gradients` (minus the gradient), keeping the sum of each of
/// `groups`.
///
/// `entry(i, j)` is the Hessian, good to the precision of `T`. Nothing moves if it is indefinite.
/// The caller should check that the objective fell.
pub fn descend<T: Real + RealField>(
    variables: &mut [Bounded],
    neg_gradients: &[f64],
    groups: Vec<Vec<usize>>,
    entry: impl Fn(usize, usize) -> f64 + Sync,
) {
    let size = variables.len();
    let _headroom = oxsvm_simd::headroom::Headroom::claim(16 * size * size);
    let damping = 4.0 * T::EPSILON * (size as f64).sqrt();
    let Some(factor) = Cholesky::<T>::new(size, entry, damping, 2) else { return };
    let mut direction: Vec<T> =
        neg_gradients.iter().map(|&neg_gradient| T::of(neg_gradient)).collect();
    factor.solve(&mut direction);
    let direction = direction.into_iter().map(T::wide).collect();
    let mut set = ActiveSet { factor, direction, removed: Vec::new() };
    for column in set.inverse_of(&groups) {
        set.constrain(column);
    }
    set.walk(variables, groups);
}

struct ActiveSet<T> {
    factor: Cholesky<T>,
    /// The Newton direction under the constraints so far.
    direction: Vec<f64>,
    /// The inverse Hessian under them is the plain one less the outer product of each of these.
    removed: Vec<Vec<f64>>,
}

/// The sum of a `set` of columns of the inverse Hessian, under the first `constraints`.
struct Column {
    set: Vec<usize>,
    values: Vec<f64>,
    constraints: usize,
}

impl Column {
    fn sum(&self, values: &[f64]) -> f64 {
        self.set.iter().map(|&k| values[k]).sum()
    }
}

/// Brings `columns`, which are equally far, under all the constraints.
fn catch_up(removed: &[Vec<f64>], columns: &mut [Column]) {
    vectorized!(|simd| for other in &removed[columns[0].constraints..] {
        for column in &mut *columns {
            let overlap = column.sum(other);
            add_scaled(simd, &mut column.values, -overlap, other);
            column.constraints += 1;
        }
    });
}

impl<T: Real + RealField> ActiveSet<T> {
    /// For each set of variables, the sum of their columns.
    fn inverse_of(&self, sets: &[Vec<usize>]) -> Vec<Column> {
        let (size, removed) = (self.direction.len(), &self.removed);
        let mut plain = vec![T::default(); size * sets.len()];
        for (column, set) in plain.chunks_mut(size).zip(sets) {
            set.iter().for_each(|&k| column[k] = T::of(1.0));
        }
        self.factor.solve(&mut plain);
        let widen = |(column, set): (&[T], &Vec<usize>)| Column {
            set: set.clone(),
            values: column.iter().map(|x| x.wide()).collect(),
            constraints: 0,
        };
        let mut columns = Vec::from_iter(plain.chunks(size).zip(sets).map(widen));
        // A few columns stay in the first-level cache while the constraints pass.
        let cycles = (plain.len() * removed.len()) as f64 / 4.0;
        each(cycles, columns.chunks_mut(3), |columns| catch_up(removed, columns));
        columns
    }

    /// Fixes the sum of the column's set of variables.
    fn constrain(&mut self, mut column: Column) {
        catch_up(&self.removed, std::slice::from_mut(&mut column));
        let length = column.sum(&column.values).sqrt();
        let (overlap, mut values) = (column.sum(&self.direction) / length, column.values);
        vectorized!(|simd| {
            values.iter_mut().for_each(|x| *x /= length);
            add_scaled(simd, &mut self.direction, -overlap, &values);
        });
        self.removed.push(values);
    }

    /// Follows the Newton direction, bending it at each bound, until it is used up.
    fn walk(&mut self, variables: &mut [Bounded], mut groups: Vec<Vec<usize>>) {
        let size = variables.len();
        let (mut moving, mut known) = (Vec::from_iter(0..size), HashMap::new());
        for _ in 0..8 * MOST_CYCLES / (size * size) {
            let direction = &mut self.direction;
            for group in &groups {
                // Rounding must not be allowed to change the sums.
                let error = group.iter().map(|&k| direction[k]).sum::<f64>() / group.len() as f64;
                group.iter().for_each(|&k| direction[k] -= error);
            }
            if !direction.iter().all(|x| x.is_finite()) {
                return;
            }
            let rooms = moving.iter().map(|&k| (variables[k].room(direction[k]), k));
            let mut crossing: Vec<(f64, usize)> = rooms.filter(|room| room.0 < 1.0).collect();
            let nearest = crossing.iter().copied().min_by(|a, b| a.0.total_cmp(&b.0));
            let length = nearest.map_or(1.0, |room| room.0);
            moving.iter().for_each(|&k| variables[k].shift(length * direction[k]));
            let Some((_, blocker)) = nearest.filter(|_| self.removed.len() + 1 < size) else {
                return;
            };
            direction.iter_mut().for_each(|x| *x *= 1.0 - length);
            for group in groups.iter_mut().chain([&mut moving]) {
                group.retain(|&k| k != blocker);
            }
            if !known.contains_key(&blocker) {
                crossing.retain(|room| !known.contains_key(&room.1));
                crossing.sort_by(|a, b| a.0.total_cmp(&b.0));
                let sets = Vec::from_iter(crossing.iter().take(BATCH).map(|room| vec![room.1]));
                known.extend(sets.iter().map(|set| set[0]).zip(self.inverse_of(&sets)));
            }
            self.constrain(known.remove(&blocker).expect("the nearest is in the batch"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Large enough for several panels of the factor, and several batches of held variables.
    fn free_neg_gradients_meet<T: Real + RealField>(tolerance: f64) {
        let size = 450;
        let entry = |i: usize, j: usize| 0.5f64.powi(i.abs_diff(j) as i32);
        let neg_gradients: Vec<f64> =
            (0..size).map(|i| ((i * 37) % 101) as f64 / 50.0 - 1.0).collect();
        let mut variables = vec![Bounded { value: 0.0, low: -1.0, high: 1.0 }; size];
        descend::<T>(&mut variables, &neg_gradients, vec![(0..size).collect()], entry);

        let neg_gradient = |i: usize| {
            neg_gradients[i] - (0..size).map(|j| entry(i, j) * variables[j].value).sum::<f64>()
        };
        let free: Vec<usize> = (0..size).filter(|&i| variables[i].is_free()).collect();
        assert!((2..size - 2 * BATCH).contains(&free.len()), "{}", free.len());
        assert!(free.iter().all(|&i| (neg_gradient(i) - neg_gradient(free[0])).abs() < tolerance));
        assert!(variables.iter().map(|variable| variable.value).sum::<f64>().abs() < 1e-10);
    }

    #[test]
    fn the_walk_ends_at_the_minimum_of_a_face() {
        free_neg_gradients_meet::<f64>(1e-10);
        free_neg_gradients_meet::<f32>(1e-3);
    }
}
