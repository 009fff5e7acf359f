//! The L1 penalty with a squared loss, by proximal Newton steps on working sets (Yuan, Ho
//! and Lin, 2012).
//!
//! Each step takes the nonzero weights and the worst violators, and the rows that have a loss. That
//! is a [`Lasso`] problem. A line search follows.
//!
//! A large C is reached in [`stages`]. The gap is always that of the true loss.

mod lasso;
pub mod offsets;
mod stages;

use lasso::Lasso;
use oxsvm_simd::vectorized;
use stages::Stage;

use super::design::Design;
use super::hessian::{Hessian, Selection, sample};
use super::loss::Loss;
use super::{Iterate, Limits};
use crate::Result;
use crate::data::rows::add_sparse;
use crate::runtime::{Run, Stop};

/// A working set takes in this many violators, or as many as there are nonzero weights.
const FEWEST_NEW: usize = 100;
/// A step that gains no more than this share of the objective is rounding.
const NO_GAIN: f64 = 1e-15;
/// While steps gain this share of the objective, the Hessian is from so many rows for each weight.
const ROUGH_GAIN: f64 = 0.003;
const ROWS_PER_WEIGHT: usize = 8;
/// A Hessian also takes in columns whose gradient is this steep, so that it may serve later steps.
const NEAR_VIOLATING: f64 = 0.7;

/// Goes on from `point`.
pub fn solve(
    design: &Design,
    loss: &Loss,
    point: &mut Iterate,
    limits: Limits,
    run: &Run,
) -> Result<()> {
    let is_cold = point.weights.iter().all(|&weight| weight == 0.0);
    let steepest = || {
        let zeros = vec![0.0; design.len()];
        let (mut duals, mut neg_gradient) = (zeros.clone(), vec![0.0; design.width() + 1]);
        loss.proximal_duals(0, &zeros, &zeros, 0.0, &mut duals);
        write_gradient(design, loss, &duals, &mut neg_gradient);
        neg_gradient[..design.width()].iter().fold(0.0, |most: f64, x| most.max(x.abs()))
    };
    let share = if is_cold { design.shape.first_share_of_cost(steepest) } else { 1.0 };
    if share < 1.0 {
        run.note(|| "route: by way of a lower C".into());
    }
    let stop = run.in_time(iterate(design, loss, share, point, limits, run))?;
    point.report.stop = stop.unwrap_or(Stop::OutOfTime);
    Ok(())
}

/// Starts with this `share` of the `whole` loss's costs.
fn iterate(
    design: &Design,
    whole: &Loss,
    share: f64,
    point: &mut Iterate,
    limits: Limits,
    run: &Run,
) -> Result<Stop> {
    let (width, rows) = (design.width(), design.len());
    let penalty = |j: usize| if j < width { 1.0 } else { design.intercept_penalty() };
    let (mut scores, mut changes, mut index_of) =
        (vec![0.0; rows], vec![0.0; rows], vec![u32::MAX; width]);
    let (mut neg_gradient, mut direction, zeros) =
        (vec![0.0; width + 1], vec![0.0; width + 1], vec![0.0; rows]);
    let mut columns =
        Vec::from_iter((0..width as u32).filter(|&j| point.weights[j as usize] != 0.0));
    let (mut hessian, mut ill_conditioned, mut rough, mut stuck) =
        (Hessian::default(), false, true, 0);
    if point.weights.iter().any(|&weight| weight != 0.0) {
        design.multiply(&point.weights, &mut scores, run)?;
    }
    let mut stage = Stage::first(whole, share);
    loop {
        stage.write_duals(&scores, &mut point.duals);
        write_gradient(design, whole, &point.duals, &mut neg_gradient);
        let violators = steep_zeros(&point.weights, &neg_gradient, 1.0 + 1e-12);
        let size = columns.iter().map(|&j| point.weights[j as usize].abs()).sum::<f64>()
            + penalty(width) * point.weights[width].abs();
        let (gap, objective) =
            duality_gap(whole, &scores, point, size, &neg_gradient, penalty(width));
        // When no step can lower the objective, what is left of the gap is the gradient's rounding.
        point.report.gap = if stuck > 1 && violators.is_empty() && gap < 0.01 * objective {
            0.0
        } else {
            gap / objective
        };
        // Just past the smallest useful C the gap of an empty model is tiny, but it should not be
        // empty.
        let untried = point.report.iterations == 0 && !violators.is_empty() && limits.max_iter > 0;
        if let Some(stop) = limits
            .stop_reason(&point.report, run)?
            .filter(|_| !untried)
            .or((stuck > 4).then_some(Stop::Stalled))
        {
            return Ok(stop);
        }
        point.report.iterations += 1;

        // While the working set holds every violator, its Hessian needs only the rows that changed.
        let is_covered = violators.iter().all(|j| columns.binary_search(j).is_ok());
        if !is_covered || hessian.sums.is_empty() {
            columns.retain(|&j| point.weights[j as usize] != 0.0);
            let candidates = match hessian.sums.is_empty() {
                true => violators,
                false => steep_zeros(&point.weights, &neg_gradient, NEAR_VIOLATING),
            };
            columns.extend(worst(candidates, &neg_gradient, FEWEST_NEW.max(columns.len())));
            columns.sort_unstable();
            hessian = Hessian::default();
        }
        (0..).zip(&columns).for_each(|(index, &j)| index_of[j as usize] = index);
        let selection = Selection { columns: &columns, index_of: &index_of };
        let chosen = || columns.iter().map(|&j| j as usize).chain([width]);
        let mut terms = stage.loss.terms(0, &point.duals);
        if rough {
            terms = sample(design, &terms, columns.len() + 1, 1, ROWS_PER_WEIGHT);
        }
        let mut lasso = Lasso::new(design, terms, &selection, &mut hessian, ill_conditioned, run)?;
        (lasso.weights, lasso.neg_gradient) =
            chosen().map(|j| (point.weights[j], neg_gradient[j])).unzip();
        ill_conditioned |= !lasso.solve(penalty(width), run)?;
        columns.iter().for_each(|&j| index_of[j as usize] = u32::MAX);

        chosen().zip(&lasso.weights).for_each(|(j, new)| direction[j] = new - point.weights[j]);
        match design.columns() {
            Some(all) => {
                changes.fill(0.0);
                for j in chosen().filter(|&j| direction[j] != 0.0) {
                    let (rows, values) = all.get(j);
                    add_sparse(&mut changes, direction[j], rows, values);
                }
            }
            None => design.multiply(&direction, &mut changes, run)?,
        }
        let objective_at = |length: f64| {
            let moved: Vec<f64> = scores
                .iter()
                .zip(&changes)
                .map(|(score, change)| score + length * change)
                .collect();
            let size: f64 = chosen()
                .map(|j| penalty(j) * (point.weights[j] + length * direction[j]).abs())
                .sum();
            (length, size + stage.loss.measure(0, &moved, &zeros).loss)
        };
        let objective = if stage.is_last() { objective } else { objective_at(0.0).1 };
        let (length, lowest) = shorten(objective_at, objective);
        let gain = (objective - lowest) / objective;
        rough &= gain > ROUGH_GAIN && length > 0.4;
        stuck = if gain > NO_GAIN { 0 } else { stuck + 1 };
        chosen().for_each(|j| point.weights[j] += length * std::mem::take(&mut direction[j]));
        scores.iter_mut().zip(&changes).for_each(|(score, change)| *score += length * change);
        if stage.ends_after(length, gain) {
            (stage, stuck) = (stage.next(&scores), 0);
        }
    }
}

/// Writes the loss's negative gradient.
fn write_gradient(design: &Design, loss: &Loss, duals: &[f64], out: &mut [f64]) {
    let factors = Vec::from_iter(duals.iter().zip(&loss.costs).map(|(dual, cost)| dual * cost));
    out.fill(0.0);
    design.add_rows(0, &factors, 1, out);
}

/// Halves the step while that helps, or until it beats `start`. Returns it and its objective.
fn shorten(objective_at: impl Fn(f64) -> (f64, f64), start: f64) -> (f64, f64) {
    let mut best = objective_at(1.0);
    for _ in 0..40 {
        let shorter = objective_at(0.5 * best.0);
        if best.1 <= start * (1.0 + NO_GAIN) && shorter.1 >= best.1 * (1.0 - NO_GAIN) {
            return best;
        }
        best = shorter;
    }
    (0.0, start)
}

/// The columns with no weight whose gradient is steeper than `slope`.
fn steep_zeros(weights: &[f64], neg_gradient: &[f64], slope: f64) -> Vec<u32> {
    let is_steep = |&j: &u32| neg_gradient[j as usize].abs() > slope && weights[j as usize] == 0.0;
    (0..weights.len() as u32 - 1).filter(is_steep).collect()
}

fn worst(mut violators: Vec<u32>, neg_gradient: &[f64], count: usize) -> Vec<u32> {
    if violators.len() > count {
        violators.select_nth_unstable_by(count, |&a, &b| {
            neg_gradient[b as usize].abs().total_cmp(&neg_gradient[a as usize].abs())
        });
        violators.truncate(count);
    }
    violators
}

/// The gap to the duals scaled into feasibility, and the objective. `size` is the weights' penalty.
fn duality_gap(
    loss: &Loss,
    scores: &[f64],
    Iterate { weights, duals, .. }: &Iterate,
    size: f64,
    neg_gradient: &[f64],
    intercept_penalty: f64,
) -> (f64, f64) {
    let (columns, intercept) =
        (&neg_gradient[..neg_gradient.len() - 1], neg_gradient[neg_gradient.len() - 1]);
    let steepest = columns.iter().fold(1.0, |most, g| if g.abs() > most { g.abs() } else { most });
    let scaled: Vec<f64> = duals.iter().map(|dual| dual / steepest).collect();
    let measure = loss.measure(0, scores, &scaled);
    let overlap = vectorized!(|simd| oxsvm_simd::dot(simd, weights, neg_gradient)) / steepest;
    // An intercept that is too steep counts as if it were off by its own size and 1 more.
    let excess = (intercept.abs() / steepest - intercept_penalty).max(0.0)
        * (2.0 * weights[columns.len()].abs() + 1.0);
    (measure.gap + size - overlap + excess, measure.loss + size)
}
