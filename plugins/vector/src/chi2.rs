//! The chi-square distance Σ (x − y)² / (x + y), computed as Σx + Σy − 4 Σ xy / (x + y).

use oxsvm_plugin::{Kernel, Kind, Param, Params};
use oxsvm_simd::prelude::*;
use oxsvm_simd::{Real, Step, exp2_in_place};

use crate::on_rows;
use crate::rows::{Block, Form, Rows};

/// Cycles for one bin of one pair: a division, shared among the lanes.
const BIN_COST: f64 = 0.45;

struct Harmonic;

impl Step for Harmonic {
    #[inline(always)]
    fn step<S: Simd, V: SimdFloat<S>>(total: V, a: V, b: V) -> V {
        a.mul_add(b / (a + b), total)
    }
}

/// Writes `scale` times each distance.
fn distances<T: Real>(block: Block, scale: f64, out: &mut [T]) {
    block.fold::<T, Harmonic>(out);
    block.finish(
        |rows| &rows.masses,
        out,
        |shared, masses| {
            let distance = masses - 4.0 * shared;
            scale * if distance < 0.0 { 0.0 } else { distance }
        },
    );
}

pub struct AdditiveChi2;

impl AdditiveChi2 {
    fn block<T: Real>(&self, block: Block, out: &mut [T]) {
        distances(block, -1.0, out);
    }
}

impl Kernel for AdditiveChi2 {
    const NAME: &str = "additive_chi2";
    const DOC: &str = "Minus the chi-square distance, sum((x - y)^2 / (x + y)).";
    const PARAMS: &[Param] = &[];
    on_rows!(Form::Histograms);

    fn new(_: &Params) -> Result<Self, String> {
        Ok(Self)
    }

    fn is_psd(&self) -> bool {
        false
    }

    fn cost(&self, data: &Rows) -> f64 {
        2.0 + BIN_COST * data.entries()
    }
}

pub struct Chi2 {
    gamma: f64,
}

impl Chi2 {
    fn block<T: Real>(&self, block: Block, out: &mut [T]) {
        distances(block, -self.gamma * std::f64::consts::LOG2_E, out);
        exp2_in_place(out, 1.0);
    }
}

impl Kernel for Chi2 {
    const NAME: &str = "chi2";
    const DOC: &str = "exp(-gamma * sum((x - y)^2 / (x + y))).";
    const PARAMS: &[Param] = &[Param::new("gamma", Kind::Real, 1.0, "The factor on the distance.")];
    on_rows!(Form::Histograms);

    fn new(params: &Params) -> Result<Self, String> {
        match params.real("gamma") {
            gamma @ 0.0.. => Ok(Self { gamma }),
            gamma => Err(format!("gamma cannot be negative, got {gamma}")),
        }
    }

    fn cost(&self, data: &Rows) -> f64 {
        4.0 + BIN_COST * data.entries()
    }

    /// 1 over the mean distance from a row to the mean row.
    fn scale_gamma(&self, data: &Rows, weights: &[f64]) -> Option<f64> {
        Some(data.inverse_mean_distance(weights, |x, mean| (x - mean).powi(2) / (x + mean)))
    }
}
