//! The step of [`l1`](super::l1): a lasso problem, solved by coordinate descent.

use oxsvm_plugin::RowBuffer;
use oxsvm_simd::{SparseRows, add_scaled, vectorized};

use super::design::Design;
use super::loss::Bend;
use super::outer::{Selection, outer_products};
use crate::Result;
use crate::face::{self, MOST_FREE, Variable};
use crate::run::Run;

/// Epochs of coordinate descent between Newton steps on the nonzero weights.
const EPOCHS: usize = 30;

/// A quadratic plus an L1 penalty. The last variable is the intercept.
pub struct Lasso {
    pub weights: Vec<f64>,
    /// Minus the quadratic's gradient: kept current with a Hessian, else as it was at the start.
    pub slope: Vec<f64>,
    diagonal: Vec<f64>,
    form: Form,
}

enum Form {
    Hessian(Vec<f64>),
    /// Its square root by columns, and that times the steps so far.
    Columns(Vec<usize>, Vec<(u32, f64)>, Vec<f64>),
}

impl Lasso {
    pub fn new(
        design: &Design,
        bends: &[Bend],
        selection: &Selection,
        ill_conditioned: bool,
        run: &Run,
    ) -> Result<Self> {
        let size = selection.columns.len() + 1;
        let crowded = 20.0 * design.entries() > design.width() as f64;
        let (diagonal, form) = if size <= MOST_FREE && (ill_conditioned || crowded) {
            let mut hessian = outer_products(design, bends, Some(selection), false, run)?;
            for i in 0..size {
                for j in i..size {
                    hessian[i * size + j] *= 2.0;
                    hessian[j * size + i] = hessian[i * size + j];
                }
            }
            (hessian.iter().step_by(size + 1).copied().collect(), Form::Hessian(hessian))
        } else {
            let (starts, entries) = by_columns(design, bends, selection);
            let square = |ends: &[usize]| {
                entries[ends[0]..ends[1]].iter().map(|entry| entry.1 * entry.1).sum()
            };
            (
                starts.windows(2).map(square).collect(),
                Form::Columns(starts, entries, vec![0.0; bends.len()]),
            )
        };
        Ok(Self { weights: vec![], slope: vec![], diagonal, form })
    }

    fn slope_at(&self, j: usize) -> f64 {
        let Form::Columns(starts, entries, moved) = &self.form else { return self.slope[j] };
        let (pairs, last) = entries[starts[j]..starts[j + 1]].as_chunks::<2>();
        let term = |&(row, x): &(u32, f64)| x * moved[row as usize];
        let (a, b) =
            pairs.iter().fold((0.0, 0.0), |(a, b), pair| (a + term(&pair[0]), b + term(&pair[1])));
        self.slope[j] - a - b - last.iter().map(term).sum::<f64>()
    }

    fn set(&mut self, j: usize, weight: f64) {
        let (step, size) =
            (weight - std::mem::replace(&mut self.weights[j], weight), self.weights.len());
        match &mut self.form {
            _ if step == 0.0 => {}
            Form::Hessian(hessian) => {
                vectorized!(|simd| add_scaled(
                    simd,
                    &mut self.slope,
                    -step,
                    &hessian[j * size..][..size]
                ))
            }
            Form::Columns(starts, entries, moved) => {
                entries[starts[j]..starts[j + 1]]
                    .iter()
                    .for_each(|&(row, x)| moved[row as usize] += step * x);
            }
        }
    }

    /// Returns whether the gains shrank as far as was asked, in reasonable time.
    pub fn solve(&mut self, intercept_penalty: f64, run: &Run) -> Result<bool> {
        let (size, mut first, mut random) = (self.weights.len(), None, fastrand::Rng::with_seed(0));
        let penalty = |j: usize| if j + 1 < size { 1.0 } else { intercept_penalty };
        let mut order: Vec<usize> = (0..size).collect();
        for epoch in 1..=4 * EPOCHS {
            let mut gain = 0.0;
            random.shuffle(&mut order);
            for &j in &order {
                // A column that no row with a loss uses has nothing but its penalty.
                let curvature = self.diagonal[j].max(1e-100);
                let unpenalised = self.weights[j] + self.slope_at(j) / curvature;
                let weight =
                    (unpenalised.abs() - penalty(j) / curvature).max(0.0).copysign(unpenalised)
                        + 0.0;
                gain += curvature * (weight - self.weights[j]).powi(2);
                self.set(j, weight);
            }
            run.check()?;
            let done = gain <= 1e-2 * *first.get_or_insert(gain);
            if done || epoch % EPOCHS == 0 {
                self.step_on_face(penalty);
            }
            if done {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Minimises over the nonzero weights with their signs fixed, which correlation does not slow.
    fn step_on_face(&mut self, penalty: impl Fn(usize) -> f64) {
        let Form::Hessian(hessian) = &self.form else { return };
        let size = self.weights.len();
        let free: Vec<usize> = (0..size).filter(|&j| self.weights[j] != 0.0).collect();
        let slopes: Vec<f64> =
            free.iter().map(|&j| self.slope[j] - penalty(j).copysign(self.weights[j])).collect();
        let within_sign = |&j: &usize| {
            let (value, edge) = (self.weights[j], f64::INFINITY.copysign(self.weights[j]));
            Variable { value, low: edge.min(0.0), high: edge.max(0.0) }
        };
        let mut moved: Vec<Variable> = free.iter().map(within_sign).collect();
        if !free.is_empty() {
            face::descend::<f64>(&mut moved, &slopes, vec![], |a, b| {
                hessian[free[a] * size + free[b]]
            });
        }
        free.into_iter().zip(moved).for_each(|(j, variable)| self.set(j, variable.value));
    }
}

/// The selected part of the rows that bend, each scaled by the root of its curvature, by columns.
fn by_columns(
    design: &Design,
    bends: &[Bend],
    selection: &Selection,
) -> (Vec<usize>, Vec<(u32, f64)>) {
    let (size, mut rows, mut buffer) =
        (selection.columns.len() + 1, SparseRows::default(), RowBuffer::default());
    for bend in bends {
        let (row, scale) = (design.row(bend.row as usize, &mut buffer), (2.0 * bend.value).sqrt());
        let mut end = rows.values.len();
        rows.reserve(row.values.len() + 1);
        rows.features.resize(end + row.values.len() + 1, 0);
        rows.values.resize(end + row.values.len() + 1, 0.0);
        row.for_each(|column, x| {
            (rows.features[end], rows.values[end]) = (selection.index_of[column], scale * x);
            end += usize::from(selection.index_of[column] != u32::MAX);
        });
        (rows.features[end], rows.values[end]) = (size as u32 - 1, scale * design.bias());
        rows.features.truncate(end + 1);
        rows.values.truncate(end + 1);
        rows.end_row();
    }
    let mut starts = vec![0; size + 2];
    rows.features.iter().for_each(|&j| starts[j as usize + 2] += 1);
    (2..starts.len()).for_each(|j| starts[j] += starts[j - 1]);
    let mut entries = oxsvm_simd::headroom::zeros(rows.values.len());
    for row in 0..bends.len() {
        let (features, values) = rows.get(row);
        for (&j, &x) in features.iter().zip(values) {
            entries[starts[j as usize + 1]] = (row as u32, x);
            starts[j as usize + 1] += 1;
        }
    }
    starts.pop();
    (starts, entries)
}
