//! The problem that every formulation is reduced to.
//!
//! Minimise ½ βᵀ(K + R)β − tᵀβ + ε Σ|β| subject to bounds and to one or two fixed sums, where R is
//! diagonal. In code t is `target`, R is `ridge`, ε is `epsilon`, and t − (K + R)β is `neg_gradient`.
//!
//! A sample's β is one variable, or the sum of two: a positive part (side 0) and a negative part
//! (side 1). The parts share their kernel row and their gradient, so two sides cost no more kernel
//! values than one.

use crate::linalg::active_set::{SNAP, snap};

/// What a gap is measured against.
#[derive(Clone, Copy)]
pub enum Unit {
    /// The targets' own scale.
    Absolute,
    /// Half the distance between the two sides' biases, if that is below 1.
    Margin,
    /// The bias, if that is below 1.
    Bias,
}

pub struct Dual {
    pub target: Vec<f64>,
    /// Empty, or one entry a sample.
    pub ridge: Vec<f64>,
    pub epsilon: f64,
    /// By variable: side 0 of every sample, then side 1 if there is one.
    pub low: Vec<f64>,
    pub high: Vec<f64>,
    /// The sum of all variables, or of each side.
    pub sums: Vec<f64>,
    pub unit: Unit,
}

impl Dual {
    pub fn samples(&self) -> usize {
        self.target.len()
    }

    pub fn sides(&self) -> usize {
        self.low.len() / self.samples()
    }

    /// Which of `sums` a side counts towards.
    pub fn group(&self, side: usize) -> usize {
        side.min(self.sums.len() - 1)
    }

    /// What epsilon adds to a side's gradient.
    pub fn offset(&self, side: usize) -> f64 {
        if side == 0 { -self.epsilon } else { self.epsilon }
    }

    pub fn ridge(&self, member: usize) -> f64 {
        self.ridge.get(member).copied().unwrap_or(0.0)
    }

    /// Each sample's β.
    pub fn join(&self, parts: &[f64]) -> Vec<f64> {
        let (first, second) = parts.split_at(self.samples());
        let mut beta = first.to_vec();
        beta.iter_mut().zip(second).for_each(|(beta, part)| *beta += part);
        beta
    }

    /// The variables for each sample's β.
    pub fn split(&self, beta: &[f64]) -> Vec<f64> {
        match self.sides() {
            1 => beta.to_vec(),
            _ => beta.iter().map(|b| b.max(0.0)).chain(beta.iter().map(|b| b.min(0.0))).collect(),
        }
    }

    /// The same problem on one random member of each `run` of neighbours, which takes the weight of
    /// them all. Also gives those members' `samples`.
    pub fn thinned(&self, run: usize, samples: &[u32]) -> (Self, Vec<u32>) {
        let mut random = fastrand::Rng::with_seed(0);
        let members: Vec<usize> =
            (0..self.samples() / run).map(|index| index * run + random.usize(..run)).collect();
        let select = |values: &[f64], factor: f64| {
            let sides = values.chunks(self.samples());
            sides.flat_map(|side| members.iter().map(move |&i| factor * side[i])).collect()
        };
        let thinned = Self {
            target: select(&self.target, 1.0),
            ridge: select(&self.ridge, 1.0 / run as f64),
            low: select(&self.low, run as f64),
            high: select(&self.high, run as f64),
            sums: self.sums.clone(),
            ..*self
        };
        (thinned, members.iter().map(|&member| samples[member]).collect())
    }

    /// The factor that best fits another problem's solution to this one, given its Kβ.
    pub fn best_scale(&self, parts: &[f64], product: &[f64]) -> f64 {
        let open =
            |&variable: &usize| parts[variable] != 0.0 && self.low[variable] < self.high[variable];
        let reach = |v: usize| (if parts[v] > 0.0 { self.high[v] } else { self.low[v] }) / parts[v];
        let widest = (0..parts.len()).filter(open).map(reach).fold(f64::INFINITY, f64::min);
        if !widest.is_normal() || (widest - 1.0).abs() < 1e-12 {
            return 1.0;
        }
        let (mut linear, mut quadratic) = (0.0, 0.0);
        for (i, beta) in self.join(parts).into_iter().enumerate() {
            linear += self.target[i] * beta - self.epsilon * beta.abs();
            quadratic += beta * (product[i] + self.ridge(i) * beta);
        }
        // Scaling keeps bounded variables at their bounds, but harms a fit that has few of them.
        let gains = linear > 0.5 * (widest + 1.0) * quadratic;
        if widest < 1.0 || gains || self.sums[0] != 0.0 { widest } else { 1.0 }
    }

    /// Moves `parts` into the bounds and onto the sums, using first the variables that `neg_gradient`
    /// favours, and among equals the earliest.
    pub fn make_feasible(&self, parts: &mut [f64], neg_gradient: impl Fn(usize) -> f64) {
        for (variable, value) in parts.iter_mut().enumerate() {
            *value = snap(*value, self.low[variable], self.high[variable], value.abs());
        }
        let (n, span) = (self.samples(), parts.len() / self.sums.len());
        for (group, sum) in self.sums.iter().enumerate() {
            let variables = group * span..(group + 1) * span;
            let mut shortfall = sum - parts[variables.clone()].iter().sum::<f64>();
            let size = parts[variables.clone()]
                .iter()
                .map(|value| value.abs())
                .sum::<f64>()
                .max(sum.abs());
            if shortfall.abs() <= SNAP * size {
                continue;
            }
            let mut order: Vec<(f64, usize)> = variables
                .map(|v| (-shortfall.signum() * (neg_gradient(v % n) + self.offset(v / n)), v))
                .collect();
            order.sort_by(|a, b| a.0.total_cmp(&b.0));
            for (_, variable) in order {
                let value = snap(
                    parts[variable] + shortfall,
                    self.low[variable],
                    self.high[variable],
                    size,
                );
                shortfall -= value - std::mem::replace(&mut parts[variable], value);
                if shortfall.abs() <= SNAP * size {
                    break;
                }
            }
        }
    }
}
