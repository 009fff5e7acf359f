//! The losses, in the one form that every solver uses.
//!
//! A row with cost c has a dual variable cα for each output, and the weights at the optimum are
//! Σ cα x. [`Loss::proximal_duals`] is the proximal step on α: the one that best answers some scores,
//! less `smoothing` / 2 times its squared distance from a multiplier. With smoothing c|x|² that is a
//! step of dual coordinate descent. With a common smoothing it is the negative gradient of the
//! loss's Moreau envelope, on which Newton's method works.

use std::ops::Range;

use oxsvm_simd::{prefetch, vectorized};

use super::Task;

/// Every array here has an entry for each row and, within that, each output.
#[derive(Clone)]
pub struct Loss {
    pub outputs: usize,
    pub costs: Vec<f64>,
    pub shape: Shape,
}

#[derive(Clone)]
pub enum Shape {
    /// The distance from the score to an interval, or its square. Outputs are independent.
    Intervals { low: Vec<f64>, high: Vec<f64>, squared: bool },
    /// Crammer and Singer's (2001): the largest score, with 1 added for wrong classes, less the true
    /// one's. α is the label's indicator less a point of the simplex.
    Simplex { labels: Vec<u32> },
}

/// A term of the generalised Hessian: an entry on the curved part of the smoothed loss, whose second
/// derivative is `value` over [`Loss::inverse_curvature`]. In Crammer and Singer's loss, that acts on
/// a row's scores that have terms, less their mean.
#[derive(Clone, Copy, PartialEq)]
pub struct HessianTerm {
    pub row: u32,
    pub output: u32,
    pub value: f64,
}

/// The loss, the share of the duality gap, and the largest distance from a score to where its α
/// says it should be.
#[derive(Clone, Copy, Default)]
pub struct Measure {
    pub loss: f64,
    pub gap: f64,
    pub violation: f64,
}

/// A score to start from, how far the targets lie from it, and their size.
#[derive(Clone, Copy)]
pub struct Location {
    pub centre: f64,
    pub scale: f64,
    pub size: f64,
}

impl Measure {
    #[inline(always)]
    pub fn add(&mut self, other: Self) {
        self.loss += other.loss;
        self.gap += other.gap;
        self.violation =
            if other.violation > self.violation { other.violation } else { self.violation };
    }
}

#[inline(always)]
fn positive(x: f64) -> f64 {
    if x > 0.0 { x } else { 0.0 }
}

/// One entry of [`Shape::Intervals`].
#[derive(Clone, Copy)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
    pub squared: bool,
}

impl Interval {
    /// [`Loss::proximal_duals`] for one interval.
    #[inline(always)]
    pub fn proximal_dual(self, score: f64, multiplier: f64, smoothing: f64) -> f64 {
        let Self { low, high, squared } = self;
        let (start, cap) =
            (smoothing * multiplier - score, if squared { f64::INFINITY } else { 1.0 });
        let free = (positive(start + low) - positive(-start - high))
            * (1.0 / (smoothing + 0.5 * f64::from(squared)));
        if free > cap {
            cap
        } else if free < -cap {
            -cap
        } else {
            free
        }
    }

    /// [`Loss::measure`] for one interval.
    #[inline(always)]
    pub fn measure(self, cost: f64, score: f64, dual: f64) -> Measure {
        let Self { low, high, squared } = self;
        let outside = positive(low - score) - positive(score - high);
        let short = if dual > 0.0 {
            low - score
        } else if dual < 0.0 {
            high - score
        } else {
            outside
        };
        let (loss, ridge) =
            if squared { (outside * outside, 0.5 * dual) } else { (outside.abs(), 0.0) };
        let capped = !squared & (dual.abs() == 1.0) & (dual * short > 0.0);
        let violation = if capped | (cost == 0.0) { 0.0 } else { (short - ridge).abs() };
        Measure { loss: cost * loss, gap: cost * (loss - dual * (short - 0.5 * ridge)), violation }
    }
}

impl Loss {
    /// Some `outputs` of a task. Its arrays and `costs` are indexed by `rows`.
    pub fn new(task: Task, rows: &[u32], costs: &[f64], outputs: Range<usize>) -> Self {
        let (count, each) = (outputs.len(), || rows.iter().map(|&row| row as usize));
        let (all_rows, mut costs) = (
            costs.len(),
            Vec::from_iter(each().flat_map(|row| std::iter::repeat_n(costs[row], count))),
        );
        let margin =
            |positive| if positive { (1.0, f64::INFINITY) } else { (f64::NEG_INFINITY, -1.0) };
        let (low, high) = match task {
            Task::Labels { labels, .. } => {
                let (mut low, mut high) = (vec![0.0; costs.len()], vec![0.0; costs.len()]);
                for (k, output) in outputs.enumerate() {
                    for (e, is_set) in (k..).step_by(count).zip(labels.column(output, rows)) {
                        (low[e], high[e]) = margin(is_set);
                        costs[e] *= labels.factor(output, is_set);
                    }
                }
                (low, high)
            }
            Task::Signs { signs, .. } => each().map(|row| margin(signs[row] > 0.0)).unzip(),
            Task::Regression { targets, epsilon, .. } => {
                let own = |row| outputs.clone().map(move |output| targets[output * all_rows + row]);
                each().flat_map(own).map(|target| (target - epsilon, target + epsilon)).unzip()
            }
            Task::CrammerSinger { labels } => {
                let shape = Shape::Simplex { labels: each().map(|row| labels[row]).collect() };
                return Self { outputs: count, costs, shape };
            }
        };
        Self {
            outputs: count,
            costs,
            shape: Shape::Intervals { low, high, squared: task.is_squared() },
        }
    }

    /// Starts fetching what a step on these entries will read.
    #[inline(always)]
    pub fn prefetch(&self, entries: Range<usize>) {
        prefetch(&self.costs[entries.clone()]);
        if let Shape::Intervals { low, high, .. } = &self.shape {
            prefetch(&low[entries.clone()]);
            prefetch(&high[entries]);
        }
    }

    /// Whether it is smooth without a width.
    pub fn is_squared(&self) -> bool {
        matches!(self.shape, Shape::Intervals { squared: true, .. })
    }

    /// A squared loss, smoothed around `multipliers` until it has this `share` of its curvature. That
    /// is a squared loss too, whose dual variables are this one's over the share.
    pub fn smoothed(&self, share: f64, multipliers: &[f64]) -> Self {
        let (mut smoothed, smoothing) = (self.clone(), 0.5 / share - 0.5);
        smoothed.costs.iter_mut().for_each(|cost| *cost *= share);
        if let Shape::Intervals { low, high, .. } = &mut smoothed.shape {
            for edges in [low, high] {
                edges.iter_mut().zip(multipliers).for_each(|(edge, m)| *edge += smoothing * m);
            }
        }
        smoothed
    }

    /// Whether it is that of least squares, which one Newton step solves.
    pub fn is_quadratic(&self) -> bool {
        matches!(&self.shape, Shape::Intervals { low, high, squared: true } if low == high)
    }

    /// What [`HessianTerm::value`] must be divided by.
    pub fn inverse_curvature(&self, smoothing: f64) -> f64 {
        smoothing + 0.5 * f64::from(self.is_squared())
    }

    pub fn location(&self, output: usize) -> Location {
        match &self.shape {
            Shape::Intervals { low, high, .. } if (low[0] + high[0]).is_finite() => {
                let entries = || (output..low.len()).step_by(self.outputs);
                let total: f64 = entries().map(|i| self.costs[i]).sum();
                let mean = |of: &dyn Fn(f64) -> f64| {
                    entries()
                        .map(|i| self.costs[i] / total * of(0.5 * (low[i] + high[i])))
                        .sum::<f64>()
                };
                let centre = mean(&|target| target);
                let deviation = mean(&|target| (target - centre).abs());
                let scale = if deviation > 1e-12 * centre.abs() {
                    deviation
                } else {
                    centre.abs().max(1.0)
                };
                Location { centre, scale, size: centre.abs() + deviation }
            }
            _ => Location { centre: 0.0, scale: 1.0, size: 1.0 },
        }
    }

    /// Writes α for the entries from `first` on.
    pub fn proximal_duals(
        &self,
        first: usize,
        scores: &[f64],
        multipliers: &[f64],
        smoothing: f64,
        out: &mut [f64],
    ) {
        let (len, k) = (out.len(), self.outputs);
        let (scores, multipliers) = (&scores[..len], &multipliers[..len]);
        match &self.shape {
            Shape::Intervals { low, high, squared } => {
                let (low, high, squared) = (&low[first..][..len], &high[first..][..len], *squared);
                vectorized!(|_| for i in 0..len {
                    out[i] = Interval { low: low[i], high: high[i], squared }.proximal_dual(
                        scores[i],
                        multipliers[i],
                        smoothing,
                    );
                });
            }
            Shape::Simplex { labels } => {
                vectorized!(|_| for (i, out) in out.chunks_exact_mut(k).enumerate() {
                    project(
                        labels[first / k + i] as usize,
                        &scores[i * k..][..k],
                        &multipliers[i * k..][..k],
                        smoothing,
                        out,
                    );
                })
            }
        }
    }

    /// Sums over the entries from `first` on.
    pub fn measure(&self, first: usize, scores: &[f64], duals: &[f64]) -> Measure {
        let (len, k, mut totals) = (scores.len(), self.outputs, [Measure::default(); 4]);
        let (costs, duals) = (&self.costs[first..][..len], &duals[..len]);
        match &self.shape {
            Shape::Intervals { low, high, squared } => {
                let (low, high, squared) = (&low[first..][..len], &high[first..][..len], *squared);
                let mut parts = [[0.0; 256]; 3];
                for start in (0..len).step_by(256) {
                    vectorized!(|_| for i in start..len.min(start + 256) {
                        let part = Interval { low: low[i], high: high[i], squared }
                            .measure(costs[i], scores[i], duals[i]);
                        (parts[0][i - start], parts[1][i - start], parts[2][i - start]) =
                            (part.loss, part.gap, part.violation);
                    });
                    for i in 0..(len - start).min(256) {
                        totals[i % 4].add(Measure {
                            loss: parts[0][i],
                            gap: parts[1][i],
                            violation: parts[2][i],
                        });
                    }
                }
            }
            Shape::Simplex { labels } => {
                for (i, (scores, duals)) in
                    scores.chunks_exact(k).zip(duals.chunks_exact(k)).enumerate()
                {
                    let label = labels[first / k + i] as usize;
                    let (mut loss, mut credit) = (0.0, 0.0);
                    for (r, (score, dual)) in scores.iter().zip(duals).enumerate() {
                        let excess = if r == label { 0.0 } else { score + 1.0 - scores[label] };
                        (loss, credit) =
                            (if excess > loss { excess } else { loss }, credit - dual * excess);
                    }
                    totals[0].add(Measure {
                        loss: costs[i * k] * loss,
                        gap: costs[i * k] * (loss - credit),
                        violation: 0.0,
                    });
                }
            }
        }
        let [mut total, rest @ ..] = totals;
        rest.into_iter().for_each(|part| total.add(part));
        total
    }

    /// The Hessian terms of the entries from `first` on, by row and then by output.
    pub fn terms(&self, first: usize, duals: &[f64]) -> Vec<HessianTerm> {
        let (k, mut terms) = (self.outputs, Vec::new());
        let Shape::Simplex { labels } = &self.shape else {
            let cap = if self.is_squared() { f64::INFINITY } else { 1.0 };
            let (mut rows, mut count) = (vec![0; duals.len() + 1], 0);
            for (row, dual) in (first as u32..).zip(duals) {
                rows[count] = row;
                count += usize::from((*dual != 0.0) & (dual.abs() < cap));
            }
            return rows[..count]
                .iter()
                .map(|&row| HessianTerm { row, output: 0, value: self.costs[row as usize] })
                .collect();
        };
        for (row, duals) in (first / k..).zip(duals.chunks_exact(k)) {
            // A row with no loss has all its weight on its label, and is flat.
            if duals[labels[row] as usize] != 0.0 {
                let (start, value) = (terms.len(), self.costs[row * k]);
                let support =
                    (0..k as u32).filter(|&r| duals[r as usize] < f64::from(r == labels[row]));
                terms.extend(support.map(|output| HessianTerm { row: row as u32, output, value }));
                terms.truncate(if terms.len() == start + 1 { start } else { terms.len() });
            }
        }
        terms
    }
}

/// [`Loss::proximal_duals`] for one row of Crammer and Singer's loss: a projection onto the simplex, by
/// Michelot's method.
#[inline(always)]
fn project(label: usize, scores: &[f64], multipliers: &[f64], smoothing: f64, out: &mut [f64]) {
    let (inverse, own) = (1.0 / smoothing, scores[label] - 1.0);
    for r in 0..out.len() {
        out[r] = (scores[r] - own) * inverse - multipliers[r];
    }
    out[label] = 1.0 - multipliers[label];
    // Measured from the top, the few values that matter keep all their digits.
    let top = out.iter().fold(f64::NEG_INFINITY, |top, &x| if x > top { x } else { top });
    let (mut level, mut count) = (-1.0, out.iter().filter(|&&x| x - top > -1.0).count());
    while count > 1 {
        level = (out.iter().map(|&x| if x - top > level { x - top } else { 0.0 }).sum::<f64>()
            - 1.0)
            / count as f64;
        let above = out.iter().filter(|&&x| x - top > level).count();
        count = if above < count { above } else { 0 };
    }
    out.iter_mut().for_each(|x| *x = -positive(*x - top - level));
    out[label] += 1.0;
}
