//! A fast Gauss transform: sums of RBF values in up to three dimensions, at a cost of rows plus
//! terms, not their product.
//!
//! A Gaussian is the convolution of two narrower ones, and the trapezoid rule on a grid gives
//! that integral to single precision from a few nodes an axis. So the terms are spread on the nodes
//! around them, and each row gathers from the nodes around it.

use std::f64::consts::{LOG2_E, PI};

use oxsvm_plugin::{Matrix, RowBuffer};
use oxsvm_simd::prelude::*;
use oxsvm_simd::{add_scaled, exp2, lanes, load, splat, vectorized};

use super::{Formula, Term, Vectors};
use crate::Result;
use crate::runtime::{Run, for_each};

const AXES: usize = 3;
/// A sample weighs `WINDOW` nodes an axis by exp(−`DECAY` d²), with d in steps. These balance the
/// rule's error, 2 exp(−π² / 2 `DECAY`), against the tails left out: each is about 2e-8 an axis.
const WINDOW: usize = 16;
const DECAY: f64 = 0.27;
/// Nodes beyond the terms, so that a window that leaves the grid touches none of theirs.
const BORDER: f64 = 1.5 * WINDOW as f64;

pub(super) struct GaussTransform<'a> {
    matrix: &'a Matrix<'a>,
    origin: [f64; AXES],
    steps_per_unit: f64,
    sizes: [usize; AXES],
    nodes: Vec<f64>,
}

/// The first node of a sample's window, and its weights along each axis.
type Window = (usize, [[f64; WINDOW]; AXES]);

#[inline(always)]
fn position(matrix: &Matrix, sample: u32, buffer: &mut RowBuffer) -> [f64; AXES] {
    let mut position = [0.0; AXES];
    matrix.row(sample as usize, buffer).for_each(|axis, x| position[axis] = x);
    position
}

/// Cycles to spread or gather one sample.
fn window_cost(axes: usize) -> f64 {
    (60 * axes + WINDOW.pow(axes as u32) / 3) as f64
}

impl<'a> GaussTransform<'a> {
    /// Spreads the `terms`, if that is the cheaper way to sum them at this many `rows`.
    pub fn new(source: &'a Vectors, terms: &[Term], rows: usize) -> Option<Self> {
        let (matrix, axes) = (&source.matrix, source.matrix.columns);
        let (Formula::Rbf { gamma }, 1..=AXES) = (source.formula, axes) else { return None };
        let most = crate::plan::tile::most_nodes(rows, terms.len(), window_cost(axes));
        if most <= 0.0 {
            return None;
        }
        let (mut origin, mut end) = ([f64::INFINITY; AXES], [f64::NEG_INFINITY; AXES]);
        let mut buffer = RowBuffer::default();
        for term in terms {
            for (axis, x) in position(matrix, term.0, &mut buffer).into_iter().enumerate() {
                (origin[axis], end[axis]) = (origin[axis].min(x), end[axis].max(x));
            }
        }
        let (steps_per_unit, mut sizes) = ((2.0 * gamma / DECAY).sqrt(), [1.0; AXES]);
        for axis in 0..axes {
            sizes[axis] = ((end[axis] - origin[axis]) * steps_per_unit).ceil() + 2.0 * BORDER;
        }
        let count: f64 = sizes.iter().product();
        (count <= most).then(|| {
            let (sizes, nodes) = (sizes.map(|size| size as usize), vec![0.0; count as usize]);
            let mut grid = Self { matrix, origin, steps_per_unit, sizes, nodes };
            grid.spread(terms);
            grid
        })
    }

    /// `None` if the window leaves the grid.
    #[inline(always)]
    fn window<S: Simd>(&self, simd: S, sample: u32, buffer: &mut RowBuffer) -> Option<Window> {
        let position = position(self.matrix, sample, buffer);
        let (mut first, mut weights) = (0, [[1.0; WINDOW]; AXES]);
        let nodes: [f64; WINDOW] = std::array::from_fn(|node| node as f64);
        for axis in (0..self.matrix.columns).rev() {
            let place = (position[axis] - self.origin[axis]) * self.steps_per_unit + BORDER;
            let start = place.floor() - (WINDOW / 2 - 1) as f64;
            if !(0.0..=(self.sizes[axis] - WINDOW) as f64).contains(&start) {
                return None;
            }
            first = first * self.sizes[axis] + start as usize;
            let n = lanes::<f64, S>(simd);
            for (weights, nodes) in weights[axis].chunks_exact_mut(n).zip(nodes.chunks_exact(n)) {
                let distance = load(simd, nodes) - (place - start);
                exp2::<f64, S>(simd, distance * distance * (-DECAY * LOG2_E)).store_slice(weights);
            }
        }
        Some((first, weights))
    }

    /// How many nodes a window has along an axis.
    #[inline(always)]
    fn reach(&self, axis: usize) -> usize {
        self.sizes[axis].min(WINDOW)
    }

    fn spread(&mut self, terms: &[Term]) {
        let scale = (2.0 * DECAY / PI).powf(0.5 * self.matrix.columns as f64);
        let mut buffer = RowBuffer::default();
        vectorized!(|simd| for &(sample, factor) in terms {
            let (first, weights) =
                self.window(simd, sample, &mut buffer).expect("it spans the terms");
            for plane in 0..self.reach(2) {
                for line in 0..self.reach(1) {
                    let nodes =
                        &mut self.nodes[first + (plane * self.sizes[1] + line) * self.sizes[0]..];
                    add_scaled(
                        simd,
                        nodes,
                        scale * factor * weights[2][plane] * weights[1][line],
                        &weights[0],
                    );
                }
            }
        });
    }

    #[inline(always)]
    fn gather<S: Simd>(&self, simd: S, (first, weights): &Window) -> f64 {
        let n = lanes::<f64, S>(simd);
        let mut sums = [splat(simd, 0.0); WINDOW / 2];
        for plane in 0..self.reach(2) {
            for line in 0..self.reach(1) {
                let start = first + (plane * self.sizes[1] + line) * self.sizes[0];
                let nodes = &self.nodes[start..start + WINDOW];
                let weight = splat(simd, weights[2][plane] * weights[1][line]);
                for i in 0..WINDOW / n {
                    sums[i] = load(simd, &nodes[i * n..]).mul_add(weight, sums[i]);
                }
            }
        }
        let mut total = splat(simd, 0.0);
        for i in 0..WINDOW / n {
            total = sums[i].mul_add(load(simd, &weights[0][i * n..]), total);
        }
        total.reduce_sum()
    }

    /// Adds the terms' sum at each of `rows` to `out`.
    pub fn add_sums(&self, rows: &[u32], out: &mut [f64], run: &Run) -> Result<()> {
        let cycles = rows.len() as f64 * window_cost(self.matrix.columns);
        for_each(cycles, rows.chunks(512).zip(out.chunks_mut(512)), |(rows, out)| {
            let mut buffer = RowBuffer::default();
            vectorized!(|simd| for (&row, out) in rows.iter().zip(out) {
                if let Some(window) = self.window(simd, row, &mut buffer) {
                    *out += self.gather(simd, &window);
                }
            });
            run.check()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_have_single_precision_near_and_far() {
        for axes in 1..=AXES {
            let count = 8000;
            let values = Vec::from_iter((0..count * axes).map(|i| {
                let spread = if i < 4000 * axes { 1.0 } else { 6.0 };
                1e6 + spread * (i as f64).powi(2).sin()
            }));
            let source =
                Vectors::new(Formula::Rbf { gamma: 3.0 }, Matrix::dense(&values, count, axes));
            // Only one term counts, so each sum is one kernel value.
            let terms = Vec::from_iter((0..4000).map(|i| (i, f64::from(i == 7))));
            let grid = GaussTransform::new(&source, &terms, count).unwrap();
            let mut buffer = RowBuffer::default();
            for row in 0..count {
                let found = vectorized!(|simd| {
                    let window = grid.window(simd, row as u32, &mut buffer);
                    window.map_or(0.0, |window| grid.gather(simd, &window))
                });
                let difference = |axis| values[row * axes + axis] - values[7 * axes + axis];
                let square: f64 = (0..axes).map(|axis| f64::powi(difference(axis), 2)).sum();
                assert!((found - (-3.0 * square).exp()).abs() < f64::from(f32::EPSILON));
            }
        }
    }
}
