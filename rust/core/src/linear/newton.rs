//! Newton's method for the L2 penalty, with a near-exact line search.
//!
//! A squared loss is piecewise quadratic, and a few steps solve it. Any other is smoothed around
//! an anchor, which then moves to the dual solution while the smoothing narrows: the augmented
//! Lagrangian method. Only rows on the smoothed part have curvature, so steps get cheaper as it
//! goes, and dual variables land exactly on their bounds. No step depends on the columns' scale.

use oxsvm_simd::headroom::Headroom;
use oxsvm_simd::{add_scaled, dot, vectorized};

use super::curvature::{Hessian, System, is_explicit};
use super::design::{Design, add_to, part_rows};
use super::loss::{Bend, Loss, Measure};
use super::outer::outer_cost;
use super::{Limits, Point};
use crate::Result;
use crate::run::{Run, Stop, map};

/// Entries handled at a time, so that scratch space stays in the first-level cache.
const CHUNK: usize = 1024;
/// The smoothing narrows by one of these factors each time the anchor moves.
const NARROWING: f64 = 6.0;
const SCARCE_NARROWING: f64 = 1.3;
/// So many steps in a row below this length show a smoothing that is too narrow, and it widens.
const MOST_SHORT_STEPS: usize = 5;
const SHORT_STEP: f64 = 0.05;
const WIDENING: f64 = 10.0;
/// The narrowest smoothing, relative to the targets. Below it rounding would show in the duals.
const NARROWEST: f64 = 1e-8;
/// Steps with no gain and no better gap, after which rounding has won.
const PATIENCE: u64 = 60;

/// Roughly the cycles that a solve takes.
pub fn cost(design: &Design, loss: &Loss) -> f64 {
    let (rows, size) = (design.len() as f64, ((design.width() + 1) * loss.outputs) as f64);
    let (steps, pass) = (
        if loss.is_squared() { 8.0 } else { 50.0 },
        rows * design.row_cost() * loss.outputs.div_ceil(4) as f64,
    );
    match is_explicit(design, loss.outputs) {
        true => {
            1.5 * rows * outer_cost(design) * loss.outputs.min(8) as f64
                + steps * (size.powi(3) / 25.0 + 2.0 * pass)
        }
        false => steps * 40.0 * (pass + 4.0 * size),
    }
}

struct Newton<'a> {
    design: &'a Design<'a>,
    loss: &'a Loss,
    run: &'a Run<'a>,
    point: Point,
    scores: Vec<f64>,
    /// Of the scores, along the latest direction.
    changes: Vec<f64>,
    anchors: Vec<f64>,
    width: f64,
    /// Σ cα x, laid out as the weights are.
    pull: Vec<f64>,
    bends: Vec<Bend>,
    /// Entries in each part of a pass.
    part: usize,
}

/// Goes on from `point`, and also returns the scores. With `kkt_tol`, it stops once the dual
/// variables give the weights and no score is further than that from where they say it should be.
pub fn solve(
    design: &Design,
    loss: &Loss,
    mut point: Point,
    limits: Limits,
    kkt_tol: Option<f64>,
    run: &Run,
) -> Result<(Point, Vec<f64>)> {
    let ((centre, spread, size), outputs) = (loss.location(), loss.outputs);
    let warm = point.report.gap < 1.0;
    if !warm {
        point = Point { report: point.report, ..Point::origin(design, outputs) };
        point.weights[design.width() * outputs] = centre * design.bias();
    }
    let entries = point.duals.len();
    let _headroom = Headroom::claim(96 * entries + 192 * point.weights.len());
    let cycles = design.len() as f64 * design.row_cost() + 10.0 * entries as f64;
    let mut newton = Newton {
        scores: vec![0.0; entries],
        changes: vec![0.0; entries],
        anchors: std::mem::replace(&mut point.duals, vec![0.0; entries]),
        width: if loss.is_squared() {
            0.0
        } else {
            first_width(design, loss, spread * if warm { 0.5 } else { 2.0 })
        },
        pull: vec![0.0; point.weights.len()],
        bends: Vec::new(),
        part: part_rows(design.len(), cycles, point.weights.len()) * outputs,
        point,
        design,
        loss,
        run,
    };
    let scored = design.multiply(&newton.point.weights, &mut newton.scores, run);
    let stop = scored.and_then(|()| newton.iterate(limits, kkt_tol, (spread, size)));
    newton.point.report.stop = run.in_time(stop)?.unwrap_or(Stop::OutOfTime);
    Ok((newton.point, newton.scores))
}

/// With few rows for its weights a model can fit most of them exactly, and a smoothing that is
/// narrow too soon would have each step find only one or two more.
fn is_scarce(design: &Design, loss: &Loss) -> bool {
    design.len() < 5 * design.width() * loss.outputs
}

fn first_width(design: &Design, loss: &Loss, usual: f64) -> f64 {
    if is_scarce(design, loss) { usual.max(design.stiffness(&loss.costs)) } else { usual }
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
        (spread, size): (f64, f64),
    ) -> Result<Stop> {
        let (mut hessian, mut anchored) = (Hessian::default(), self.point.weights.clone());
        let (mut best, mut decrement) =
            ((f64::INFINITY, self.point.report.iterations), f64::INFINITY);
        let mut lowest = f64::INFINITY;
        // The iteration at which the anchor last moved, and the gap then.
        let (mut stage, mut length, mut rough) = ((best.1, f64::INFINITY), 1.0, true);
        let (costs, mut short_steps) = (self.loss.costs.iter().sum::<f64>(), 0);
        let rounding = 8.0
            * f64::EPSILON
            * size
            * costs
            * if self.loss.is_squared() { f64::EPSILON * size } else { 1.0 };
        loop {
            let measure = self.refresh()?;
            let weights = &self.point.weights;
            let objective = measure.loss + 0.5 * self.penalised(weights, weights);
            let slope: Vec<f64> =
                (0..weights.len()).map(|i| self.pull[i] - self.penalty(i) * weights[i]).collect();
            // Once a step can gain nothing, what is left of the slope is rounding error.
            let settled = decrement <= 1e-16 * objective + rounding * f64::EPSILON;
            let gap =
                measure.gap + if settled { decrement } else { self.slope_gap(&slope, spread) };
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
                .or(limits.verdict(report, self.run)?)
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

            // The anchor moves on when smoothing, not the slope, is what holds the gap up.
            // A step that was cut short says less of what is left to gain.
            let share = if length > 0.9 { 0.5 } else { 1e-6 };
            if self.width > 0.0 && !supported && (settled || decrement <= share * measure.gap) {
                let factor = self.narrowing(steps - stage.0, measure.gap / stage.1);
                stage = (steps, measure.gap);
                self.anchors.copy_from_slice(&self.point.duals);
                self.width = (self.width / factor).max(NARROWEST * spread);
                decrement = f64::INFINITY;
                // The weights tend to go on as they went since the anchor's last move. Following
                // them is cheap, and shows the next direction more of the rows that will bend.
                let last = std::mem::replace(&mut anchored, self.point.weights.clone());
                let trend = Vec::from_iter(anchored.iter().zip(last).map(|(now, then)| now - then));
                self.advance(&trend, None)?;
                continue;
            }
            short_steps = if length < SHORT_STEP { short_steps + 1 } else { 0 };
            if short_steps >= MOST_SHORT_STEPS && self.widen() {
                (short_steps, length, decrement) = (0, 1.0, f64::INFINITY);
                continue;
            }
            let Some(direction) = self.direction(&mut hessian, &slope, costs / spread, rough)?
            else {
                return Ok(Stop::Stalled);
            };
            decrement = vectorized!(|simd| dot(simd, &slope, &direction));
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

    /// Widens any smoothing, unless it is as wide as a step of coordinate descent already.
    fn widen(&mut self) -> bool {
        let widens = self.width > 0.0 && self.width < self.design.stiffness(&self.loss.costs);
        self.width *= if widens { WIDENING } else { 1.0 };
        widens
    }

    /// Narrowing speeds the anchor but slows Newton's method, so it waits if the last stage took
    /// many `steps`. That stage left a `share` of the gap.
    fn narrowing(&self, steps: u64, share: f64) -> f64 {
        let gentle = is_scarce(self.design, self.loss) && share < 0.9;
        match (steps <= 4, share > 0.3) {
            (false, false) => 1.0,
            _ if gentle => SCARCE_NARROWING,
            (true, _) => NARROWING,
            (false, true) => NARROWING.sqrt(),
        }
    }

    /// The slope's share of the duality gap.
    fn slope_gap(&self, slope: &[f64], spread: f64) -> f64 {
        let split = self.design.width() * self.loss.outputs;
        let intercept = |&slope: &f64| self.design.intercept_gap(slope, spread);
        0.5 * vectorized!(|simd| dot(simd, &slope[..split], slope))
            + slope[split..].iter().map(intercept).sum::<f64>()
    }

    /// Brings the duals, their pull and the bends up to date with the scores.
    fn refresh(&mut self) -> Result<Measure> {
        let Self { design, loss, run, scores, anchors, width, part, .. } = self;
        let (size, chunk) = (self.pull.len(), CHUNK.next_multiple_of(loss.outputs));
        let parts = map(
            20.0 * scores.len() as f64,
            self.point.duals.chunks_mut(*part).enumerate(),
            |(index, duals)| {
                let (mut pull, mut fresh, start) =
                    (vec![0.0; size], vec![0.0; chunk], index * *part);
                for (first, duals) in (start..).step_by(chunk).zip(duals.chunks_mut(chunk)) {
                    let fresh = &mut fresh[..duals.len()];
                    loss.respond(first, &scores[first..], &anchors[first..], *width, fresh);
                    for ((new, old), cost) in fresh.iter_mut().zip(duals).zip(&loss.costs[first..])
                    {
                        (*old, *new) = (*new, cost * (*new - *old));
                    }
                    design.add_rows(first / loss.outputs, fresh, loss.outputs, &mut pull);
                    run.check()?;
                }
                Ok((
                    pull,
                    loss.measure(start, &scores[start..][..duals.len()], duals),
                    loss.bends(start, duals),
                ))
            },
        )?;
        let mut total = Measure::default();
        self.bends.clear();
        for (pull, measure, bends) in parts {
            add_to(&mut self.pull, &pull);
            total.add(measure);
            self.bends.extend(bends);
        }
        Ok(total)
    }

    /// `typical` is a curvature for a free intercept that no row bends.
    fn direction(
        &self,
        hessian: &mut Hessian,
        slope: &[f64],
        typical: f64,
        rough: bool,
    ) -> Result<Option<Vec<f64>>> {
        let unbent = self.bends.iter().all(|bend| bend.value == 0.0);
        let system = System {
            design: self.design,
            outputs: self.loss.outputs,
            bends: &self.bends,
            stiffness: self.loss.stiffness(self.width),
            intercept_penalty: self.penalty(usize::MAX) + if unbent { typical } else { 0.0 },
        };
        system.solve(hessian, slope, rough, self.run)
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
                    self.loss.respond(first, scores, &self.anchors[first..], self.width, duals);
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
