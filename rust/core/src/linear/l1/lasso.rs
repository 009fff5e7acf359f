//! The step of [`l1`](super): a lasso problem, solved by coordinate descent.

use oxsvm_plugin::RowBuffer;
use oxsvm_simd::headroom::zeros;
use oxsvm_simd::{SparseRows, add_scaled, dot, vectorized};

use crate::Result;
use crate::data::rows::{add_sparse, dot_sparse};
use crate::linalg::active_set::{self, Bounded};
use crate::linalg::conjugate_gradient;
use crate::linear::design::Design;
use crate::linear::hessian::{Hessian, Selection};
use crate::linear::loss::HessianTerm;
use crate::runtime::Run;

/// Epochs of coordinate descent between Newton steps on the nonzero weights.
const EPOCHS: usize = 30;
/// The same without a Hessian, where a Newton step costs at most [`EPOCHS`] epochs.
const TRUNCATED_EPOCHS: usize = 10;
/// The share of its first gain that a solve goes down to.
const REDUCTION: f64 = 1e-2;
/// The share of its diagonal that is added to a Hessian that is singular to rounding.
const RIDGE: f64 = 1e-9;

/// A quadratic plus an L1 penalty. The last variable is the intercept.
pub struct Lasso {
    pub weights: Vec<f64>,
    /// Minus the quadratic's gradient: kept current with a Hessian, else as it was at the start.
    pub neg_gradient: Vec<f64>,
    diagonal: Vec<f64>,
    form: Form,
}

enum Form {
    Hessian(Vec<f64>),
    /// Its square root by columns, and that times the steps so far.
    Columns(SparseRows<f64>, Vec<f64>),
}

/// The nonzero weights, and minus the objective's gradient in each while its sign stays.
struct Free {
    free: Vec<usize>,
    neg_gradients: Vec<f64>,
}

/// A weight, and its new value.
type Move = (usize, f64);

impl Lasso {
    /// `kept` is empty, or from an earlier step with the same `selection`.
    pub fn new(
        design: &Design,
        terms: Vec<HessianTerm>,
        selection: &Selection,
        kept: &mut Hessian,
        ill_conditioned: bool,
        run: &Run,
    ) -> Result<Self> {
        let size = selection.columns.len() + 1;
        let (diagonal, form) = if design.shape.suits_lasso_hessian(size, ill_conditioned) {
            kept.update(design, terms, Some(selection), !ill_conditioned && size > 64, run)?;
            let mut hessian = zeros(size * size);
            for i in 0..size {
                for j in i..size {
                    hessian[i * size + j] = 2.0 * kept.sums[i * size + j];
                    hessian[j * size + i] = hessian[i * size + j];
                }
            }
            (hessian.iter().step_by(size + 1).copied().collect(), Form::Hessian(hessian))
        } else {
            let columns = by_columns(design, &terms, selection);
            let squares = (0..size).map(|j| columns.get(j).1.iter().map(|x| x * x).sum());
            (squares.collect(), Form::Columns(columns, vec![0.0; terms.len()]))
        };
        Ok(Self { weights: vec![], neg_gradient: vec![], diagonal, form })
    }

    fn neg_gradient_at(&self, j: usize) -> f64 {
        let Form::Columns(columns, moved) = &self.form else { return self.neg_gradient[j] };
        let (rows, values) = columns.get(j);
        self.neg_gradient[j] - dot_sparse(rows, values, moved)
    }

    fn set(&mut self, j: usize, weight: f64) {
        let (step, size) =
            (weight - std::mem::replace(&mut self.weights[j], weight), self.weights.len());
        match &mut self.form {
            _ if step == 0.0 => {}
            Form::Hessian(hessian) => {
                vectorized!(|simd| add_scaled(
                    simd,
                    &mut self.neg_gradient,
                    -step,
                    &hessian[j * size..][..size]
                ))
            }
            Form::Columns(columns, moved) => {
                let (rows, values) = columns.get(j);
                add_sparse(moved, step, rows, values);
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
                let unpenalised = self.weights[j] + self.neg_gradient_at(j) / curvature;
                let weight =
                    (unpenalised.abs() - penalty(j) / curvature).max(0.0).copysign(unpenalised)
                        + 0.0;
                gain += curvature * (weight - self.weights[j]).powi(2);
                self.set(j, weight);
            }
            run.check()?;
            let done = gain <= REDUCTION * *first.get_or_insert(gain);
            let moves = match &self.form {
                Form::Hessian(hessian) if done || epoch % EPOCHS == 0 => {
                    self.newton_step(hessian, self.free(penalty))
                }
                Form::Columns(columns, moved) if epoch % TRUNCATED_EPOCHS == 0 => {
                    self.truncated_newton_step(columns, moved.len(), self.free(penalty), run)?
                }
                _ => vec![],
            };
            moves.into_iter().for_each(|(j, weight)| self.set(j, weight));
            if done {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn free(&self, penalty: impl Fn(usize) -> f64) -> Free {
        let slope = |j: usize| self.neg_gradient_at(j) - penalty(j).copysign(self.weights[j]);
        let nonzero = (0..self.weights.len()).filter(|&j| self.weights[j] != 0.0);
        let (free, neg_gradients) = nonzero.map(|j| (j, slope(j))).unzip();
        Free { free, neg_gradients }
    }

    /// A [`Self::newton_step`] without a Hessian: the direction comes from conjugate gradients, and
    /// weights that it would take past zero stop there.
    fn truncated_newton_step(
        &self,
        columns: &SparseRows<f64>,
        height: usize,
        Free { free, neg_gradients }: Free,
        run: &Run,
    ) -> Result<Vec<Move>> {
        let combined = |steps: &[f64]| {
            let mut sum = vec![0.0; height];
            for (&j, &step) in free.iter().zip(steps) {
                let (rows, values) = columns.get(j);
                add_sparse(&mut sum, step, rows, values);
            }
            sum
        };
        let multiply = |steps: &[f64], out: &mut [f64]| {
            let sum = combined(steps);
            for (out, (rows, values)) in out.iter_mut().zip(free.iter().map(|&j| columns.get(j))) {
                *out = dot_sparse(rows, values, &sum);
            }
            run.check()
        };
        let inverse = Vec::from_iter(free.iter().map(|&j| 1.0 / self.diagonal[j].max(1e-100)));
        let direction =
            conjugate_gradient(neg_gradients.clone(), multiply, &inverse, REDUCTION, EPOCHS, run)?;
        let descent = (0..6).find_map(|halvings| {
            let step = |(&j, step): (&usize, &f64)| {
                let (weight, step) = (self.weights[j], step * 0.5f64.powi(halvings));
                if (weight + step) * weight > 0.0 { step } else { -weight }
            };
            let steps = Vec::from_iter(free.iter().zip(&direction).map(step));
            let sum = combined(&steps);
            let gain =
                vectorized!(|simd| dot(simd, &steps, &neg_gradients) - 0.5 * dot(simd, &sum, &sum));
            (gain > 0.0).then_some(steps)
        });
        let steps = free.into_iter().zip(descent.unwrap_or_default());
        Ok(steps.map(|(j, step)| (j, self.weights[j] + step)).collect())
    }

    /// Minimises over the nonzero weights with their signs fixed, which correlation does not slow.
    fn newton_step(&self, hessian: &[f64], Free { free, neg_gradients }: Free) -> Vec<Move> {
        let size = self.weights.len();
        let within_sign = |&j: &usize| {
            let (value, edge) = (self.weights[j], f64::INFINITY.copysign(self.weights[j]));
            Bounded { value, low: edge.min(0.0), high: edge.max(0.0) }
        };
        let entry = |a: usize, b: usize| hessian[free[a] * size + free[b]];
        // With collinear columns, such as one-hot codes, rounding can make the plain step an ascent.
        let descent = [0.0, RIDGE].into_iter().filter(|_| !free.is_empty()).find_map(|ridge| {
            let mut moved: Vec<Bounded> = free.iter().map(within_sign).collect();
            let damped = |a, b| entry(a, b) * if a == b { 1.0 + ridge } else { 1.0 };
            active_set::descend::<f64>(&mut moved, &neg_gradients, vec![], damped);
            let steps =
                Vec::from_iter(moved.iter().zip(&free).map(|(to, &j)| to.value - self.weights[j]));
            let product =
                |a| steps.iter().enumerate().map(|(b, step)| entry(a, b) * step).sum::<f64>();
            let gain = |a: usize| steps[a] * (neg_gradients[a] - 0.5 * product(a));
            ((0..free.len()).map(gain).sum::<f64>() > 0.0).then_some(moved)
        });
        free.into_iter().zip(descent.unwrap_or_default()).map(|(j, to)| (j, to.value)).collect()
    }
}

/// The selected part of the rows that bend, each scaled by the root of its curvature, by columns.
fn by_columns(design: &Design, terms: &[HessianTerm], selection: &Selection) -> SparseRows<f64> {
    let (mut places, mut columns) = (vec![(0, 0.0); design.len()], SparseRows::default());
    (0..).zip(terms).for_each(|(at, t)| places[t.row as usize] = (at, (2.0 * t.value).sqrt()));
    let chosen = selection.columns.iter().map(|&j| j as usize).chain([design.width()]);
    let Some(all) = design.columns() else {
        let mut buffer = RowBuffer::default();
        return SparseRows::transposed(selection.columns.len() + 1, |visit| {
            for term in terms {
                let (at, scale) = places[term.row as usize];
                let values = design.row(term.row as usize, &mut buffer).values;
                let entry = |j| values.get(j).copied().unwrap_or(design.bias());
                chosen.clone().enumerate().for_each(|(k, j)| visit(k, at, scale * entry(j)));
            }
        });
    };
    let (mut rows, mut values) = (vec![0; terms.len() + 1], vec![0.0; terms.len() + 1]);
    for (own, entries) in chosen.map(|j| all.get(j)) {
        let mut count = 0;
        for (&row, x) in own.iter().zip(entries) {
            let (at, scale) = places[row as usize];
            (rows[count], values[count]) = (at, scale * x);
            count += usize::from(scale != 0.0);
        }
        columns.push_row(&rows[..count], values[..count].iter().copied());
    }
    columns
}
