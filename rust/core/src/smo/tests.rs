use super::stopping::{Progress, StoppingRules};
use super::subproblem::{Goal, Proposal, Subproblem};
use super::working_set::Selector;
use super::*;
use crate::plan::{Method, WorkingSetPlan};
use crate::store::{KernelRows, RowCache};
use crate::testing::Points;

const SETTINGS: Settings = Settings { tol: 1e-3, shrinking: true, max_updates: 1 << 30 };

fn svc(signs: &[f64], c: f64) -> Dual {
    let low = signs.iter().map(|sign| (c * sign).min(0.0)).collect();
    let high = signs.iter().map(|sign| (c * sign).max(0.0)).collect();
    let (target, unit) = (signs.to_vec(), Unit::Absolute);
    Dual { target, ridge: vec![], epsilon: 0.0, low, high, sums: vec![0.0], unit }
}

fn cold(dual: &Dual) -> Active<'_> {
    let zeros = vec![0.0; dual.samples()];
    Active::new(dual, &Vec::from_iter(0..zeros.len() as u32), zeros.clone(), &zeros)
}

/// The maximal violation at `beta`, by its definition.
fn true_gap(points: &Points, dual: &Dual, beta: &[f64]) -> f64 {
    let (mut up, mut low) = (f64::NEG_INFINITY, f64::INFINITY);
    for i in 0..beta.len() {
        let terms = (0..).zip(beta).map(|(j, beta)| beta * points.kernel(i as u32, j));
        let neg_gradient = dual.target[i] - terms.sum::<f64>();
        up = if beta[i] < dual.high[i] { up.max(neg_gradient) } else { up };
        low = if beta[i] > dual.low[i] { low.min(neg_gradient) } else { low };
    }
    up - low
}

fn selector(active: &Active, method: Method) -> Selector {
    let plan = WorkingSetPlan {
        method,
        size: 128,
        largest: 128,
        worst: 0.25,
        kept: 0.3,
        oversampling: 1,
        reduction: 0.1,
        visits: 0,
    };
    let mut selector = Selector::new(active, plan);
    selector.scan(active);
    selector
}

#[test]
fn the_gap_ignores_variables_that_cannot_move_that_way() {
    let dual = svc(&[1.0, 1.0, -1.0, -1.0], 1.0);
    // The first can only fall and the last only rise, so their large gradients violate nothing.
    let (parts, product) = (vec![1.0, 0.5, -0.5, -1.0], [-9.0, 0.25, -1.25, 9.0]);
    let pairs = ViolatingPairs::of(&Active::new(&dual, &[0, 1, 2, 3], parts, &product));
    assert_eq!((pairs.gap(), pairs.biases([f64::NAN; 2])[0]), (0.5, 0.5));
}

#[test]
fn a_working_set_is_full_ordered_and_holds_the_maximal_violating_pair() {
    let mut dual = svc(&Vec::from_iter((0..2000).map(|i| f64::from(1 - 2 * (i % 2)))), 1.0);
    (dual.target[1234], dual.target[77]) = (5.0, -5.0);
    let active = cold(&dual);
    let set = selector(&active, Method::Decomposition).select(&active, [0.0; 2], 10.0, 0);
    let positions = Vec::from_iter(set.variables.iter().map(|at| at.position));
    assert!(positions.len() == 128 && positions.is_sorted_by(|a, b| a < b));
    assert!(positions.contains(&1234) && positions.contains(&77));
}

#[test]
fn a_working_set_leaves_out_variables_far_from_violating() {
    let mut dual = svc(&Vec::from_iter((0..2000).map(|i| f64::from(1 - 2 * (i % 2)))), 1.0);
    dual.target[50..].iter_mut().for_each(|target| *target *= -9.0);
    let active = cold(&dual);
    let set = selector(&active, Method::Decomposition).select(&active, [0.0; 2], 2.0, 0);
    assert!(set.variables.iter().map(|at| at.position).eq(0..50));
}

#[test]
fn rows_on_demand_start_with_every_variable() {
    let dual = svc(&Points::new(900).signs, 1.0);
    let active = cold(&dual);
    let set = selector(&active, Method::RowsOnDemand).select(&active, [0.0; 2], 2.0, 0);
    assert_eq!(set.variables.len(), 900);
}

/// One subproblem on all the variables, and the β that it proposes.
fn propose(points: &Points, dual: &Dual, most_updates: u64) -> (Proposal, Vec<f64>) {
    let (active, mut found, mut beta) = (cold(dual), None, vec![0.0; dual.samples()]);
    points.with_store(&[], 1e8, |store| {
        let goal = Goal { biases: [0.0; 2], gap: 2.0, target: 1e-5, most_updates, hard: false };
        let (mut cache, set) = (RowCache::<f64>::default(), active.everything());
        let mut rows = KernelRows::new(store, &mut cache);
        found = Subproblem::default().solve(&active, &set, &goal, &mut rows).ok();
    });
    let proposal = found.unwrap();
    proposal.moves.iter().for_each(|&(at, value)| beta[at.position] = value);
    (proposal, beta)
}

#[test]
fn two_variables_take_the_analytic_step() {
    let points = Points::new(2);
    let (proposal, beta) = propose(&points, &svc(&[1.0, -1.0], 1e3), 9);
    assert!((beta[0] * (1.0 - points.kernel(0, 1)) - 1.0).abs() < 1e-9);
    assert_eq!((proposal.updates, beta[1]), (1, -beta[0]));
}

#[test]
fn a_step_is_clipped_exactly_to_its_bounds() {
    assert_eq!(propose(&Points::new(2), &svc(&[1.0, -1.0], 0.3), 9).1, [0.3, -0.3]);
}

#[test]
fn a_subproblem_reaches_its_target_and_keeps_the_sum() {
    let points = Points::new(100);
    let dual = svc(&points.signs, 2.0);
    let beta = propose(&points, &dual, u64::MAX).1;
    assert!(true_gap(&points, &dual, &beta) <= 1.01e-5 && beta.iter().sum::<f64>().abs() < 1e-12);
}

#[test]
fn a_subproblem_keeps_to_its_iterations() {
    let points = Points::new(100);
    assert_eq!(propose(&points, &svc(&points.signs, 2.0), 7).0.updates, 7);
}

#[test]
fn every_route_ends_at_a_true_gap() {
    let points = Points::new(900);
    let dual = svc(&points.signs, 3.0);
    for routes in [&["Decomposition"][..], &["RowsOnDemand"], &["RowCache"], &["Matrix", "Double"]]
    {
        points.with_store(routes, 1e8, |store| {
            let mut workspace = Workspace::default();
            let mut solver = Solver::new(&points.samples, store, &mut workspace);
            assert_eq!(solver.solve(&dual, &SETTINGS).unwrap().stop, Stop::Converged);
            assert!(true_gap(&points, &dual, &solver.state.beta) <= SETTINGS.tol);
        });
    }
}

#[test]
fn single_precision_hands_over_when_it_cannot_reach_the_tolerance() {
    let points = Points::new(400);
    let dual = svc(&points.signs, 100.0);
    points.with_store(&["Single"], 1e8, |store| {
        let mut workspace = Workspace::default();
        let mut solver = Solver::new(&points.samples, store, &mut workspace);
        solver.solve(&dual, &Settings { tol: 1e-9, ..SETTINGS }).unwrap();
        assert_eq!(solver.state.precision, Precision::Double);
        assert!(true_gap(&points, &dual, &solver.state.beta) <= 1e-9);
    });
}

#[test]
fn convergence_comes_before_the_limits() {
    let dual = svc(&[1.0, -1.0], 1.0);
    let check = |gap, updates, late| {
        let now = Progress { gap, updates, ..Progress::default() };
        StoppingRules::new(&dual, 1.0, Precision::Double).check(&now, &SETTINGS, late)
    };
    assert_eq!(check(1e-3, u64::MAX, true), Some(Stop::Converged));
    assert_eq!(check(2e-3, u64::MAX, true), Some(Stop::IterationLimit));
    assert_eq!((check(2e-3, 0, true), check(2e-3, 0, false)), (Some(Stop::OutOfTime), None));
}

#[test]
fn a_nu_form_measures_its_gap_against_the_margin() {
    let dual = Dual { unit: Unit::Margin, ..svc(&[1.0, -1.0], 1.0) };
    let mut rules = StoppingRules::new(&dual, 1.0, Precision::Double);
    let now = |half: f64| Progress { gap: 1e-4, biases: [-half, half], ..Progress::default() };
    assert_eq!(rules.check(&now(0.01), &SETTINGS, false), None);
    assert_eq!(rules.check(&now(0.5), &SETTINGS, false), Some(Stop::Converged));
}

#[test]
fn a_solve_stalls_only_if_neither_gap_nor_objective_improves() {
    let dual = svc(&[1.0, -1.0], 1.0);
    let stop = |gain: f64| {
        let mut rules = StoppingRules::new(&dual, 1.0, Precision::Double);
        let now = |round| Progress { gap: 0.5, gained: gain * f64::from(round), ..<_>::default() };
        (0..200).find_map(|round| rules.check(&now(round), &SETTINGS, false))
    };
    assert_eq!((stop(0.0), stop(0.1)), (Some(Stop::Stalled), None));
}

#[test]
fn single_precision_cannot_represent_huge_coefficients() {
    let (dual, now) = (svc(&[1.0, -1.0], 1e9), Progress { largest: 1e8, ..Progress::default() });
    assert!(!StoppingRules::new(&dual, 1.0, Precision::Single).can_represent(&now));
    assert!(StoppingRules::new(&dual, 1.0, Precision::Double).can_represent(&now));
}
