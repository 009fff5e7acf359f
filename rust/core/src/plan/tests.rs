use super::tile::RowShape;
use super::*;
use crate::testing::{forced, shape};

const BUDGET: f64 = 200e6;

fn plan(shape: &Shape) -> Plan {
    Plan::new(shape, BUDGET, 4, &Forced::default())
}

#[test]
fn small_problems_and_tight_tolerances_use_double_precision() {
    let wanted = |samples, tol| Shape::wanted_precision(samples, tol, &Forced::default());
    assert_eq!(wanted(SMALL, 1e-3), Precision::Double);
    assert_eq!(wanted(SMALL + 1, 1e-3), Precision::Single);
    assert_eq!(wanted(SMALL + 1, 1e-6), Precision::Double);
}

#[test]
fn cheap_values_are_recomputed() {
    let plan = plan(&shape(50_000, 1.2));
    assert_eq!((plan.store, plan.method), (Store::Recomputed, Method::Decomposition));
    assert!(plan.defers(50_000, Precision::Single) && !plan.defers(1000, Precision::Single));
}

#[test]
fn a_medium_problem_on_narrow_rows_computes_rows_on_demand() {
    assert_eq!(plan(&shape(1500, 1.2)).method, Method::RowsOnDemand);
    // More rows repay that only if they are solved again.
    assert_eq!(plan(&shape(2000, 1.2)).method, Method::Decomposition);
    assert_eq!(plan(&Shape { repeats: 5, ..shape(2000, 1.2) }).method, Method::RowsOnDemand);
    assert_eq!(plan(&shape(MEDIUM + 1, 0.8)).method, Method::Decomposition);
}

#[test]
fn the_pilot_solve_decides_between_a_matrix_and_a_cache() {
    let wide = shape(5000, 50.0);
    assert!(wide.wants_pilot(BUDGET));
    let store = |share| plan(&Shape { support_share: Some(share), ..wide }).store;
    assert_eq!((store(0.9), store(0.1)), (Store::Matrix(Precision::Single), Store::RowCache));
}

#[test]
fn values_of_moderate_cost_are_kept_only_for_many_support_vectors() {
    let store = |samples, share| {
        let shape = Shape { support_share: Some(share), ..shape(samples, 6.0) };
        Plan::new(&shape, 1e9, 4, &Forced::default()).store
    };
    assert_eq!(
        [store(3000, 0.9), store(12_000, 0.9)],
        [Store::Matrix(Precision::Single), Store::RowCache]
    );
    assert_eq!([store(3000, 0.3), store(12_000, 0.3), store(30_000, 0.9)], [Store::Recomputed; 3]);
    assert!(shape(3000, 6.0).wants_pilot(BUDGET) && !shape(3000, 1.5).wants_pilot(BUDGET));
}

#[test]
fn a_matrix_that_does_not_fit_needs_no_pilot_solve() {
    assert!(!shape(20_000, 50.0).wants_pilot(BUDGET));
    assert_eq!(plan(&shape(20_000, 50.0)).store, Store::RowCache);
}

#[test]
fn a_large_matrix_is_taken_only_for_a_clear_gain() {
    let store = |cost, share, solves_per_sample| {
        let pairs = Shape { solves_per_sample, support_share: Some(share), ..shape(15_000, cost) };
        Plan::new(&Shape { tile: Tile::Plugin, ..pairs }, 8e9, 4, &Forced::default()).store
    };
    let large = Shape { largest_problem: 2000, values: 4e8, ..shape(15_000, 25.0) };
    let plan = Plan::new(&Shape { support_share: Some(0.9), ..large }, 8e9, 4, &Forced::default());
    assert_eq!(plan.store, Store::Matrix(Precision::Single));
    assert_eq!(store(50.0, 1.0, 9), Store::Matrix(Precision::Single));
    assert_eq!((store(1.7, 1.0, 25), store(50.0, 0.2, 9)), (Store::Recomputed, Store::RowCache));
    assert_eq!(store(50.0, 0.2, 25), Store::Matrix(Precision::Single));
}

#[test]
fn a_search_stores_values_that_one_fit_would_recompute() {
    let search =
        Shape { problems: 5, path: 6, solves_per_sample: 30, repeats: 30, ..shape(5000, 3.0) };
    assert_eq!(plan(&shape(5000, 3.0)).store, Store::Recomputed);
    assert_eq!(plan(&search).store, Store::Matrix(Precision::Single));
    assert_eq!(plan(&search).store(Precision::Double), Store::Recomputed);
}

#[test]
fn the_problems_that_run_together_keep_to_the_budget() {
    for (samples, problems) in [(9000, 1), (9000, 45), (30_000, 3), (200_000, 190)] {
        let plan = plan(&Shape { problems, largest_problem: samples / 2, ..shape(samples, 50.0) });
        let bytes = plan.problems_at_once * (plan.cache_bytes + plan.subproblem_bytes);
        assert!(plan.cache_bytes > 0 && bytes as f64 <= BUDGET);
    }
}

#[test]
fn threads_change_only_how_many_problems_run_together() {
    let pairs = Shape { problems: 45, largest_problem: 2000, ..shape(10_000, 50.0) };
    let [one, many] = [1, 64].map(|threads| Plan::new(&pairs, BUDGET, threads, &forced(&[])));
    let route = |plan: Plan| (plan.store, plan.method, plan.cache_bytes, plan.subproblem_bytes);
    assert_eq!(route(one), route(many));
    assert!(one.problems_at_once < many.problems_at_once);
}

#[test]
fn the_linear_kernel_goes_to_the_primal_only_with_few_columns() {
    let solver = |columns| plan(&Shape { linear: Some(columns), ..shape(9000, 2.0) }).solver;
    assert_eq!(solver(20), Solver::Primal);
    assert!(matches!(solver(5000), Solver::SmoThenPrimal(_)));
}

#[test]
fn a_forced_store_wins() {
    let plan = Plan::new(&shape(1000, 1.0), BUDGET, 1, &forced(&["RowCache"]));
    assert_eq!((plan.store, plan.method), (Store::RowCache, Method::Decomposition));
}

#[test]
fn the_values_choose_the_tile() {
    let tile = |columns, nonzeros, has_one_value| {
        let rows = RowShape { columns, nonzeros, has_one_value, is_hypersparse: false };
        Tile::for_rows(&rows, &Forced::default()).0
    };
    assert_eq!([tile(8, 1.0, true), tile(784, 700.0, false)], [Tile::Dense, Tile::Quantised]);
    assert_eq!([tile(123, 14.0, true), tile(9000, 80.0, false)], [Tile::Sets, Tile::Sparse]);
}

#[test]
fn small_work_gets_one_thread_without_counting_cores() {
    assert_eq!(threads(1e5, || panic!("counted")), 1);
    assert_eq!((threads(3e6, || 64), threads(1e12, || 64)), (3, 64));
}

#[test]
fn tall_linear_problems_get_newton_and_wide_ones_coordinate_descent() {
    let solver = |columns: usize, l1| {
        let rows = linear::Rows { count: 50_000, columns, entries: 20.0, sparse: columns > 20 };
        let shape = linear::Shape {
            rows,
            outputs: 1,
            coupled: 1,
            squared: true,
            l1,
            is_warm: false,
            cost: 1.0,
            square: 20.0,
        };
        linear::Plan::new(&shape, 1e-4, 1, &Forced::default()).solver
    };
    assert_eq!(solver(20, false), linear::Solver::Newton);
    assert_eq!(solver(90_000, false), linear::Solver::CoordinateDescent);
    assert_eq!(solver(20, true), linear::Solver::ProximalNewton);
}

#[test]
fn a_dear_newton_solve_starts_with_epochs_unless_it_is_warm() {
    let solver = |columns: usize, outputs, is_warm| {
        let rows = linear::Rows { count: 20_000, columns, entries: columns as f64, sparse: false };
        let (cost, square) = (1.0, columns as f64);
        let shape = linear::Shape {
            rows,
            outputs,
            coupled: 1,
            squared: true,
            l1: false,
            is_warm,
            cost,
            square,
        };
        linear::Plan::new(&shape, 1e-4, 1, &Forced::default()).solver
    };
    assert_eq!(solver(784, 1, false), linear::Solver::DescentThenNewton);
    assert_eq!(solver(16, 26, false), linear::Solver::DescentThenNewton);
    assert_eq!(solver(2000, 1, false), linear::Solver::CoordinateDescent);
    assert_eq!(solver(784, 1, true), linear::Solver::Newton);
    assert_eq!(solver(16, 1, false), linear::Solver::Newton);
}
