//! The L1 penalty with a squared loss, by proximal Newton steps on working sets.
//!
//! Each step takes the nonzero weights and the worst violators, and the rows that have a loss. That
//! is a lasso problem, solved by coordinate descent; then a line search on the true objective.

use oxsvm_plugin::RowBuffer;
use oxsvm_simd::{SparseRows, add_scaled, vectorized};

use super::design::Design;
use super::loss::{Bend, Loss};
use super::outer::{Selection, outer_products};
use super::{Limits, Point};
use crate::Result;
use crate::face::{self, MOST_FREE, Variable};
use crate::run::{Run, Stop};

/// A working set takes in this many violators, or as many as there are nonzero weights.
const FEWEST_NEW: usize = 100;
/// Epochs of coordinate descent between Newton steps on the nonzero weights.
const EPOCHS: usize = 30;

pub fn solve(design: &Design, loss: &Loss, limits: Limits, run: &Run) -> Result<Point> {
    let (width, rows, mut point) = (design.width(), design.len(), Point::origin(design, 1)?);
    let penalty = |j: usize| if j < width { 1.0 } else { design.intercept_penalty() };
    let (mut scores, mut changes, mut index_of) =
        (vec![0.0; rows], vec![0.0; rows], vec![u32::MAX; width]);
    let (mut slope, mut direction, zeros) =
        (vec![0.0; width + 1], vec![0.0; width + 1], vec![0.0; rows]);
    let (mut columns, mut ill_conditioned, mut stuck) = (Vec::<u32>::new(), false, 0);
    loop {
        loss.respond(0, &scores, &zeros, 0.0, &mut point.duals);
        slope.fill(0.0);
        design.add_rows(
            0,
            &Vec::from_iter(point.duals.iter().zip(&loss.costs).map(|(dual, cost)| dual * cost)),
            1,
            &mut slope,
        );
        let violators = Vec::from_iter((0..width as u32).filter(|&j| {
            slope[j as usize].abs() > 1.0 + 1e-12 && point.weights[j as usize] == 0.0
        }));
        columns.retain(|&j| point.weights[j as usize] != 0.0);
        let size = columns.iter().map(|&j| point.weights[j as usize].abs()).sum::<f64>()
            + penalty(width) * point.weights[width].abs();
        let (gap, objective) = duality_gap(
            loss,
            (&scores, &point.duals),
            (&point.weights, size),
            &slope,
            penalty(width),
        );
        // When no step can lower the objective, what is left of the gap is the slopes' rounding.
        point.report.gap = if stuck > 1 && violators.is_empty() && gap < 0.01 * objective {
            0.0
        } else {
            gap / objective
        };
        // Just past the smallest useful C the gap of an empty model is tiny, but it should not be
        // empty.
        let untried = point.report.iterations == 0 && !violators.is_empty() && limits.max_iter > 0;
        if let Some(stop) = limits
            .verdict(&point.report, run)?
            .filter(|_| !untried)
            .or((stuck > 4).then_some(Stop::Stalled))
        {
            point.report.stop = stop;
            return Ok(point);
        }
        point.report.iterations += 1;

        columns.extend(worst(violators, &slope, FEWEST_NEW.max(columns.len())));
        columns.sort_unstable();
        (0..).zip(&columns).for_each(|(index, &j)| index_of[j as usize] = index);
        let selection = Selection { columns: &columns, index_of: &index_of };
        let chosen = || columns.iter().map(|&j| j as usize).chain([width]);
        let mut lasso =
            Lasso::new(design, &loss.bends(0, &point.duals), &selection, ill_conditioned, run)?;
        (lasso.weights, lasso.slope) = chosen().map(|j| (point.weights[j], slope[j])).unzip();
        ill_conditioned |= !lasso.solve(penalty(width), run)?;
        columns.iter().for_each(|&j| index_of[j as usize] = u32::MAX);

        chosen().zip(&lasso.weights).for_each(|(j, new)| direction[j] = new - point.weights[j]);
        design.multiply(&direction, &mut changes, run)?;
        let objective_at = |length: f64| {
            let moved: Vec<f64> = scores
                .iter()
                .zip(&changes)
                .map(|(score, change)| score + length * change)
                .collect();
            let size: f64 = chosen()
                .map(|j| penalty(j) * (point.weights[j] + length * direction[j]).abs())
                .sum();
            (length, size + loss.measure(0, &moved, &zeros).loss)
        };
        let (length, lowest) = shorten(objective_at, objective);
        stuck = if objective - lowest > 1e-15 * objective { 0 } else { stuck + 1 };
        chosen().for_each(|j| point.weights[j] += length * std::mem::take(&mut direction[j]));
        scores.iter_mut().zip(&changes).for_each(|(score, change)| *score += length * change);
    }
}

/// Halves the step while that helps, or until it beats `start`. Returns it and its objective.
fn shorten(objective_at: impl Fn(f64) -> (f64, f64), start: f64) -> (f64, f64) {
    let mut best = objective_at(1.0);
    for _ in 0..40 {
        let shorter = objective_at(0.5 * best.0);
        if best.1 <= start * (1.0 + 1e-15) && shorter.1 >= best.1 * (1.0 - 1e-15) {
            return best;
        }
        best = shorter;
    }
    (0.0, start)
}

fn worst(mut violators: Vec<u32>, slope: &[f64], count: usize) -> Vec<u32> {
    if violators.len() > count {
        violators.select_nth_unstable_by(count, |&a, &b| {
            slope[b as usize].abs().total_cmp(&slope[a as usize].abs())
        });
        violators.truncate(count);
    }
    violators
}

/// The gap to the duals scaled into feasibility, and the objective. `size` is the weights' penalty.
fn duality_gap(
    loss: &Loss,
    (scores, duals): (&[f64], &[f64]),
    (weights, size): (&[f64], f64),
    slope: &[f64],
    intercept_penalty: f64,
) -> (f64, f64) {
    let (columns, intercept) = (&slope[..slope.len() - 1], slope[slope.len() - 1]);
    let steepest = columns.iter().fold(1.0, |most, g| if g.abs() > most { g.abs() } else { most });
    let scaled: Vec<f64> = duals.iter().map(|dual| dual / steepest).collect();
    let measure = loss.measure(0, scores, &scaled);
    let overlap = vectorized!(|simd| oxsvm_simd::dot(simd, weights, slope)) / steepest;
    // An intercept that is too steep counts as if it were off by its own size and 1 more.
    let excess = (intercept.abs() / steepest - intercept_penalty).max(0.0)
        * (2.0 * weights[columns.len()].abs() + 1.0);
    (measure.gap + size - overlap + excess, measure.loss + size)
}

/// A quadratic plus an L1 penalty. The last variable is the intercept.
struct Lasso {
    weights: Vec<f64>,
    /// Minus the quadratic's gradient: kept current with a Hessian, else as it was at the start.
    slope: Vec<f64>,
    diagonal: Vec<f64>,
    form: Form,
}

enum Form {
    Hessian(Vec<f64>),
    /// Its square root by columns, and that times the steps so far.
    Columns(Vec<usize>, Vec<(u32, f64)>, Vec<f64>),
}

impl Lasso {
    fn new(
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
    fn solve(&mut self, intercept_penalty: f64, run: &Run) -> Result<bool> {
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
    let mut entries = vec![(0, 0.0); rows.values.len()];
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
