use super::loss::Interval;
use super::*;
use crate::testing::{COLUMNS, Points, forced, with_run};

const TIGHT: Limits = Limits { tol: 1e-11, max_iter: 100_000 };

/// The weights and intercept of one output, with a cost of 1.
fn solve(points: &Points, task: Task, routes: &[&str], limits: Limits) -> (Vec<f64>, Report) {
    let (costs, mut out) = (&vec![1.0; points.signs.len()], vec![0.0; COLUMNS + 1]);
    let (matrix, intercept) = (points.matrix(), Intercept::Scaled(1.0));
    let state = State { weights: &mut out, duals: &mut [] }.into();
    let problems = [Problem { rows: &points.samples, costs, task, state }];
    let report = with_run(|run| fit(matrix, &problems, intercept, limits, &forced(routes), run))[0];
    (out, report)
}

/// Minus the gradient of the squared hinge loss.
fn neg_gradient(points: &Points, weights: &[f64]) -> Vec<f64> {
    let mut sums = vec![0.0; COLUMNS + 1];
    for (&sample, sign) in points.samples.iter().zip(&points.signs) {
        let row = || points.row(sample).iter().chain(&[1.0]);
        let slack = (1.0 - sign * row().zip(weights).map(|(x, w)| x * w).sum::<f64>()).max(0.0);
        sums.iter_mut().zip(row()).for_each(|(sum, x)| *sum += 2.0 * slack * sign * x);
    }
    sums
}

fn assert_near(a: &[f64], b: &[f64]) {
    assert!(a.iter().zip(b).all(|(a, b)| (a - b).abs() < 2e-3), "{a:?} {b:?}");
}

fn assert_stationary(routes: &[&str]) {
    let points = Points::new(200);
    let task = Task::Signs { signs: &points.signs, squared: true };
    let (weights, report) = solve(&points, task, routes, TIGHT);
    assert_eq!(report.stop, Stop::Converged);
    assert_near(&weights, &neg_gradient(&points, &weights));
}

#[test]
fn coordinate_descent_finds_the_stationary_point() {
    assert_stationary(&["CoordinateDescent"]);
}

#[test]
fn newton_finds_it_by_cholesky() {
    assert_stationary(&["Newton"]);
}

#[test]
fn newton_finds_it_by_conjugate_gradients() {
    assert_stationary(&["Newton", "ConjugateGradient"]);
}

#[test]
fn the_solvers_agree_on_the_hinge_loss() {
    let points = Points::new(200);
    let task = Task::Signs { signs: &points.signs, squared: false };
    let [a, b] = ["CoordinateDescent", "Newton"].map(|name| solve(&points, task, &[name], TIGHT).0);
    assert!(a[0] > 1.0);
    assert_near(&a, &b);
}

#[test]
fn the_l1_solution_meets_the_subgradient_conditions() {
    let points = Points::new(30);
    let rows = &Vec::from_iter((0..30).filter(|&row| points.signs[row as usize] > 0.0));
    let labels = Indicator { starts: &[0, rows.len()], rows, factors: &[1.0; 2] };
    let task = Task::Labels { labels, squared: true, l1: true };
    let weights = solve(&points, task, &[], TIGHT).0;
    for (weight, found) in weights.iter().zip(neg_gradient(&points, &weights)) {
        assert_near(
            &[found],
            &[if *weight == 0.0 { found.clamp(-1.0, 1.0) } else { weight.signum() }],
        );
    }
}

#[test]
fn the_iteration_limit_is_reported() {
    let points = Points::new(200);
    let task = Task::Signs { signs: &points.signs, squared: false };
    let report = solve(&points, task, &["Newton"], Limits { max_iter: 1, ..TIGHT }).1;
    assert!(report.stop == Stop::IterationLimit && report.gap > TIGHT.tol);
}

#[test]
fn the_hinge_step_is_liblinears() {
    let hinge = Interval { low: 1.0, high: f64::INFINITY, squared: false };
    // α + (1 − score) / |x|², clipped to [0, 1].
    assert_eq!(
        [0.5, -9.0, 9.0].map(|score| hinge.proximal_dual(score, 0.25, 2.0)),
        [0.5, 1.0, 0.0]
    );
    assert_eq!(hinge.measure(3.0, -1.0, 1.0).gap, 0.0);
    assert_eq!(hinge.measure(3.0, -1.0, 0.0).gap, 6.0);
}
