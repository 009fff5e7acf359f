//! The weighted degree kernel (Rätsch and Sonnenburg, 2004).
//!
//! A substring of length d ≤ D that is the same at the same place in both strings weighs
//! 2 (D − d + 1) / (D (D + 1)). So a position that ends a run of r matches adds D + (D − 1) + ...
//! over min(r, D) terms, before that common factor.

use oxsvm_plugin::{Kind, Param, Params};
use oxsvm_simd::prelude::*;
use oxsvm_simd::{Real, lanes, load, splat, vectorized};

use crate::NORMALIZE;
use crate::alphabet::ALPHABET;
use crate::pairwise::{Pairwise, interleave};

/// Vectors side by side, to overlap the recurrence's latency.
const VECTORS: usize = 3;

pub struct WeightedDegree {
    degree: f64,
}

impl Pairwise for WeightedDegree {
    const NAME: &str = "weighted_degree";
    const DOC: &str =
        "Substrings up to length degree that match at the same position, from the left.";
    const PARAMS: &[Param] =
        &[Param::new("degree", Kind::Integer, 3.0, "The longest substring."), ALPHABET, NORMALIZE];

    fn new(params: &Params) -> Result<Self, String> {
        Ok(Self { degree: params.count("degree", (1, 10_000))? as f64 })
    }

    fn compare<T: Real>(&self, rows: &[&[u32]], columns: &[&[u32]], out: &mut [f64]) {
        let factor = 2.0 / (self.degree * (self.degree + 1.0));
        vectorized!(|simd| {
            let n = lanes::<T, _>(simd);
            let (zero, degree) = (splat(simd, T::default()), splat(simd, T::of(self.degree)));
            for (index, strings) in columns.chunks(VECTORS * n).enumerate() {
                let panel =
                    interleave(strings, VECTORS * n, T::of(-1.0), |symbol| T::of(symbol.into()));
                for (row, out) in rows.iter().zip(out.chunks_mut(columns.len())) {
                    let (mut total, mut run, mut next_term) =
                        ([zero; VECTORS], [zero; VECTORS], [degree; VECTORS]);
                    for (&symbol, line) in row.iter().zip(panel.chunks_exact(VECTORS * n)) {
                        for v in 0..VECTORS {
                            let same = load(simd, &line[v * n..])
                                .simd_eq(splat(simd, T::of(symbol.into())));
                            run[v] = same.select(run[v] + next_term[v].max(zero), zero);
                            next_term[v] = same.select(next_term[v] - T::of(1.0), degree);
                            total[v] += run[v];
                        }
                    }
                    for (lane, out) in
                        out[index * VECTORS * n..][..strings.len()].iter_mut().enumerate()
                    {
                        *out = factor * total[lane / n][lane % n].wide();
                    }
                }
            }
        });
    }

    fn cost(&self, length: f64) -> f64 {
        0.3 * length
    }
}
