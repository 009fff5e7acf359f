//! The L1 penalty on columns with a large offset, when the intercept is not free to absorb it.
//!
//! The columns are centred all the same, and a free intercept stands for the score at their centre.
//! The true intercept, if any, is one more column. The two problems are the same as long as the
//! score at the uncentred origin is zero, which the method of multipliers enforces: the origin is
//! one more row, with a squared loss whose target moves until its score vanishes.

use oxsvm_plugin::RowBuffer;

use crate::Result;
use crate::linear::data::Origin;
use crate::linear::design::Design;
use crate::linear::loss::{Loss, Shape};
use crate::linear::{Iterate, Limits, l1};
use crate::runtime::{Run, Stop};

/// The origin starts with this many times the curvature that the data give a typical weight.
const FIRST_COST: f64 = 4.0;
/// Its cost grows by this factor after a round that does not cut the gap by as much.
const GROWTH: f64 = 4.0;
const MOST_ROUNDS: usize = 30;

pub fn solve(
    data: &Design,
    origin: Origin,
    mut loss: Loss,
    point: &mut Iterate,
    limits: Limits,
    run: &Run,
) -> Result<()> {
    let (rows, last) = ([data.rows, &[origin.row]].concat(), data.len());
    let design = Design::new(data.matrix, &rows, data.intercept);
    let first = design.width() - origin.centre.len();
    let offset = |j: usize| origin.centre[j - first];
    let by_offset = |a: &usize, b: &usize| offset(*a).abs().total_cmp(&offset(*b).abs());
    let largest = (first..design.width()).max_by(by_offset).expect("there is an offset");
    let square = Some(data.mean_square() / data.shape.entries).filter(|&x| x > 0.0).unwrap_or(1.0);
    let mut cost = FIRST_COST * loss.costs.iter().sum::<f64>() * square / offset(largest).powi(2);
    let (mut target, mut gap, mut free) = (0.0, f64::INFINITY, Iterate::origin(&design, 1));
    let mut buffer = RowBuffer::default();
    point.report.stop = Stop::Stalled;
    for _ in 0..MOST_ROUNDS {
        set_row(&mut loss, last, cost, target);
        l1::solve(&design, &loss, &mut free, Limits { tol: 0.5 * limits.tol, ..limits }, run)?;
        let mut residual = free.weights[design.width()];
        design.row(last, &mut buffer).for_each(|j, x| residual += x * free.weights[j]);
        // The least change that meets the constraint is to a weight with a large offset.
        let feasible = |pivot: usize| {
            let mut weights = free.weights.clone();
            weights[pivot] += residual / offset(pivot);
            weights
        };
        let used = (first..design.width()).filter(|&j| free.weights[j] != 0.0).max_by(by_offset);
        let [mut best, other] = [used.unwrap_or(largest), largest].map(feasible);
        let objectives = [&best, &other, &free.weights].map(|w| objective(&design, &loss, w, run));
        let values = run.in_time(objectives.into_iter().collect::<Result<Vec<f64>>>())?;
        let Some(&[mut upper, alternative, relaxed]) = values.as_deref() else {
            (point.weights, point.report.stop) = (best, Stop::OutOfTime);
            return Ok(());
        };
        if alternative < upper {
            (best, upper) = (other, alternative);
        }
        // At any feasible point the origin's loss is this constant.
        let constant = cost * target * target;
        let found = (upper - relaxed * (1.0 - free.report.gap)).max(0.0) / (upper - constant);
        point.weights = best;
        (point.report.iterations, point.report.gap) = (free.report.iterations, found);
        if let Some(stop) = limits.stop_reason(&point.report, run)? {
            point.report.stop = stop;
            break;
        }
        target -= residual;
        if found * GROWTH > std::mem::replace(&mut gap, found) {
            (cost, target) = (cost * GROWTH, target / GROWTH);
        }
    }
    Ok(())
}

/// Makes `row`, which is the last or one more, a regression on `target`.
fn set_row(loss: &mut Loss, row: usize, cost: f64, target: f64) {
    let Shape::Intervals { low, high, .. } = &mut loss.shape else {
        unreachable!("L1 has no other")
    };
    for (values, value) in [(&mut loss.costs, cost), (low, target), (high, target)] {
        values.truncate(row);
        values.push(value);
    }
}

fn objective(design: &Design, loss: &Loss, weights: &[f64], run: &Run) -> Result<f64> {
    let mut scores = vec![0.0; design.len()];
    design.multiply(weights, &mut scores, run)?;
    let penalty: f64 = weights[..design.width()].iter().map(|weight| weight.abs()).sum();
    Ok(penalty + loss.measure(0, &scores, &vec![0.0; design.len()]).loss)
}
