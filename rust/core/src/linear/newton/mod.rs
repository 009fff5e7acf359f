//! Newton's method for the L2 penalty (Keerthi and DeCoste, 2005), with a near-exact line search.
//!
//! A squared loss is piecewise quadratic, and a few steps solve it. Any other gets the augmented
//! Lagrangian method: it is smoothed around multipliers, which move to the dual solution while the
//! smoothing narrows. Only rows on the smoothed part have curvature, so steps get cheaper as it goes,
//! and dual variables land exactly on their bounds. No step depends on the columns' scale.

mod conjugate;
mod direction;
mod smoothing;
mod woodbury;

use direction::System;
use oxsvm_simd::headroom::Headroom;
use oxsvm_simd::{add_scaled, dot, vectorized};
use smoothing::Smoothing;

use super::design::{Design, add_to, part_rows};
use super::hessian::Hessian;
use super::loss::{HessianTerm, Location, Loss, Measure};
use super::{Iterate, Limits};
use crate::Result;
use crate::plan::linear::Direction;
use crate::runtime::{Phase, Run, Stop, map};

/// Entries handled at a time, so that scratch space stays in the first-level cache.
const CHUNK: usize = 1024;
/// What Newton's method may leave to gain when the multipliers move, as a share of their own gain.
const INNER_ERROR: f64 = 0.02;
/// Steps with no gain and no better gap, after which rounding has won.
const PATIENCE: u64 = 60;

struct Newton<'a> {
    direction: Direction,
    design: &'a Design<'a>,
    loss: &'a Loss,
    run: &'a Run<'a>,
    point: Iterate,
    scores: Vec<f64>,
    /// Of the scores, along the latest direction.
    changes: Vec<f64>,
    multipliers: Vec<f64>,
    smoothing: Smoothing,
    /// Σ cα x, laid out as the weights are.
    expansion: Vec<f64>,
    terms: Vec<HessianTerm>,
    /// Entries in each part of a pass.
    part: usize,
}

/// Goes on from `point`, and also returns the scores. With `kkt_tol`, it stops once the dual
/// variables give the weights and no score is further than that from where they say it should be.
pub fn solve(
    design: &Design,
    loss: &Loss,
    mut point: Iterate,
    limits: Limits,
    direction: Direction,
    kkt_tol: Option<f64>,
    run: &Run,
) -> Result<(Iterate, Vec<f64>)> {
    let (location @ Location { centre, scale: target_scale, .. }, outputs) =
        (loss.location(0), loss.outputs);
    let warm = point.report.gap < 1.0;
    if !warm {
        point = Iterate { report: point.report, ..Iterate::origin(design, outputs) };
        point.weights[design.width() * outputs] = centre * design.bias();
    }
    let entries = point.duals.len();
    let _headroom = Headroom::claim(96 * entries + 192 * point.weights.len());
    let cycles = design.len() as f64 * design.shape.product_cost() + 10.0 * entries as f64;
    let smoothing =
        Smoothing::new(design, loss, direction, warm.then_some(&point.duals), target_scale);
    let mut newton = Newton {
        scores: vec![0.0; entries],
        changes: vec![0.0; entries],
        multipliers: std::mem::replace(&mut point.duals, vec![0.0; entries]),
        smoothing,
        expansion: vec![0.0; point.weights.len()],
        terms: Vec::new(),
        part: part_rows(design.len(), cycles, point.weights.len()) * outputs,
        direction,
        point,
        design,
        loss,
        run,
    };
    let stop = run.time(Phase::Newton, || {
        design.multiply(&newton.point.weights, &mut newton.scores, run)?;
        newton.iterate(limits, kkt_tol, location)
    });
    newton.point.report.stop = run.in_time(stop)?.unwrap_or(Stop::OutOfTime);
    Ok((newton.point, newton.scores))
}

impl Newton<'_> {
    fn penalty(&self, index: usize) -> f64 {
        if index < self.design.width() * self.loss.outputs {
            1.0
        } else {
            self.design.intercept_penalty().powi(2)
        }
    }

    /// Σ penalty * a * b.
    fn penalised(&self, a: &[f64], b: &[f64]) -> f64 {
        let split = self.design.width() * self.loss.outputs;
        vectorized!(|simd| dot(simd, &a[..split], b)
            + self.penalty(split) * dot(simd, &a[split..], &b[split..]))
    }

    fn iterate(
        &mut self,
        limits: Limits,
        kkt_tol: Option<f64>,
        Location { scale: target_scale, size, .. }: Location,
    ) -> Result<Stop> {
        let (mut hessian, mut last_stage) = (Hessian::default(), self.point.weights.clone());
        let (mut best, mut decrement) =
            ((f64::INFINITY, self.point.report.iterations), f64::INFINITY);
        let mut lowest = f64::INFINITY;
        // The iteration at which the multipliers last moved, and the gap then.
        let (mut stage, mut length, mut rough) = ((best.1, f64::INFINITY), 1.0, true);
        let costs: f64 = self.loss.costs.iter().sum();
        let rounding = 8.0
            * f64::EPSILON
            * size
            * costs
            * if self.loss.is_squared() { f64::EPSILON * size } else { 1.0 };
        loop {
            let measure = self.refresh()?;
            let weights = &self.point.weights;
            let objective = measure.loss + 0.5 * self.penalised(weights, weights);
            let neg_gradient: Vec<f64> = (0..weights.len())
                .map(|i| self.expansion[i] - self.penalty(i) * weights[i])
                .collect();
            // Once a step can gain nothing, what is left of the gradient is rounding error.
            let settled = decrement <= 1e-16 * objective + rounding * f64::EPSILON;
            let gap = measure.gap
                + if settled { decrement } else { self.gradient_gap(&neg_gradient, target_scale) };
            let report = &mut self.point.report;
            report.gap = if !gap.is_finite() {
                f64::NAN
            } else if gap.min(objective) <= rounding {
                0.0
            } else {
                gap / objective
            };
            // Whether the smoothing is narrow enough already.
            let supported = kkt_tol.map_or(measure.gap <= 0.7 * limits.tol * objective, |tol| {
                measure.violation <= 0.25 * tol
            });
            if let Some(stop) = (supported && settled && kkt_tol.is_some())
                .then_some(Stop::Converged)
                .or(limits.stop_reason(report, self.run)?)
            {
                return Ok(stop);
            }
            let progress = kkt_tol.map_or(report.gap, |_| measure.violation);
            if progress < 0.9 * best.0 {
                best = (progress, report.iterations);
            } else if objective < 0.9 * lowest {
                // The relative gap stays near 1 until the objective is near its least.
                (lowest, best.1) = (objective, report.iterations);
            } else if decrement.is_finite() && length * decrement > 1e-9 * objective {
                best.1 = report.iterations;
            } else if report.iterations > best.1 + PATIENCE {
                return Ok(Stop::Stalled);
            }
            report.iterations += 1;
            let steps = report.iterations;

            // The multipliers move on when smoothing, not the gradient, is what holds the gap up. At a
            // large C that gap dwarfs the smoothed objective, so a step that was cut short must also
            // have left little beside what their move gains (Rockafellar, 1976).
            let is_solved = || {
                decrement <= 0.5 * measure.gap
                    && (length > 0.9 || decrement <= INNER_ERROR * self.dual_gain())
            };
            if self.smoothing.value > 0.0 && !supported && (settled || is_solved()) {
                self.smoothing.narrow(steps - stage.0, measure.gap / stage.1);
                stage = (steps, measure.gap);
                self.multipliers.copy_from_slice(&self.point.duals);
                decrement = f64::INFINITY;
                // The weights tend to go on as they went since the multipliers' last move. Following
                // them is cheap, and shows the next direction more of the rows that will bend.
                let last = std::mem::replace(&mut last_stage, self.point.weights.clone());
                let trend =
                    Vec::from_iter(last_stage.iter().zip(last).map(|(now, then)| now - then));
                self.advance(&trend, None)?;
                continue;
            }
            if self.smoothing.widen_after(length) {
                (length, decrement) = (1.0, f64::INFINITY);
                continue;
            }
            let Some(direction) =
                self.direction(&mut hessian, &neg_gradient, costs / target_scale, rough)?
            else {
                return Ok(Stop::Stalled);
            };
            decrement = vectorized!(|simd| dot(simd, &neg_gradient, &direction));
            length = self.advance(&direction, Some(decrement))?;
            decrement *= length.max(1.0);
            rough &= decrement > 0.1 * objective && length > 0.4;
        }
    }

    /// Goes along `direction` while the objective falls, and returns how far. `fall` is its rate at
    /// first, if known.
    fn advance(&mut self, direction: &[f64], fall: Option<f64>) -> Result<f64> {
        self.design.multiply(direction, &mut self.changes, self.run)?;
        let length = self.search(direction, fall)?;
        vectorized!(|simd| {
            add_scaled(simd, &mut self.point.weights, length, direction);
            add_scaled(simd, &mut self.scores, length, &self.changes);
        });
        Ok(length)
    }

    /// Roughly what moving the multipliers to the dual variables adds to the dual objective.
    fn dual_gain(&self) -> f64 {
        let moves = self.point.duals.iter().zip(&self.multipliers);
        let squares = Vec::from_iter(moves.map(|(new, old)| (new - old).powi(2)));
        self.smoothing.value * vectorized!(|simd| dot(simd, &squares, &self.loss.costs))
    }

    /// The gradient's share of the duality gap.
    fn gradient_gap(&self, neg_gradient: &[f64], target_scale: f64) -> f64 {
        let split = self.design.width() * self.loss.outputs;
        let intercept = |&neg_gradient: &f64| self.design.intercept_gap(neg_gradient, target_scale);
        0.5 * vectorized!(|simd| dot(simd, &neg_gradient[..split], neg_gradient))
            + neg_gradient[split..].iter().map(intercept).sum::<f64>()
    }

    /// Brings the duals, their weighted sum of rows and the Hessian terms up to date with the scores.
    fn refresh(&mut self) -> Result<Measure> {
        let Self { design, loss, run, scores, multipliers, smoothing, part, .. } = self;
        let (size, chunk) = (self.expansion.len(), CHUNK.next_multiple_of(loss.outputs));
        let parts = map(
            20.0 * scores.len() as f64,
            self.point.duals.chunks_mut(*part).enumerate(),
            |(index, duals)| {
                let (mut expansion, mut fresh, start) =
                    (vec![0.0; size], vec![0.0; chunk], index * *part);
                for (first, duals) in (start..).step_by(chunk).zip(duals.chunks_mut(chunk)) {
                    let fresh = &mut fresh[..duals.len()];
                    loss.proximal_duals(
                        first,
                        &scores[first..],
                        &multipliers[first..],
                        smoothing.value,
                        fresh,
                    );
                    for ((new, old), cost) in fresh.iter_mut().zip(duals).zip(&loss.costs[first..])
                    {
                        (*old, *new) = (*new, cost * (*new - *old));
                    }
                    design.add_rows(first / loss.outputs, fresh, loss.outputs, &mut expansion);
                    run.check()?;
                }
                Ok((
                    expansion,
                    loss.measure(start, &scores[start..][..duals.len()], duals),
                    loss.terms(start, duals),
                ))
            },
        )?;
        let mut total = Measure::default();
        self.terms.clear();
        for (expansion, measure, terms) in parts {
            add_to(&mut self.expansion, &expansion);
            total.add(measure);
            self.terms.extend(terms);
        }
        Ok(total)
    }

    /// `typical` is a curvature for a free intercept, if no row gives it any.
    fn direction(
        &self,
        hessian: &mut Hessian,
        neg_gradient: &[f64],
        typical: f64,
        rough: bool,
    ) -> Result<Option<Vec<f64>>> {
        let flat = self.terms.iter().all(|term| term.value == 0.0);
        let system = System {
            method: self.direction,
            design: self.design,
            outputs: self.loss.outputs,
            terms: &self.terms,
            inverse_curvature: self.loss.inverse_curvature(self.smoothing.value),
            intercept_penalty: self.penalty(usize::MAX) + if flat { typical } else { 0.0 },
        };
        system.solve(hessian, neg_gradient, rough, self.run)
    }

    /// A length at which the objective's rate of fall has nearly vanished.
    fn search(&self, direction: &[f64], fall: Option<f64>) -> Result<f64> {
        let (linear, quadratic) =
            (self.penalised(&self.point.weights, direction), self.penalised(direction, direction));
        let fall_at =
            |length: f64| self.loss_fall(length).map(|fall| fall - linear - length * quadratic);
        let fall = match fall {
            Some(fall) => fall,
            None => match fall_at(0.0)? {
                fall if fall > 0.0 => fall,
                _ => return Ok(0.0),
            },
        };
        let (mut short, mut long, mut length) = ((0.0, fall), None::<(f64, f64)>, 1.0);
        for attempt in 0..40 {
            match fall_at(length)? {
                rate if rate.abs() <= 0.15 * fall => return Ok(length),
                rate if rate > 0.0 => short = (length, rate),
                rate => long = Some((length, rate)),
            }
            let secant = |(a, fa): (f64, f64), (b, fb): (f64, f64)| a + (b - a) * fa / (fa - fb);
            length = match long {
                None => secant((0.0, fall), short).max(1.2 * length).min(16.0 * length),
                // The rate may turn sharply, and then secants creep up from one side.
                Some(long) if attempt % 2 == 1 && short.0 > 0.0 => (short.0 * long.0).sqrt(),
                Some(long) => secant(short, long),
            };
        }
        Ok(short.0)
    }

    /// How fast the smoothed loss falls after a step of `length`.
    fn loss_fall(&self, length: f64) -> Result<f64> {
        let chunk = CHUNK.next_multiple_of(self.loss.outputs);
        let parts = map(
            4.0 * self.changes.len() as f64,
            self.changes.chunks(self.part).enumerate(),
            |(index, changes)| {
                let (mut scores, mut duals, mut fall) = (vec![0.0; chunk], vec![0.0; chunk], 0.0);
                for (first, changes) in
                    (index * self.part..).step_by(chunk).zip(changes.chunks(chunk))
                {
                    let (scores, duals) =
                        (&mut scores[..changes.len()], &mut duals[..changes.len()]);
                    vectorized!(|_| for ((out, score), change) in
                        scores.iter_mut().zip(&self.scores[first..]).zip(changes)
                    {
                        *out = score + length * change;
                    });
                    self.loss.proximal_duals(
                        first,
                        scores,
                        &self.multipliers[first..],
                        self.smoothing.value,
                        duals,
                    );
                    fall += vectorized!(|simd| {
                        duals
                            .iter_mut()
                            .zip(&self.loss.costs[first..])
                            .for_each(|(dual, cost)| *dual *= cost);
                        dot(simd, duals, changes)
                    });
                }
                self.run.check().map(|()| fall)
            },
        )?;
        Ok(parts.into_iter().sum())
    }
}

#[cfg(test)]
mod tests;
