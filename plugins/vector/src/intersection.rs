//! The sum of minima.

use oxsvm_plugin::{Kernel, Param, Params, Scorer};
use oxsvm_simd::headroom::Headroom;
use oxsvm_simd::prelude::*;
use oxsvm_simd::{Real, Step};

use crate::on_rows;
use crate::rows::{Block, Form, Rows};

/// Below this many support vectors, the tile is faster than a search in each bin.
const FEWEST_TO_EXPAND: usize = 200;

pub struct Minimum;

impl Step for Minimum {
    #[inline(always)]
    fn step<S: Simd, V: SimdFloat<S>>(total: V, a: V, b: V) -> V {
        total + a.min(b)
    }
}

pub struct Intersection;

impl Intersection {
    fn block<T: Real>(&self, block: Block, out: &mut [T]) {
        block.fold::<T, Minimum>(out);
    }
}

impl Kernel for Intersection {
    const NAME: &str = "intersection";
    const DOC: &str = "sum(min(x, y)).";
    const PARAMS: &[Param] = &[];
    on_rows!(Form::Histograms);

    fn new(_: &Params) -> Result<Self, String> {
        Ok(Self)
    }

    fn cost(&self, data: &Rows) -> f64 {
        2.0 + 0.12 * data.entries()
    }

    /// Within a bin the sum is piecewise linear in x, with a knot at each support vector's value
    /// (Maji, Berg and Malik, 2008).
    fn expand(&self, data: &Rows, coefficients: &[f64]) -> Option<Scorer<Rows>> {
        if coefficients.len() < FEWEST_TO_EXPAND {
            return None;
        }
        let _headroom = Headroom::claim(64 * data.sparse.values.len() + 256 * data.width);
        let mut terms = vec![Vec::new(); data.width];
        for (row, &coefficient) in coefficients.iter().enumerate().filter(|(_, c)| **c != 0.0) {
            let (bins, values) = data.sparse.get(row);
            bins.iter()
                .zip(values)
                .for_each(|(&bin, &x)| terms[bin as usize].push((x, coefficient)));
        }
        let bins: Vec<Knots> = terms.into_iter().map(Knots::new).collect();
        Some(Box::new(move |data, rows, out| {
            for (&row, out) in rows.iter().zip(out) {
                let (used, values) = data.sparse.get(row as usize);
                *out = used.iter().zip(values).map(|(&bin, &x)| bins[bin as usize].at(x)).sum();
            }
        }))
    }
}

/// Σ coefficient * min(x, knot), as the intercept and slope of the line left of each knot.
struct Knots {
    knots: Vec<f64>,
    lines: Vec<(f64, f64)>,
}

impl Knots {
    fn new(mut terms: Vec<(f64, f64)>) -> Self {
        terms.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (mut knots, mut lines) =
            (Vec::new(), vec![(0.0, terms.iter().map(|term| term.1).sum())]);
        for equal in terms.chunk_by(|a, b| a.0 == b.0) {
            let (knot, coefficient) = (equal[0].0, equal.iter().map(|term| term.1).sum::<f64>());
            let (intercept, slope) = lines[knots.len()];
            knots.push(knot);
            lines.push((intercept + coefficient * knot, slope - coefficient));
        }
        // Rounding must not leave a slope for large values to multiply.
        lines[knots.len()].1 = 0.0;
        Self { knots, lines }
    }

    fn at(&self, x: f64) -> f64 {
        let (intercept, slope) = self.lines[self.knots.partition_point(|&knot| knot <= x)];
        intercept + slope * x
    }
}
