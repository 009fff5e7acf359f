"""Each route of the planner, forced, seen in the log, and checked against an independent solve."""

import logging
import re

import numpy as np
import pytest
import scipy.sparse as sp
from reference import kernel_matrix, kkt_gap, reference_scores
from sklearn.base import clone
from test_linear import least_objective, objective

from oxsvm import SVC, SVCCV, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM
from oxsvm._boundary.control import forced


@pytest.fixture
def fit(caplog):
    """Fits by the named routes, and gives the log."""

    def run(model, X, y, *routes):
        token = forced.set(routes)
        caplog.clear()
        try:
            with caplog.at_level(logging.DEBUG, "oxsvm"):
                model.fit(X, y)
        finally:
            forced.reset(token)
        return "\n".join(caplog.messages)

    return run


def problem(rows=300, columns=5, ones=None):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns)) if ones is None else rng.random((rows, columns)) < ones
    target = X @ rng.normal(size=columns)
    return X.astype(float), (target - target.mean()) / target.std() + rng.normal(0, 0.5, rows)


def assert_optimal(model, X, y):
    K = kernel_matrix(X, X, model.kernel, gamma=model.gamma)
    scores = getattr(model, "decision_function", model.predict)(X)
    np.testing.assert_allclose(scores, reference_scores(model, K, y, np.ones(len(y))), atol=5e-3)


@pytest.mark.parametrize("kind", [SVC, NuSVC, SVR, NuSVR, OneClassSVM])
@pytest.mark.parametrize("precision", ["Single", "Double"])
@pytest.mark.parametrize(
    ("store", "method"),
    [
        ("Recomputed", "Decomposition"),
        ("Recomputed", "RowsOnDemand"),
        ("RowCache", "Decomposition"),
        ("Matrix", "Decomposition"),
        ("Matrix", "RowsOnDemand"),
    ],
)
def test_stores_methods_and_precisions(fit, kind, precision, store, method):
    X, y = problem()
    model, y = kind(gamma=0.3, tol=1e-4), y > 0 if kind in (SVC, NuSVC) else y
    log = fit(model, X, y, precision, store, method)
    assert re.search(f"precision={precision} .*store={store}.* method={method}", log)
    assert_optimal(model, X, y)


@pytest.mark.parametrize("tile", ["Dense", "Quantised", "Sparse", "Sets"])
def test_tiles(fit, tile):
    X, y = problem(columns=120, ones=0.2)
    model = SVC(gamma=0.02, tol=1e-4)
    assert f"tile={tile}" in fit(model, X, y > 0, tile)
    assert_optimal(model, X, y > 0)


@pytest.mark.parametrize("kind", [SVC, SVR])
@pytest.mark.parametrize("solver", ["Smo", "Primal"])
def test_solvers_of_the_linear_kernel(fit, kind, solver):
    X, y = problem()
    model, y = kind(kernel="linear", tol=1e-4), y > 0 if kind is SVC else y
    log = fit(model, X, y, solver)
    assert f"solver={solver} " in log
    assert ("Newton 0" in log) == (solver == "Primal")
    assert_optimal(model, X, y)


def test_deferred_updates(fit):
    X, y = problem(rows=1400)
    model = SVC(gamma=0.3, tol=1e-4)
    assert "route: Deferred" in fit(model, X, y > 0, "Deferred", "Decomposition")
    assert_optimal(model, X, y > 0)


def test_the_hand_over_to_double_precision(fit):
    X, y = problem()
    model = SVC(gamma=0.3, C=10, tol=1e-9)
    assert "hand-over: to Double precision" in fit(model, X, y > 0, "Single")
    assert_optimal(model, X, y > 0)


def test_routes_of_problems_too_large_for_the_reference_meet_the_kkt_conditions(fit):
    X, y = problem(rows=8000, columns=2)
    model = SVC()
    assert "route: fast Gauss transform" in fit(model, X, y > 0)
    assert kkt_gap(model, X, y > 0) <= model.tol
    model = NuSVC(nu=0.6)
    assert "route: start from a thinned problem" in fit(model, X, y > 0)
    assert model.kkt_gap_ <= model.tol


@pytest.mark.parametrize(
    "model",
    [LinearSVC(), LinearSVC(loss="hinge"), LinearSVR(intercept_scaling=1)],
    ids=repr,
)
@pytest.mark.parametrize(
    "routes", [["CoordinateDescent"], ["Newton", "Cholesky"], ["Newton", "ConjugateGradient"]]
)
def test_linear_solvers(fit, model, routes):
    X, y = problem(rows=120)
    y = y if isinstance(model, LinearSVR) else (y > 0).astype(int)
    log = fit(model, X, y, *routes)
    assert "solver=" + " direction=".join(routes) in log
    assert f", {routes[0]} " in log
    best = least_objective(model, X, y, np.ones(len(y)))
    assert objective(model, X, y) == pytest.approx(best, rel=1e-4)


@pytest.mark.parametrize("model", [LinearSVC(), LinearSVC(multi_class="crammer_singer")], ids=repr)
def test_a_few_epochs_before_newtons_method(fit, model):
    X, y = problem(rows=120)
    y = np.digitize(y, np.quantile(y, [0.3, 0.6]))
    best = objective(clone(model).fit(X, y), X, y)
    log = fit(model, X, y, "DescentThenNewton")
    assert all(
        word in log for word in ("solver=DescentThenNewton", ", CoordinateDescent ", ", Newton ")
    )
    assert objective(model, X, y) == pytest.approx(best, rel=1e-4)


def test_l1_reaches_a_large_cost_in_stages(fit):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 60))
    y = (X @ rng.normal(size=60) > 0).astype(int)
    model = LinearSVC(penalty="l1", C=100)
    assert "by way of a lower C" in fit(model, X, y)
    best = least_objective(model, X, y, np.ones(len(y)))
    assert objective(model, X, y) == pytest.approx(best, rel=1e-4)


def test_a_small_cost_takes_few_epochs():
    """The intercept must not lag behind the weights, as it did with unbalanced classes."""
    X = sp.random_array((5000, 3000), density=0.005, rng=0, format="csr")
    assert LinearSVC(C=0.003).fit(X, np.arange(5000) % 8 == 0).n_iter_ == 1


def test_the_log_counts_values_and_times_phases(fit):
    X, y = problem(rows=1000)
    log = fit(SVC(n_jobs=1), X, y > 0, "Matrix")
    assert 1000**2 / 2 <= int(re.search(r"kernel values: (\d+)", log)[1]) < 1000**2
    seconds = dict(re.findall(r"([A-Za-z][A-Za-z ]*) (\d+\.\d+)", log.splitlines()[-1]))
    assert seconds["one thread"] == seconds["total"]
    assert {"GramMatrix", "Selection", "Subproblem"} <= set(seconds)


def test_a_search_logs_each_gamma_and_the_refit(fit):
    X, y = problem()
    with pytest.warns(UserWarning, match="edge of the grid"):
        assert fit(SVCCV(Cs=2, gammas=3), X, y > 0).count("plan: ") == 4


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("intercept", [1, np.inf])
@pytest.mark.parametrize(
    ("density", "loss", "most"),
    [(1, "hinge", 26), (1, "squared_hinge", 19), (0.1, "hinge", 19), (0.1, "squared_hinge", 14)],
)
def test_extrapolation_speeds_descent(fit, outputs, intercept, density, loss, most):
    """Without it, these barely separable rows take at least three more iterations."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 300)) * (rng.random((500, 300)) < density)
    Y = (rng.random((500, outputs)) < 0.5).squeeze()
    model = LinearSVC(loss=loss, intercept_scaling=intercept)
    exact = clone(model).set_params(tol=1e-9)
    fit(exact, X, Y, "Newton")
    assert "hand-over" not in fit(model, X, Y, "CoordinateDescent")
    assert model.n_iter_ <= most
    assert np.linalg.norm(model.coef_ - exact.coef_) < 0.01 * np.linalg.norm(exact.coef_)
