//! Momentum for coordinate descent, by the method of parallel tangents (Shah, Buehler and Kempthorne,
//! 1964).
//!
//! On an ill-conditioned dual, epoch after epoch moves the free variables a little the same way. So
//! they go on along the line from where they were before the last such step: as far as is best,
//! up to as far again or to their bounds.

use oxsvm_simd::vectorized;

use super::CoordinateDescent;
use super::weights::Weights;
use crate::Result;
use crate::linear::loss::Shape;
use crate::runtime::Run;

pub struct Extrapolation<W> {
    /// The dual variables before the last step.
    earlier: Vec<f64>,
    /// The weights of a direction. Zero between steps.
    change: W,
}

impl<W: Weights> CoordinateDescent<'_, W> {
    /// Takes a step for each output, on the `rows` that are not shrunk. The first call only notes
    /// where they are.
    pub(super) fn extrapolate(&mut self, rows: &[usize], run: &Run) -> Result<()> {
        let Self { design, loss, duals, shrunk, .. } = self;
        let Shape::Intervals { low, high, squared } = &loss.shape else { return Ok(()) };
        let k = W::outputs(loss.outputs);
        let Some(Extrapolation { earlier, change }) = &mut self.extrapolation else {
            let change = W::zeroed(design.width(), k);
            self.extrapolation = Some(Extrapolation { earlier: duals.clone(), change });
            return Ok(());
        };
        let (cap, ridge) = if *squared { (f64::INFINITY, 0.5) } else { (1.0, 0.0) };
        let (mut moves, mut buffer) = (vec![0.0; rows.len() * k], W::Buffer::default());
        // By output. The slope and the curvature are the dual's, but for the weights' part.
        let [mut steps, mut sums, mut slopes, mut curvatures] = [(); 4].map(|()| vec![0.0; k]);
        for (rows, moves) in rows.chunks(512).zip(moves.chunks_mut(512 * k)) {
            vectorized!(|simd| for (&i, moves) in rows.iter().zip(moves.chunks_exact_mut(k)) {
                let k = W::outputs(k);
                let own = || i * k..i * k + k;
                let (low, high, costs) = (&low[own()], &high[own()], &loss.costs[own()]);
                let (duals, earlier, shrunk) = (&duals[own()], &mut earlier[own()], &shrunk[own()]);
                let (moves, steps, sums) = (&mut moves[..k], &mut steps[..k], &mut sums[..k]);
                let (slopes, curvatures) = (&mut slopes[..k], &mut curvatures[..k]);
                for e in 0..k {
                    let (dual, sign) = (duals[e], 1f64.copysign(duals[e]));
                    let is_free = !shrunk[e] & (dual != 0.0) & (dual.abs() < cap);
                    let size = (sign * (2.0 * dual - earlier[e])).clamp(0.0, cap);
                    let edge = if dual > 0.0 { low[e] } else { high[e] };
                    let (step, edge) =
                        if is_free { (sign * size - dual, edge) } else { (0.0, 0.0) };
                    earlier[e] = if shrunk[e] { earlier[e] } else { dual };
                    (moves[e], steps[e]) = (step, costs[e] * step);
                    sums[e] += steps[e];
                    slopes[e] += steps[e] * (edge - ridge * dual);
                    curvatures[e] += steps[e] * ridge * step;
                }
                change.add(simd, W::row(design, i, &mut buffer), steps);
            });
            run.check()?;
        }
        let (overlaps, squares) = (self.weights.products(change, k), change.products(change, k));
        let lengths = Vec::from_iter((0..k).map(|e| {
            let slope = slopes[e] - overlaps[e] - self.intercepts[e] * sums[e];
            let curvature = curvatures[e] + squares[e] + self.leverage * sums[e] * sums[e];
            if slope > 0.0 { (slope / curvature).min(1.0) } else { 0.0 }
        }));
        self.weights.take_scaled(&lengths, change);
        for e in 0..k {
            self.sums[e] += lengths[e] * sums[e];
            self.intercepts[e] += self.leverage * lengths[e] * sums[e];
        }
        vectorized!(|_| for (&i, moves) in rows.iter().zip(moves.chunks_exact(k)) {
            for ((dual, step), length) in duals[i * k..][..k].iter_mut().zip(moves).zip(&lengths) {
                *dual = (*dual + length * step).clamp(-cap, cap);
            }
        });
        Ok(())
    }
}
