//! The subsequence kernel (Lodhi and others, 2002).
//!
//! With λ the decay, let A_p(i, j) be the weight of the common subsequences of length p within the
//! first i and j symbols, their gaps counted up to those ends. A match at (i, j) completes
//! A_(p−1)(i − 1, j − 1) subsequences of length p. The factor λ^(2p) is applied last.

use oxsvm_plugin::{Kind, Param, Params, checkpoint};
use oxsvm_simd::prelude::*;
use oxsvm_simd::{Aligned, Real, Vector, lanes, load, splat, vectorized};

use crate::NORMALIZE;
use crate::alphabet::ALPHABET;
use crate::pairwise::{Pairwise, interleave};

/// Vectors side by side: enough to overlap the recurrence's latency, and still fit the L1 cache.
const VECTORS: usize = 2;

pub struct Subsequence {
    k: usize,
    min_k: usize,
    decay: f64,
}

impl Pairwise for Subsequence {
    const NAME: &str = "subsequence";
    const DOC: &str =
        "Common subsequences of length k, each weighted by decay to the power of its two spans.";
    const PARAMS: &[Param] = &[
        Param::new("k", Kind::Integer, 3.0, "The length of the subsequences."),
        Param::new("decay", Kind::Real, 0.5, "The weight of each symbol spanned, in (0, 1]."),
        Param::new(
            "min_k",
            Kind::Integer,
            f64::NAN,
            "Sum over the lengths min_k to k. None means k.",
        ),
        ALPHABET,
        NORMALIZE,
    ];

    fn new(params: &Params) -> Result<Self, String> {
        let (k, decay) = (params.count("k", (1, 64))?, params.real("decay"));
        if decay <= 0.0 || decay > 1.0 {
            return Err(format!("decay must be in (0, 1], got {decay}"));
        }
        Ok(Self { k, min_k: params.count_or("min_k", (1, k), k)?, decay })
    }

    fn compare<T: Real>(&self, rows: &[&[u32]], columns: &[&[u32]], out: &mut [f64]) {
        vectorized!(|simd| {
            let width = VECTORS * lanes::<T, _>(simd);
            for (index, strings) in columns.chunks(width).enumerate() {
                let panel = interleave(strings, width, T::of(-1.0), |symbol| T::of(symbol.into()));
                let mut levels = Aligned::zeroed(self.k * (panel.len() + width));
                for (row, out) in rows.iter().zip(out.chunks_mut(columns.len())) {
                    self.against_panel(
                        simd,
                        row,
                        &panel,
                        &mut levels,
                        &mut out[index * width..][..strings.len()],
                    );
                }
            }
        });
    }

    fn cost(&self, length: f64) -> f64 {
        0.25 * self.k as f64 * length * length
    }
}

impl Subsequence {
    /// `levels` holds A_0 to A_(k−1) for the last row symbol, each with a leading line for j = 0.
    #[inline(always)]
    fn against_panel<T: Real, S: Simd>(
        &self,
        simd: S,
        row: &[u32],
        panel: &[T],
        levels: &mut [T],
        out: &mut [f64],
    ) {
        let (n, size) = (lanes::<T, S>(simd), levels.len() / self.k);
        levels[..size].fill(T::of(1.0));
        levels[size..].fill(T::default());
        let mut totals = vec![[splat(simd, T::default()); VECTORS]; self.k];
        for (i, &symbol) in row.iter().enumerate() {
            if i % 64 == 63 {
                checkpoint();
            }
            let symbol = splat(simd, T::of(symbol.into()));
            for length in (1..=self.k).rev() {
                let (shorter, longer) = levels[(length - 1) * size..].split_at_mut(size);
                let found = match length == self.k {
                    true => self.extend::<T, S, false>(simd, symbol, panel, shorter, longer),
                    false => self.extend::<T, S, true>(
                        simd,
                        symbol,
                        panel,
                        shorter,
                        &mut longer[VECTORS * n..],
                    ),
                };
                for v in 0..VECTORS {
                    totals[length - 1][v] += found[v];
                }
            }
        }
        for length in self.min_k..=self.k {
            let weight = self.decay.powi(2 * length as i32);
            for (lane, out) in out.iter_mut().enumerate() {
                *out += weight * totals[length - 1][lane / n][lane % n].wide();
            }
        }
    }

    /// The weight of the subsequences that `symbol` completes. If `KEEP`, also updates `longer`.
    #[inline(always)]
    fn extend<T: Real, S: Simd, const KEEP: bool>(
        &self,
        simd: S,
        symbol: Vector<T, S>,
        panel: &[T],
        shorter: &[T],
        longer: &mut [T],
    ) -> [Vector<T, S>; VECTORS] {
        let (n, decay) = (lanes::<T, S>(simd), splat(simd, T::of(self.decay)));
        // In single precision a floor keeps decayed weights from turning subnormal, which is slow.
        let nothing = splat(simd, T::of(if T::SINGLE { 1e-30 } else { 0.0 }));
        let (mut found, mut running) = ([splat(simd, T::default()); VECTORS], [nothing; VECTORS]);
        let mut longer = longer.chunks_exact_mut(VECTORS * n);
        for (symbols, shorter) in
            panel.chunks_exact(VECTORS * n).zip(shorter.chunks_exact(VECTORS * n))
        {
            let mut line = if KEEP { longer.next() } else { None };
            for v in 0..VECTORS {
                let completed = load(simd, &symbols[v * n..])
                    .simd_eq(symbol)
                    .select(load(simd, &shorter[v * n..]), nothing);
                found[v] += completed;
                if let Some(line) = &mut line {
                    running[v] = running[v].mul_add(decay, completed);
                    load(simd, &line[v * n..])
                        .mul_add(decay, running[v])
                        .store_slice(&mut line[v * n..][..n]);
                }
            }
        }
        found
    }
}
