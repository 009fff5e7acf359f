//! Platt scaling and pairwise coupling.

use crate::linalg::Cholesky;

/// A pair's probability is kept this far from 0 and 1, as in LIBSVM.
const LEAST: f64 = 1e-7;

/// P(positive | score) = 1 / (1 + exp(a * score + b)).
#[derive(Clone, Copy, Debug, Default)]
pub struct Sigmoid {
    pub a: f64,
    pub b: f64,
}

impl Sigmoid {
    pub fn at(self, score: f64) -> f64 {
        (1.0 / (1.0 + (self.a * score + self.b).exp())).clamp(LEAST, 1.0 - LEAST)
    }

    /// One that is as sure as any, whatever the score.
    pub fn certain(positive: bool) -> Self {
        Self { a: 0.0, b: LEAST.ln() * if positive { 1.0 } else { -1.0 } }
    }

    /// Maximum likelihood with Platt's softened labels, by Newton's method with backtracking (Lin,
    /// Lin and Weng, 2007). `a` is never positive: a higher score never lowers the probability.
    pub fn fit(scores: &[f64], signs: &[f64], weights: &[f64]) -> Self {
        let total = |sign: f64| {
            (0..scores.len()).filter(|&i| signs[i] == sign).map(|i| weights[i]).sum::<f64>()
        };
        let (positive, negative) = (total(1.0), total(-1.0));
        let softened = |i: usize| {
            if signs[i] > 0.0 {
                (positive + 1.0) / (positive + 2.0)
            } else {
                1.0 / (negative + 2.0)
            }
        };
        // The loss, its gradient, and the three entries of its Hessian.
        let evaluate = |sigmoid: Self| {
            let mut sums = [0.0; 6];
            for (i, &score) in scores.iter().enumerate() {
                let z = sigmoid.a * score + sigmoid.b;
                let small = (-z.abs()).exp();
                let p = if z > 0.0 { small } else { 1.0 } / (1.0 + small);
                let (loss, error, curve) =
                    (softened(i) * z - z.min(0.0) + small.ln_1p(), softened(i) - p, p * (1.0 - p));
                let terms =
                    [loss, error * score, error, curve * score * score, curve * score, curve];
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += weights[i] * term);
            }
            sums
        };
        let mean = (0..scores.len()).map(|i| weights[i] * softened(i)).sum::<f64>()
            / (positive + negative);
        let flat = Self { a: 0.0, b: (1.0 / mean - 1.0).ln() };
        let (mut best, mut sums) = (flat, evaluate(flat));
        for _ in 0..100 {
            let [loss, ga, gb, aa, ab, bb] = sums;
            let (aa, bb) = (aa * (1.0 + 1e-10) + 1e-300, bb * (1.0 + 1e-10));
            let (da, db) = (
                (ab * gb - bb * ga) / (aa * bb - ab * ab),
                (ab * ga - aa * gb) / (aa * bb - ab * ab),
            );
            let descent = ga * da + gb * db;
            let trials = (0..30).take_while(|_| descent < -1e-10 * loss).map(|halvings| {
                let length = 0.5f64.powi(halvings);
                let trial = Self { a: best.a + length * da, b: best.b + length * db };
                (length, trial, evaluate(trial))
            });
            match { trials }.find(|(length, _, sums)| sums[0] < loss + 1e-4 * length * descent) {
                Some(found) => (_, best, sums) = found,
                None => break,
            }
        }
        if best.a < 0.0 { best } else { flat }
    }
}

/// Class probabilities from those of the pairs (0, 1), (0, 2), ..., (1, 2), ...
///
/// This is the second method of Wu, Lin and Weng (2004): minimise pᵀQp with Σp = 1. Adding 11ᵀ to Q
/// changes nothing on that plane, and makes it positive definite.
pub fn couple(pairs: &[f64], out: &mut [f64]) {
    let k = out.len();
    if k == 2 {
        return out.copy_from_slice(&[pairs[0], 1.0 - pairs[0]]);
    }
    let mut q = oxsvm_simd::headroom::zeros(k * k);
    q.fill(1.0);
    for ((i, j), &r) in crate::model::class_pairs(k).zip(pairs) {
        q[i * k + i] += (1.0 - r) * (1.0 - r);
        q[j * k + j] += r * r;
        q[i * k + j] -= r * (1.0 - r);
    }
    out.fill(1.0);
    match Cholesky::new(k, |i, j| q[i * k + j], 0.0, 1) {
        Some(factor) => factor.solve(out),
        None => out.fill(f64::NAN),
    }
    out.iter_mut().for_each(|p| *p = if *p < f64::EPSILON { f64::EPSILON } else { *p });
    let total: f64 = out.iter().sum();
    out.iter_mut().for_each(|p| *p /= total);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coupling_recovers_consistent_probabilities() {
        let truth = [0.5, 0.3, 0.15, 0.05];
        let pairs: Vec<f64> =
            crate::model::class_pairs(4).map(|(i, j)| truth[i] / (truth[i] + truth[j])).collect();
        let mut found = [0.0; 4];
        couple(&pairs, &mut found);
        assert!(found.iter().zip(truth).all(|(a, b)| (a - b).abs() < 1e-12), "{found:?}");
    }

    #[test]
    fn a_sigmoid_matches_the_odds_and_never_falls() {
        let (scores, weights) = ([1.0, 1.0, -1.0, -1.0], [9e6, 1e6, 1e6, 9e6]);
        let rising = Sigmoid::fit(&scores, &[1.0, -1.0, 1.0, -1.0], &weights);
        assert!((rising.at(1.0) - 0.9).abs() < 1e-5 && (rising.at(-1.0) - 0.1).abs() < 1e-5);
        assert_eq!(Sigmoid::fit(&scores, &[-1.0, 1.0, -1.0, 1.0], &weights).a, 0.0);
    }
}
