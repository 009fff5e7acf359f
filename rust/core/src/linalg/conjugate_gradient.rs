//! The method of conjugate gradients (Hestenes and Stiefel, 1952), with a diagonal preconditioner.

use oxsvm_simd::{add_scaled, dot, vectorized};

use crate::Result;
use crate::runtime::Run;

/// Roughly solves A x = `residual`, where `multiply(v, out)` writes A v and `inverse` is the
/// preconditioner's. It stops after `most_steps`, or once the squared residual is down to the share
/// `reduction`.
pub fn conjugate_gradient(
    mut residual: Vec<f64>,
    mut multiply: impl FnMut(&[f64], &mut [f64]) -> Result<()>,
    inverse: &[f64],
    reduction: f64,
    most_steps: usize,
    run: &Run,
) -> Result<Vec<f64>> {
    let [mut solution, mut search, mut product] = [(); 3].map(|()| vec![0.0; residual.len()]);
    let (mut first, mut last) = (None, f64::INFINITY);
    for _ in 0..most_steps {
        let norm = vectorized!(|simd| {
            let factors = residual.iter().zip(inverse);
            product.iter_mut().zip(factors).for_each(|(out, (a, b))| *out = a * b);
            dot(simd, &product, &residual)
        });
        if norm <= reduction * *first.get_or_insert(norm) || (last.is_finite() && run.out_of_time())
        {
            break;
        }
        let kept = norm / std::mem::replace(&mut last, norm);
        vectorized!(|_| search
            .iter_mut()
            .zip(&product)
            .for_each(|(out, x)| *out = x + kept * *out));
        multiply(&search, &mut product)?;
        vectorized!(|simd| {
            let length = norm / dot(simd, &search, &product);
            add_scaled(simd, &mut solution, length, &search);
            add_scaled(simd, &mut residual, -length, &product);
        });
    }
    Ok(solution)
}
