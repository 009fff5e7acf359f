//! The maximal violating pair of each sum (Keerthi and others, 2001), which gives the gap and the bias.

use oxsvm_simd::vectorized;

use super::problem::Dual;
use super::shrinking::{Active, Variable};
use crate::linalg::active_set::snap;

/// For each sum, the highest negative gradient in I_up and the lowest in I_low.
#[derive(Clone, Copy)]
pub struct ViolatingPairs {
    up: [f64; 2],
    low: [f64; 2],
}

impl ViolatingPairs {
    pub fn of(active: &Active) -> Self {
        let mut pairs = Self { up: [f64::NEG_INFINITY; 2], low: [f64::INFINITY; 2] };
        for side in 0..active.sides() {
            let (group, offsets) = (active.dual.group(side), &active.i_up[side]);
            let offsets = offsets.iter().zip(&active.i_low[side]);
            for (value, (up, low)) in active.neg_gradient[..active.len].iter().zip(offsets) {
                pairs.up[group] = pairs.up[group].max(value + up);
                pairs.low[group] = pairs.low[group].min(value + low);
            }
        }
        pairs
    }

    /// The same in vectors. Also finds the worst variable in each direction from each of so many
    /// `buckets`, and lists the worst `count` of those in `worst`. Few buckets give a more varied
    /// list than the worst overall, which tend to be near-duplicates.
    pub fn scan(active: &Active, buckets: usize, count: usize, worst: &mut Vec<Variable>) -> Self {
        let mut pairs = Self { up: [f64::NEG_INFINITY; 2], low: [f64::INFINITY; 2] };
        let buckets = buckets.min(active.len).max(1);
        let (mut best, mut start) = (vec![0.0; buckets], vec![0; buckets]);
        worst.clear();
        worst.reserve(2 * active.sides() * buckets);
        for side in 0..active.sides() {
            let group = active.dual.group(side);
            for (sign, offsets) in [(1.0, &active.i_up[side]), (-1.0, &active.i_low[side])] {
                best.fill(f64::NEG_INFINITY);
                let chunks =
                    active.neg_gradient[..active.len].chunks(buckets).zip(offsets.chunks(buckets));
                vectorized!(|_| for (index, (values, offsets)) in chunks.enumerate() {
                    for ((best, start), (value, offset)) in
                        best.iter_mut().zip(&mut start).zip(values.iter().zip(offsets))
                    {
                        let value = sign * (value + offset);
                        let better = usize::from(value > *best).wrapping_neg();
                        *start = (*start & !better) | ((index * buckets) & better);
                        *best = if value > *best { value } else { *best };
                    }
                });
                let winners = (0..buckets).filter(|&bucket| best[bucket] > f64::NEG_INFINITY);
                let mut winners = Vec::from_iter(winners);
                if winners.len() > count {
                    winners.select_nth_unstable_by(count, |&a, &b| best[b].total_cmp(&best[a]));
                    winners.truncate(count);
                }
                worst.extend(
                    winners
                        .iter()
                        .map(|&bucket| Variable { side, position: start[bucket] + bucket }),
                );
                let best = best.iter().copied().fold(f64::NEG_INFINITY, f64::max);
                match sign > 0.0 {
                    true => pairs.up[group] = pairs.up[group].max(best),
                    false => pairs.low[group] = pairs.low[group].min(-best),
                }
            }
        }
        pairs
    }

    pub fn gap(&self) -> f64 {
        (self.up[0] - self.low[0]).max(self.up[1] - self.low[1]).max(0.0)
    }

    /// The `guess` at each bias if it lies between the pair, else their middle or the one that exists.
    pub fn biases(&self, guess: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|group| match (self.up[group], self.low[group]) {
            (up, low) if low < guess[group] && guess[group] < up => guess[group],
            (f64::NEG_INFINITY, f64::INFINITY) => 0.0,
            (f64::NEG_INFINITY, only) | (only, f64::INFINITY) => only,
            (up, low) => 0.5 * (up + low),
        })
    }
}

/// Each sum's mean negative gradient over its free variables; if it has none, the middle of what is
/// allowed. Also the first sum's highest in I_up. `product` is Kβ.
pub fn biases(dual: &Dual, samples: &[u32], parts: &[f64], product: &[f64]) -> ([f64; 2], f64) {
    // The sums' rounding error may leave one variable a hair off its bound, where it is not free.
    let size = 100.0 * parts.iter().map(|value| value.abs()).sum::<f64>();
    let settle = |(v, &value): (usize, &f64)| {
        snap(value, dual.low[v], dual.high[v], size.min(1e6 * (dual.high[v] - dual.low[v])))
    };
    let active =
        &Active::new(dual, samples, parts.iter().enumerate().map(settle).collect(), product);
    let (mut sums, mut counts) = ([0.0; 2], [0.0; 2]);
    for Variable { side, position } in active.variables().filter(|&at| active.is_free(at)) {
        sums[dual.group(side)] += active.neg_gradient[position] + dual.offset(side);
        counts[dual.group(side)] += 1.0;
    }
    let pairs = ViolatingPairs::of(active);
    let middles = pairs.biases([f64::NAN; 2]);
    ([0, 1].map(|g| if counts[g] > 0.0 { sums[g] / counts[g] } else { middles[g] }), pairs.up[0])
}
