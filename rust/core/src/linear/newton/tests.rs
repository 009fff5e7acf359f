use oxsvm_plugin::Matrix;

use super::*;
use crate::linear::Intercept;
use crate::testing::with_run;

#[test]
fn a_narrow_smoothing_keeps_no_single_precision_sums_from_a_wide_one() {
    let (mut random, rows) = (fastrand::Rng::with_seed(0), Vec::from_iter(0..100));
    let values = Vec::from_iter((0..100 * 40).map(|_| random.f64()));
    let design = Design::new(Matrix::dense(&values, 100, 40), &rows, Intercept::Scaled(1.0));
    let terms = Vec::from_iter(rows.iter().map(|&row| HessianTerm { row, output: 0, value: 1.0 }));
    let sums_after = |smoothings: &[f64]| {
        let mut hessian = Hessian::default();
        for &inverse_curvature in smoothings {
            let (method, design, terms) = (Direction::Cholesky, &design, &terms[..]);
            let system = System {
                method,
                design,
                outputs: 1,
                terms,
                inverse_curvature,
                intercept_penalty: 1.0,
            };
            with_run(|run| system.update(&mut hessian, false, run));
        }
        hessian.sums
    };
    assert_ne!(sums_after(&[1.0]), sums_after(&[1e-6]));
    assert_eq!(sums_after(&[1.0, 1e-6]), sums_after(&[1e-6]));
}
