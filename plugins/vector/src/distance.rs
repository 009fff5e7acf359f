//! Kernels that fall with the L1 or the Euclidean distance, less smoothly than the RBF kernel.
//!
//! Dense rows are subtracted. Sparse ones give the distance as their sizes less their overlap, and
//! are subtracted only where that has cancelled.

use std::f64::consts::LOG2_E;

use oxsvm_plugin::{Kernel, Kind, Param, Params};
use oxsvm_simd::prelude::*;
use oxsvm_simd::{Multiply, Real, Step, exp2, exp2_in_place, map_in_place, splat, vectorized};

use crate::on_rows;
use crate::rows::{Block, Form, Rows};

/// A distance below this share of the sizes has lost that many digits.
const CANCELLED: f64 = 1e-2;

struct Absolute;
struct Square;
/// The smaller size, where the signs agree.
struct Overlap;

impl Step for Absolute {
    #[inline(always)]
    fn step<S: Simd, V: SimdFloat<S>>(total: V, a: V, b: V) -> V {
        total + (a - b).abs()
    }
}

impl Step for Square {
    #[inline(always)]
    fn step<S: Simd, V: SimdFloat<S>>(total: V, a: V, b: V) -> V {
        (a - b).mul_add(a - b, total)
    }
}

impl Step for Overlap {
    #[inline(always)]
    fn step<S: Simd, V: SimdFloat<S>>(total: V, a: V, b: V) -> V {
        let zero = V::splat(total.token(), Default::default());
        total + a.min(b).max(zero) - a.max(b).min(zero)
    }
}

/// Writes Σ |x − y|^`POWER`.
fn distances<T: Real, Dense: Step, Shared: Step, const POWER: i32>(block: Block, out: &mut [T]) {
    if block.b.is_dense() {
        return block.fold::<T, Dense>(out);
    }
    let size: fn(&Rows) -> &[f64] = |rows| if POWER == 1 { &rows.masses } else { &rows.squares };
    block.fold::<T, Shared>(out);
    block.finish(size, out, |shared, total| {
        let distance = total - 2.0 * shared;
        if distance >= CANCELLED * total { distance } else { -1.0 }
    });
    for (line, &row) in out.chunks_mut(block.columns.len().max(1)).zip(block.rows) {
        if line.iter().fold(false, |any, value| any | (value.wide() < 0.0)) {
            for (value, &column) in
                line.iter_mut().zip(block.columns).filter(|pair| pair.0.wide() < 0.0)
            {
                let (own, other) =
                    (block.a.sparse.get(row as usize), block.b.sparse.get(column as usize));
                // What the row has in columns that the reference set lacks.
                let unseen = size(block.a)[row as usize]
                    - own.1.iter().map(|x| x.abs().powi(POWER)).sum::<f64>();
                *value = T::of(
                    unseen
                        + oxsvm_simd::differences(own, other)
                            .map(|x| x.abs().powi(POWER))
                            .sum::<f64>(),
                );
            }
        }
    }
}

pub struct Laplacian {
    gamma: f64,
}

impl Laplacian {
    fn block<T: Real>(&self, block: Block, out: &mut [T]) {
        distances::<T, Absolute, Overlap, 1>(block, out);
        exp2_in_place(out, -self.gamma * LOG2_E);
    }
}

impl Kernel for Laplacian {
    const NAME: &str = "laplacian";
    const DOC: &str = "exp(-gamma * sum(|x - y|)).";
    const PARAMS: &[Param] =
        &[Param::new("gamma", Kind::Real, f64::NAN, "The factor on the distance.")];
    on_rows!(Form::Centred);

    fn new(params: &Params) -> Result<Self, String> {
        Ok(Self { gamma: params.real("gamma") })
    }

    fn cost(&self, data: &Rows) -> f64 {
        2.0 + data.cost(3.0)
    }

    /// 1 over the mean distance from a row to the mean row.
    fn scale_gamma(&self, data: &Rows, weights: &[f64]) -> Option<f64> {
        Some(data.inverse_mean_distance(weights, |x, mean| (x - mean).abs()))
    }
}

pub struct Matern {
    /// The distance's factor, and those of its first two powers in the polynomial.
    scale: f64,
    polynomial: [f64; 2],
}

impl Matern {
    fn block<T: Real>(&self, block: Block, out: &mut [T]) {
        distances::<T, Square, Multiply, 2>(block, out);
        let [first, second] = self.polynomial.map(T::of);
        vectorized!(|simd| map_in_place(
            simd,
            out,
            #[inline(always)]
            |square| {
                // The cap keeps an overflowed distance from giving infinity times zero.
                let r = (square.sqrt() * T::of(self.scale)).min(splat(simd, T::of(1e3)));
                (r.mul_add(second, first).mul_add(r, T::of(1.0)))
                    * exp2::<T, _>(simd, r * T::of(-LOG2_E))
            }
        ));
    }
}

impl Kernel for Matern {
    const NAME: &str = "matern";
    const DOC: &str = "The Matern function of |x - y| / length_scale, as in scikit-learn.";
    const PARAMS: &[Param] = &[
        Param::new("nu", Kind::Real, 1.5, "The smoothness: 0.5, 1.5 or 2.5."),
        Param::new("length_scale", Kind::Real, 1.0, "The distance over which it falls."),
    ];
    on_rows!(Form::Centred);

    fn new(params: &Params) -> Result<Self, String> {
        let (nu, length) = (params.real("nu"), params.real("length_scale"));
        let polynomial = match nu {
            0.5 => [0.0, 0.0],
            1.5 => [1.0, 0.0],
            2.5 => [1.0, 1.0 / 3.0],
            _ => return Err(format!("nu must be 0.5, 1.5 or 2.5, got {nu}")),
        };
        match length > 0.0 {
            true => Ok(Self { scale: (2.0 * nu).sqrt() / length, polynomial }),
            false => Err(format!("length_scale must be above 0, got {length}")),
        }
    }

    fn cost(&self, data: &Rows) -> f64 {
        3.0 + data.cost(1.5)
    }
}
