//! A look at every row between epochs: the duality gap, and which entries to shrink.

use oxsvm_simd::vectorized;

use super::CoordinateDescent;
use super::weights::Weights;
use crate::Result;
use crate::linear::loss::{Interval, Measure, Shape};
use crate::runtime::Run;

/// Scores are expected to move by no more than this share of the worst violation.
const SHRINKING_MARGIN: f64 = 0.05;

impl<W: Weights> CoordinateDescent<'_, W> {
    /// Shrinks the entries that will not move, and measures each problem.
    pub(super) fn measure(&mut self, running: &[bool], run: &Run) -> Result<Vec<Progress>> {
        let (design, loss, mut buffer) = (self.design, self.loss, W::Buffer::default());
        let (k, size) = (W::outputs(loss.outputs), loss.outputs / running.len());
        let ended = Vec::from_iter((0..k).map(|output| !running[output / size]));
        let (mut scores, mut measures) =
            (vec![0.0; self.duals.len()], vec![Measure::default(); k / size]);
        for (chunk, scores) in scores.chunks_mut(512 * k).enumerate() {
            vectorized!(
                |simd| for (i, scores) in (512 * chunk..).zip(scores.chunks_exact_mut(k)) {
                    let scores = &mut scores[..W::outputs(k)];
                    self.weights.prefetch(design, (i + 1).min(design.len() - 1), &mut buffer);
                    self.score(simd, W::row(design, i, &mut buffer), &ended, scores);
                }
            );
            run.check()?;
        }
        let mut active = vec![0.0; k / size];
        match &loss.shape {
            &Shape::Intervals { ref low, ref high, squared } => {
                // Each sum has an array of its own, so that a row's entries go through in vectors.
                let [mut losses, mut gaps, mut worst] = [(); 3].map(|()| vec![0.0; k]);
                let rows = || {
                    (0..scores.len()).step_by(k).map(|first| {
                        let (own, duals) = (first..first + W::outputs(k), &self.duals);
                        let ends = [&low[own.clone()], &high[own.clone()]];
                        (first, ends, [&loss.costs[own.clone()], &scores[own.clone()], &duals[own]])
                    })
                };
                vectorized!(|_| for (_, [low, high], [costs, scores, duals]) in rows() {
                    let k = W::outputs(k);
                    let (losses, gaps, worst) = (&mut losses[..k], &mut gaps[..k], &mut worst[..k]);
                    for e in 0..k {
                        let own = Interval { low: low[e], high: high[e], squared }
                            .measure(costs[e], scores[e], duals[e]);
                        (losses[e], gaps[e]) = (losses[e] + own.loss, gaps[e] + own.gap);
                        worst[e] = if own.violation > worst[e] { own.violation } else { worst[e] };
                    }
                });
                vectorized!(|_| for (first, [low, high], [_, scores, duals]) in rows() {
                    let (k, worst) = (W::outputs(k), &worst[..W::outputs(k)]);
                    let (shrunk, active) = (&mut self.shrunk[first..][..k], &mut active[..k]);
                    for e in 0..k {
                        // An entry is shrunk if no score within reach would move it.
                        let (interval, reach) = (
                            Interval { low: low[e], high: high[e], squared },
                            SHRINKING_MARGIN * worst[e],
                        );
                        let stays =
                            |score| interval.proximal_dual(score, duals[e], 1.0) == duals[e];
                        shrunk[e] = stays(scores[e] + reach) & stays(scores[e] - reach);
                        active[e] += f64::from(!shrunk[e]);
                    }
                });
                measures = Vec::from_iter((0..k).map(|e| Measure {
                    loss: losses[e],
                    gap: gaps[e],
                    violation: worst[e],
                }));
            }
            Shape::Simplex { labels } => {
                measures[0] = loss.measure(0, &scores, &self.duals);
                for (i, scores) in scores.chunks_exact(k).enumerate() {
                    let label = labels[i] as usize;
                    let clear = (0..k).all(|r| r == label || scores[r] + 1.1 < scores[label]);
                    let shrinks = clear && self.duals[i * k + label] == 0.0;
                    self.shrunk[i * k..][..k].fill(shrinks);
                    active[0] += f64::from(!shrinks);
                }
            }
        }
        let penalties = self.penalties();
        let gap = |(problem, (measure, active)): (usize, (Measure, f64))| {
            let outputs = problem * size..(problem + 1) * size;
            let unbalanced: f64 = outputs
                .map(|k| design.intercept_gap(self.intercept_residual(k), loss.location(k).scale))
                .sum();
            let objective = measure.loss + penalties[problem * size..][..size].iter().sum::<f64>();
            let gap = if objective == 0.0 { 0.0 } else { (measure.gap + unbalanced) / objective };
            Progress { gap, objective, active: active / design.len() as f64 }
        };
        Ok(measures.into_iter().zip(active).enumerate().map(gap).collect())
    }

    /// By output.
    fn penalties(&self) -> Vec<f64> {
        let squares = self.weights.products(&self.weights, self.loss.outputs);
        let penalty = |(square, b): (f64, &f64)| {
            0.5 * (square + (b * self.design.intercept_penalty()).powi(2))
        };
        squares.into_iter().zip(&self.intercepts).map(penalty).collect()
    }
}

/// One problem's relative gap, its objective, and the share of its rows that are not shrunk.
pub struct Progress {
    pub gap: f64,
    pub objective: f64,
    pub active: f64,
}
