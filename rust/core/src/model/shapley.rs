//! Exact interventional Shapley values of a kernel that is a product over columns.
//!
//! Let a column's factor be a for the explained row, and c for a background row. Owen's (1972)
//! multilinear extension gives column j the value (aⱼ − cⱼ) ∫ Π (t aᵢ + (1 − t) cᵢ) dt, over [0, 1]
//! and the other columns i. That is a polynomial, which Gauss-Legendre nodes integrate.

use std::f64::consts::LOG2_E;

use oxsvm_simd::headroom::zeros;
use oxsvm_simd::{exp2_in_place, vectorized};

use crate::Result;
use crate::runtime::{Run, for_each};

/// Support vectors that are worked on side by side.
const LANES: usize = 16;
type Lanes = [f64; LANES];

/// Quadrature on [0, 1].
pub struct Rule {
    /// The largest Σ |a − c| / max(a, c) for which it is accurate enough.
    pub reach: f64,
    pub nodes: Vec<f64>,
    pub weights: Vec<f64>,
}

/// The kernel exp(−gamma Σ |x − y|^power), for a power of 1 or 2. Matrices are by rows.
pub struct ProductKernel<'a> {
    pub gamma: f64,
    pub is_squared: bool,
    pub columns: usize,
    pub vectors: &'a [f64],
    pub background: &'a [f64],
    /// By rising reach. The last one reaches any pair.
    pub rules: &'a [Rule],
}

impl ProductKernel<'_> {
    pub fn cycles(&self, rows: &[f64]) -> f64 {
        8.0 * (self.vectors.len() / self.columns * (self.background.len() / self.columns)) as f64
            * rows.len() as f64
    }

    /// Writes the Shapley values of each support vector's kernel function, for each of `rows`.
    pub fn shapley(&self, rows: &[f64], out: &mut [f64], run: &Run) -> Result<()> {
        let columns = self.columns;
        let tasks = self.vectors.chunks(LANES * columns).zip(out.chunks_mut(LANES * rows.len()));
        for_each(self.cycles(rows), tasks, |(vectors, out)| {
            let mut buffer = zeros::<f64>(LANES * (4 * columns + 2 * rows.len()));
            let (panel, rest) = buffer.as_chunks_mut::<LANES>().0.split_at_mut(columns);
            let (other, rest) = rest.split_at_mut(columns);
            let (scratch, rest) = rest.split_at_mut(2 * columns);
            let (own, sums) = rest.split_at_mut(rows.len());
            // Spare lanes repeat the last vector, so that they ask for no more nodes.
            for (j, lanes) in panel.iter_mut().enumerate() {
                *lanes = std::array::from_fn(|lane| {
                    vectors[(lane * columns).min(vectors.len() - columns) + j]
                });
            }
            self.factors(rows, panel, own);
            for row in self.background.chunks(columns) {
                self.factors(row, panel, other);
                for (own, sums) in own.chunks(columns).zip(sums.chunks_mut(columns)) {
                    self.add_game(own, other, scratch, sums);
                }
                run.check()?;
            }
            let count = (self.background.len() / columns) as f64;
            for (lane, out) in out.chunks_mut(rows.len()).enumerate() {
                out.iter_mut().zip(&*sums).for_each(|(out, sums)| *out = sums[lane] / count);
            }
            Ok(())
        })
    }

    /// Writes each entry's factor of the kernel against the panel's vectors.
    fn factors(&self, rows: &[f64], panel: &[Lanes], out: &mut [Lanes]) {
        let scale = -self.gamma * LOG2_E;
        vectorized!(|_simd| {
            for ((out, &x), lanes) in out.iter_mut().zip(rows).zip(panel.iter().cycle()) {
                for (out, y) in out.iter_mut().zip(lanes) {
                    let distance = (x - y).abs();
                    *out = scale * distance * if self.is_squared { distance } else { 1.0 };
                }
            }
        });
        exp2_in_place(out.as_flattened_mut(), 1.0);
    }

    /// Adds the Shapley values of the game between a row's factors and a background row's.
    fn add_game(&self, own: &[Lanes], other: &[Lanes], scratch: &mut [Lanes], sums: &mut [Lanes]) {
        vectorized!(|_| {
            let mut spread = [0.0; LANES];
            for (a, c) in own.iter().zip(other) {
                for lane in 0..LANES {
                    let larger = if a[lane] > c[lane] { a[lane] } else { c[lane] };
                    spread[lane] += (a[lane] - c[lane]).abs() / (larger + f64::MIN_POSITIVE);
                }
            }
            let spread = spread.into_iter().fold(0.0, f64::max);
            let rule = self.rules.partition_point(|rule| rule.reach < spread);
            let Rule { nodes, weights, .. } = &self.rules[rule.min(self.rules.len() - 1)];
            for (&t, &weight) in nodes.iter().zip(weights) {
                // Products of the earlier and of the later columns leave one out with no division.
                let (mut product, scratch) = ([weight; LANES], scratch.as_chunks_mut::<2>().0);
                for ((a, c), [factor, earlier]) in own.iter().zip(other).zip(&mut *scratch) {
                    let (a, c) = (*a, *c);
                    for lane in 0..LANES {
                        factor[lane] = c[lane] + t * (a[lane] - c[lane]);
                        earlier[lane] = product[lane] * (a[lane] - c[lane]);
                        product[lane] *= factor[lane];
                    }
                }
                product = [1.0; LANES];
                for (sums, &[factor, earlier]) in sums.iter_mut().zip(&*scratch).rev() {
                    for lane in 0..LANES {
                        sums[lane] += earlier[lane] * product[lane];
                        product[lane] *= factor[lane];
                    }
                }
            }
        });
    }
}
