//! Dual coordinate descent for the L2 penalty (Hsieh and others, 2008).
//!
//! Up to sixteen outputs share each pass over a row, and none depends on the others.
//! The intercept is tied to its value after the last epoch by an extra penalty. That lets it be
//! free, and keeps it from damping every step.

mod extrapolation;
mod lanes;
mod progress;
mod weights;

use extrapolation::Extrapolation;
use lanes::Lanes;
use oxsvm_plugin::RowBuffer;
use oxsvm_simd::prelude::*;
use oxsvm_simd::{add_scaled, prefetch, vectorized};
use progress::Progress;
use weights::{ByOutput, Weights};

use super::design::Design;
use super::loss::{Interval, Loss, Shape};
use super::{Iterate, Limits, Report};
use crate::Result;
use crate::plan::Precision;
use crate::plan::linear::{Plan, Solver};
use crate::runtime::{Run, Stop};

/// Rows with more entries than this in all are worth prefetching.
const FAR_ENTRIES: usize = 1 << 17;
/// Each step goes this many times as far as is best for its own row. Any factor below 2 converges.
const RELAXATION: f64 = 1.3;
/// An easy problem ends within this many epochs. After them, every other one is extrapolated.
const PLAIN_EPOCHS: usize = 10;
/// A look at the gap reads every row, so the epochs between two cover twice as many, up to this.
const MOST_SHORT_EPOCHS: usize = 30;
/// The intercept adds at most this share to the curvature of a typical step.
const LEVERAGE: f64 = 0.05;
/// The gap is noisy, so its rate is judged over this share of the Newton method's time, and over no
/// fewer epochs than this.
const JUDGED: f64 = 0.025;
const FEWEST_JUDGED: f64 = 14.0;

/// A point for each independent problem in `loss`. One that Newton's method would finish sooner is
/// handed back as `Stalled`.
pub fn solve(
    design: &Design,
    loss: &Loss,
    starts: &[Iterate],
    plan: &Plan,
    limits: Limits,
    run: &Run,
) -> Result<Vec<Iterate>> {
    let solve = match (plan.precision, design.shape.is_wide_and_dense()) {
        (Precision::Double, _) if plan.outputs == 1 => {
            CoordinateDescent::<Lanes<f64, 1, true>>::solve
        }
        (Precision::Double, true) => CoordinateDescent::<ByOutput<f64, false>>::solve,
        (Precision::Double, false) => CoordinateDescent::<Lanes<f64, 8, false>>::solve,
        (_, true) if plan.outputs == 1 => CoordinateDescent::<ByOutput<f32, true>>::solve,
        (_, true) => CoordinateDescent::<ByOutput<f32, false>>::solve,
        _ if loss.outputs <= 8 => CoordinateDescent::<Lanes<f32, 8, false>>::solve,
        _ if loss.outputs == 16 => CoordinateDescent::<Lanes<f32, 16, true>>::solve,
        _ => CoordinateDescent::<Lanes<f32, 16, false>>::solve,
    };
    solve(design, loss, starts, plan, limits, run)
}

struct CoordinateDescent<'a, W> {
    design: &'a Design<'a>,
    loss: &'a Loss,
    weights: W,
    intercepts: Vec<f64>,
    /// Σ cα by output.
    sums: Vec<f64>,
    duals: Vec<f64>,
    /// By entry: left alone until the next look at the gap.
    shrunk: Vec<bool>,
    squares: Vec<f64>,
    /// How far the intercept moves with Σ cα, within an epoch.
    leverage: f64,
    extrapolation: Option<Extrapolation<W>>,
}

impl<'a, W: Weights> CoordinateDescent<'a, W> {
    fn new(design: &'a Design, loss: &'a Loss, ridge: f64) -> Self {
        let mut buffer = RowBuffer::default();
        let mut squares = vec![0.0; design.len()];
        vectorized!(|simd| for (i, square) in squares.iter_mut().enumerate() {
            let values = design.row(i, &mut buffer).values;
            *square = oxsvm_simd::dot(simd, values, values);
        });
        let free = design.intercept_penalty() == 0.0;
        let typical = (squares.iter().sum::<f64>() / squares.len() as f64).max(1e-12);
        Self {
            weights: W::zeroed(design.width(), loss.outputs),
            intercepts: (0..loss.outputs)
                .map(|k| if free { loss.location(k).centre } else { 0.0 })
                .collect(),
            sums: vec![0.0; loss.outputs],
            duals: vec![0.0; loss.costs.len()],
            shrunk: vec![false; loss.costs.len()],
            squares,
            leverage: design.bias()
                * (LEVERAGE * (typical + ridge)).min(design.intercept_penalty().powi(-2)),
            extrapolation: None,
            design,
            loss,
        }
    }

    fn solve(
        design: &'a Design,
        loss: &'a Loss,
        starts: &[Iterate],
        plan: &Plan,
        limits: Limits,
        run: &Run,
    ) -> Result<Vec<Iterate>> {
        let size = if let Shape::Simplex { .. } = loss.shape { loss.outputs } else { 1 };
        let (mut descent, mut reports) =
            (Self::new(design, loss, plan.ridge), vec![Report::UNSOLVED; loss.outputs / size]);
        descent.resume(starts);
        run.in_time(descent.iterate(&mut reports, plan, limits, run))?;
        let point = |(problem, report)| descent.point(problem * size..(problem + 1) * size, report);
        Ok(reports.into_iter().enumerate().map(point).collect())
    }

    /// Takes the dual variables of each problem that has some, and the weights that they add up to.
    fn resume(&mut self, starts: &[Iterate]) {
        let (design, loss, k) = (self.design, self.loss, self.loss.outputs);
        let Shape::Intervals { low, high, squared } = &loss.shape else { return };
        let warm = Vec::from_iter(
            starts
                .iter()
                .enumerate()
                .filter(|(_, start)| start.duals.iter().any(|&dual| dual != 0.0)),
        );
        let (mut buffer, mut steps) = (W::Buffer::default(), vec![0.0; k]);
        let cap = if *squared { f64::INFINITY } else { 1.0 };
        vectorized!(|simd| for i in 0..if warm.is_empty() { 0 } else { design.len() } {
            for &(output, start) in &warm {
                let e = i * k + output;
                let reach =
                    |edge: f64| if edge.is_finite() && loss.costs[e] > 0.0 { cap } else { 0.0 };
                self.duals[e] = start.duals[i].clamp(-reach(high[e]), reach(low[e]));
                steps[output] = loss.costs[e] * self.duals[e];
            }
            self.add(simd, W::row(design, i, &mut buffer), &steps);
        });
        for (output, start) in warm {
            self.intercepts[output] = design.bias() * start.weights[design.width()];
        }
    }

    fn iterate(
        &mut self,
        reports: &mut [Report],
        plan: &Plan,
        limits: Limits,
        run: &Run,
    ) -> Result<()> {
        let (size, newton_epochs) = (self.loss.outputs / reports.len(), plan.newton_epochs);
        let (mut running, mut random) = (vec![true; reports.len()], fastrand::Rng::with_seed(0));
        let (mut order, mut epochs) = (Vec::from_iter(0..self.design.len() as u32), 0);
        // Each problem's absolute gap at an earlier look, and the epochs of work since.
        let mut history = vec![(f64::INFINITY, 0.0); reports.len()];
        // Its share of rows that are not shrunk, and its epochs of work in all.
        let (mut active, mut spent) = (vec![1.0; reports.len()], vec![0.0; reports.len()]);
        // The epochs that should end the solve, at the last batch's rate.
        let (mut enough, mut last_gap) = (usize::MAX, 1.0f64);
        while running.contains(&true) {
            let fewest = (2 * self.design.len() / order.len().max(1)).min(MOST_SHORT_EPOCHS);
            let batch =
                if limits.max_iter == 0 { 0 } else { fewest.max(3 + epochs / 8).min(enough) };
            for epoch in (epochs..epochs + batch).take_while(|_| !run.out_of_time()) {
                random.shuffle(&mut order);
                let rows = self.unshrunk(&order);
                self.epoch(&rows, run)?;
                // A look at the gap is better taken when an epoch has settled the extrapolation.
                if epoch >= PLAIN_EPOCHS && epoch.is_multiple_of(2) && epoch + 1 < epochs + batch {
                    self.extrapolate(&rows, run)?;
                }
                self.release_intercepts(|output| running[output / size]);
            }
            epochs += batch;
            let mut found = Vec::from_iter(self.measure(&running, run)?.into_iter().enumerate());
            found.retain(|&(problem, _)| running[problem]);
            for (problem, Progress { gap, objective, active: share }) in found {
                let report = &mut reports[problem];
                (report.gap, report.iterations) = (gap, report.iterations + u64::from(batch > 0));
                let (earlier, work) = &mut history[problem];
                let latest = 0.5 + batch as f64 * std::mem::replace(&mut active[problem], share);
                (*work, spent[problem]) = (*work + latest, spent[problem] + latest);
                // The relative gap stays near 1 for as long as the loss dwarfs the least objective.
                let absolute = gap * objective;
                let needed = *work * (gap / limits.tol).ln() / (*earlier / absolute).ln().max(0.0);
                let judged = *work >= (JUDGED * newton_epochs).max(FEWEST_JUDGED);
                // The rate keeps falling, so the epochs that are spent count against it too.
                let hopeless = !gap.is_finite()
                    || plan.solver == Solver::DescentThenNewton
                    || (judged && spent[problem] + needed > newton_epochs)
                    || report.iterations > 40;
                if judged || earlier.is_infinite() {
                    (*earlier, *work) = (absolute, 0.0);
                }
                report.gap = if gap.is_nan() { f64::INFINITY } else { gap };
                if let Some(stop) =
                    limits.stop_reason(report, run)?.or(hopeless.then_some(Stop::Stalled))
                {
                    (report.stop, running[problem]) = (stop, false);
                }
            }
            // With several lanes, an output's epochs must not depend on how the others fare.
            if W::ONE {
                let gap = reports[0].gap;
                let batches = (gap / limits.tol).ln() / (last_gap / gap).ln().max(1e-9);
                (enough, last_gap) = ((1.2 * batches * batch as f64 + 1.0).max(1.0) as usize, gap);
                order =
                    (0..self.design.len() as u32).filter(|&i| !self.shrunk[i as usize]).collect();
            }
            let ended = Vec::from_iter((0..self.loss.outputs).map(|k| !running[k / size]));
            for shrunk in self.shrunk.chunks_exact_mut(W::outputs(ended.len())) {
                shrunk.iter_mut().zip(&ended).for_each(|(shrunk, ended)| *shrunk |= ended);
            }
        }
        Ok(())
    }

    fn point(&self, outputs: std::ops::Range<usize>, report: Report) -> Iterate {
        let (width, size) = (self.design.width(), outputs.len());
        let mut weights = vec![0.0; (width + 1) * size];
        for (k, output) in outputs.clone().enumerate() {
            let lane = self.weights.of(output);
            weights
                .chunks_exact_mut(size)
                .zip(lane.chain([self.intercepts[output]]))
                .for_each(|(out, weight)| out[k] = weight);
        }
        let duals = self.duals.chunks(self.loss.outputs).flat_map(|duals| &duals[outputs.clone()]);
        Iterate { weights, duals: duals.copied().collect(), report }
    }

    #[inline(always)]
    fn score<S: Simd>(&self, simd: S, row: W::Row<'_>, skipped: &[bool], scores: &mut [f64]) {
        self.weights.dots(simd, row, skipped, scores);
        let intercepts = &self.intercepts[..scores.len()];
        scores.iter_mut().zip(intercepts).for_each(|(score, intercept)| *score += intercept);
    }

    #[inline(always)]
    fn add<S: Simd>(&mut self, simd: S, row: W::Row<'_>, steps: &[f64]) {
        self.weights.add(simd, row, steps);
        add_scaled(simd, &mut self.sums, 1.0, steps);
        let (intercepts, leverage) = (&mut self.intercepts[..steps.len()], self.leverage);
        // Unfused, so that an output's bits do not depend on its lane.
        intercepts
            .iter_mut()
            .zip(steps)
            .for_each(|(intercept, step)| *intercept += leverage * step);
    }

    /// The rows of `order` that have an entry to move.
    fn unshrunk(&self, order: &[u32]) -> Vec<usize> {
        let (mut rows, mut count) = (vec![0; order.len() + 1], 0);
        let k = W::outputs(self.loss.outputs);
        for i in order.iter().map(|&i| i as usize) {
            rows[count] = i;
            count += usize::from(
                self.shrunk[i * k..][..k].iter().fold(false, |any, &shrunk| any | !shrunk),
            );
        }
        rows.truncate(count);
        rows
    }

    fn epoch(&mut self, rows: &[usize], run: &Run) -> Result<()> {
        let (design, loss, mut buffer) = (self.design, self.loss, W::Buffer::default());
        let k = W::outputs(loss.outputs);
        let far = design.matrix.stored() > FAR_ENTRIES;
        let (mut scores, mut steps) = (vec![0.0; k], vec![0.0; k]);
        for rows in rows.chunks(512) {
            vectorized!(|simd| for (position, &i) in rows.iter().enumerate() {
                let k = W::outputs(k);
                let (scores, steps) = (&mut scores[..k], &mut steps[..k]);
                if far {
                    design.prefetch(rows[(position + 2).min(rows.len() - 1)]);
                }
                if let Some(&later) = rows.get(position + 6) {
                    design.prefetch_start(later);
                    prefetch(&self.squares[later..][..1]);
                }
                if !W::ONE
                    && let Some(&later) = rows.get(position + 3)
                {
                    loss.prefetch(later * k..(later + 1) * k);
                    prefetch(&self.duals[later * k..][..k]);
                }
                if let Some(&next) = rows.get(position + 1) {
                    self.weights.prefetch(design, next, &mut buffer);
                }
                let (row, square, first) = (
                    W::row(design, i, &mut buffer),
                    ((self.squares[i] + self.leverage) * RELAXATION.recip()).max(1e-300),
                    i * k,
                );
                self.score(simd, row, &self.shrunk[first..][..k], scores);
                match &loss.shape {
                    Shape::Simplex { .. } => loss.proximal_duals(
                        first,
                        scores,
                        &self.duals[first..],
                        loss.costs[first] * square,
                        steps,
                    ),
                    &Shape::Intervals { ref low, ref high, squared } => {
                        // Equal slices and no branch let this run in vectors.
                        let (low, high, costs) =
                            (&low[first..][..k], &high[first..][..k], &loss.costs[first..][..k]);
                        let (duals, shrunk) =
                            (&self.duals[first..][..k], &self.shrunk[first..][..k]);
                        for e in 0..k {
                            let interval = Interval { low: low[e], high: high[e], squared };
                            let dual = interval.proximal_dual(
                                scores[e],
                                duals[e],
                                (costs[e] * square).max(1e-300),
                            );
                            steps[e] = std::hint::select_unpredictable(shrunk[e], duals[e], dual);
                        }
                    }
                }
                let (duals, costs) = (&mut self.duals[first..][..k], &loss.costs[first..][..k]);
                for e in 0..k {
                    (duals[e], steps[e]) = (steps[e], costs[e] * (steps[e] - duals[e]));
                }
                self.add(simd, row, steps);
            });
            run.check()?;
        }
        Ok(())
    }

    /// How far an output's intercept is from balance.
    fn intercept_residual(&self, output: usize) -> f64 {
        let penalty = self.design.intercept_penalty().powi(2);
        self.design.bias() * self.sums[output] - penalty * self.intercepts[output]
    }

    /// Ties the intercepts of the `running` outputs to where they are now.
    fn release_intercepts(&mut self, running: impl Fn(usize) -> bool) {
        for output in (0..self.loss.outputs).filter(|&output| running(output)) {
            self.intercepts[output] += self.leverage * self.intercept_residual(output);
        }
    }
}
