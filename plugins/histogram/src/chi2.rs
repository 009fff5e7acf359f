//! The chi-square distance Σ (x − y)² / (x + y), computed as Σx + Σy − 4 Σ xy / (x + y).

use oxsvm_plugin::{Input, Kernel, Kind, Param, Params, Samples};
use oxsvm_simd::prelude::*;
use oxsvm_simd::{Real, Step, exp2, map_in_place, vectorized};

use crate::histograms::Histograms;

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
fn distances<T: Real>(
    a: &Histograms,
    rows: &[u32],
    b: &Histograms,
    columns: &[u32],
    scale: f64,
    out: &mut [T],
) {
    a.fill::<T, Harmonic>(rows, b, columns, out);
    let masses: Vec<f64> = columns.iter().map(|&column| b.masses[column as usize]).collect();
    vectorized!(|_| for (line, &row) in out.chunks_mut(columns.len().max(1)).zip(rows) {
        let own = a.masses[row as usize];
        for (value, other) in line.iter_mut().zip(&masses) {
            let distance = own + other - 4.0 * value.wide();
            *value = T::of(scale * if distance < 0.0 { 0.0 } else { distance });
        }
    });
}

pub struct AdditiveChi2;

impl Kernel for AdditiveChi2 {
    const NAME: &str = "additive_chi2";
    const DOC: &str = "Minus the chi-square distance, sum((x - y)^2 / (x + y)).";
    const INPUT: Input = Input::Vectors;
    const PARAMS: &[Param] = &[];
    type Data = Histograms;

    fn new(_: &Params) -> Result<Self, String> {
        Ok(Self)
    }

    fn prepare(
        &self,
        samples: Samples,
        reference: Option<&Histograms>,
    ) -> Result<Histograms, String> {
        Histograms::new(samples, reference)
    }

    fn fill(&self, a: &Histograms, rows: &[u32], b: &Histograms, columns: &[u32], out: &mut [f64]) {
        distances(a, rows, b, columns, -1.0, out);
    }

    fn fill_single(
        &self,
        a: &Histograms,
        rows: &[u32],
        b: &Histograms,
        columns: &[u32],
        out: &mut [f32],
    ) {
        distances(a, rows, b, columns, -1.0, out);
    }

    fn is_psd(&self) -> bool {
        false
    }

    fn cost(&self, data: &Histograms) -> f64 {
        2.0 + BIN_COST * data.entries()
    }
}

pub struct Chi2 {
    gamma: f64,
}

impl Chi2 {
    fn block<T: Real>(
        &self,
        a: &Histograms,
        rows: &[u32],
        b: &Histograms,
        columns: &[u32],
        out: &mut [T],
    ) {
        distances(a, rows, b, columns, -self.gamma * std::f64::consts::LOG2_E, out);
        vectorized!(|simd| map_in_place(
            simd,
            out,
            #[inline(always)]
            |x| exp2::<T, _>(simd, x)
        ));
    }
}

impl Kernel for Chi2 {
    const NAME: &str = "chi2";
    const DOC: &str = "exp(-gamma * sum((x - y)^2 / (x + y))).";
    const INPUT: Input = Input::Vectors;
    const PARAMS: &[Param] = &[Param::new("gamma", Kind::Real, 1.0, "The factor on the distance.")];
    type Data = Histograms;

    fn new(params: &Params) -> Result<Self, String> {
        match params.real("gamma") {
            gamma @ 0.0.. => Ok(Self { gamma }),
            gamma => Err(format!("gamma cannot be negative, got {gamma}")),
        }
    }

    fn prepare(
        &self,
        samples: Samples,
        reference: Option<&Histograms>,
    ) -> Result<Histograms, String> {
        Histograms::new(samples, reference)
    }

    fn fill(&self, a: &Histograms, rows: &[u32], b: &Histograms, columns: &[u32], out: &mut [f64]) {
        self.block(a, rows, b, columns, out);
    }

    fn fill_single(
        &self,
        a: &Histograms,
        rows: &[u32],
        b: &Histograms,
        columns: &[u32],
        out: &mut [f32],
    ) {
        self.block(a, rows, b, columns, out);
    }

    fn cost(&self, data: &Histograms) -> f64 {
        4.0 + BIN_COST * data.entries()
    }

    /// 1 over the mean distance from a row to the mean row.
    fn scale_gamma(&self, data: &Histograms, weights: &[f64]) -> Option<f64> {
        let total: f64 = weights.iter().sum();
        let entries = |row| {
            let (bins, values) = data.rows.get(row);
            bins.iter().zip(values).map(move |(&bin, &x)| (bin as usize, x, weights[row] / total))
        };
        let all = || (0..weights.len()).filter(|&row| weights[row] > 0.0).flat_map(entries);
        // Each bin's mean, and the share of rows in which it is empty.
        let (mut means, mut empty) = (vec![0.0; data.bins], vec![1.0; data.bins]);
        for (bin, x, share) in all() {
            means[bin] += share * x;
            empty[bin] -= share;
        }
        let filled: f64 =
            all().map(|(bin, x, share)| share * (x - means[bin]).powi(2) / (x + means[bin])).sum();
        let distance =
            filled + means.iter().zip(empty).map(|(mean, share)| mean * share).sum::<f64>();
        Some(if distance > 1e-12 * means.iter().sum::<f64>() { 1.0 / distance } else { 1.0 })
    }
}
