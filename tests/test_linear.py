"""Each loss and penalty against an independent solve, and against scikit-learn."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference import STRAY_WARNING, solve_qp
from samples import blobs, curve, data_for, dense, documents, scores
from scipy.optimize import minimize
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_wine
from sklearn.exceptions import ConvergenceWarning

from oxsvm import LinearSVC, LinearSVR, l1_min_c

MODELS = [
    LinearSVC(),
    LinearSVC(loss="hinge"),
    LinearSVC(penalty="l1"),
    LinearSVC(multi_class="crammer_singer"),
    LinearSVR(epsilon=0.1, intercept_scaling=1.0),
    LinearSVR(epsilon=0.1, intercept_scaling=1.0, loss="squared_epsilon_insensitive"),
]


OWN = ("n_jobs", "max_time", "probability", "warm_start")


def objective(model, X, y, weights=1.0, fitted=None):
    fitted = fitted or model
    w, b = np.atleast_2d(fitted.coef_), np.atleast_1d(fitted.intercept_)
    found, v = X @ w.T + b, np.r_[w.ravel(), b / model.intercept_scaling]
    if isinstance(model, LinearSVR):
        losses = (abs(y - found[:, 0]) - model.epsilon).clip(min=0)[:, None]
    elif model.multi_class == "crammer_singer":
        member = y[:, None] == np.unique(y)
        return v @ v / 2 + model.C * np.sum(
            weights * ((found + ~member).max(axis=1) - found[member])
        )
    else:
        losses = (1 - np.where(y[:, None] == np.unique(y)[-len(w) :], found, -found)).clip(min=0)
    penalty = abs(v).sum() if getattr(model, "penalty", "l2") == "l1" else v @ v / 2
    return penalty + model.C * np.sum(
        weights * (losses ** (1 + ("squared" in model.loss))).sum(axis=1)
    )


def least_objective(model, X, y, weights):
    """The optimum of one binary or regression problem, or of Crammer and Singer's."""
    n, costs = len(y), model.C * weights
    free = model.fit_intercept and model.intercept_scaling == np.inf
    Z = np.c_[dense(X), np.full(n, 1 if free else model.intercept_scaling * model.fit_intercept)]
    if getattr(model, "penalty", "l2") == "l1":
        signed, prices = (
            np.where(y, 1, -1)[:, None] * np.c_[Z, -Z],
            np.tile(np.r_[np.ones(X.shape[1]), not free], 2),
        )

        def value(v):
            slack = (1 - signed @ v).clip(min=0)
            return prices @ v + costs @ slack**2, prices - 2 * (costs * slack) @ signed

        options = {"ftol": 1e-15, "gtol": 1e-10, "maxiter": 10**5, "maxfun": 10**5}
        return minimize(
            value, 0 * prices, jac=True, bounds=[(0, None)] * len(prices), options=options
        ).fun
    K = Z @ Z.T
    if getattr(model, "multi_class", "") == "crammer_singer":
        k = y.max() + 1
        Q, own = np.kron(K, np.eye(k)), (costs[:, None] * np.eye(k)[y]).ravel()
        wrong = 1.0 * (own == 0)
        x, _ = solve_qp(Q, -Q @ own - wrong, np.kron(np.eye(n), np.ones(k)), costs, np.inf)
        return wrong @ x - (own - x) @ Q @ (own - x) / 2
    if isinstance(model, LinearSVR):
        s, costs, K = np.repeat([1, -1], n), np.tile(costs, 2), np.tile(K, (2, 2))
        gains = s * np.tile(y, 2) - model.epsilon
    else:
        s, gains = np.where(y, 1, -1), np.ones(n)
    Q, squared = K * np.outer(s, s), "squared" in model.loss
    Q = Q + np.diag(0.5 / costs) * squared
    x, _ = solve_qp(Q, -gains, [s] * free, [0] * free, np.inf if squared else costs)
    return gains @ x - x @ Q @ x / 2


INTERCEPTS = [{"intercept_scaling": 3.0}, {"intercept_scaling": np.inf}, {"fit_intercept": False}]


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("intercept", INTERCEPTS, ids=str)
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_the_objective_is_the_independent_optimum(model, intercept, wide):
    joint = getattr(model, "multi_class", "") == "crammer_singer"
    model = clone(model).set_params(C=2.0, tol=1e-8, **intercept)
    X, y = documents(90, classes=2 + joint) if wide else data_for(model, classes=2 + joint)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    if joint and model.intercept_scaling == np.inf:
        with pytest.raises(ValueError, match="finite intercept_scaling"):
            model.fit(X, y)
        return
    found = objective(model.fit(X, y, weights), X, y, weights)
    assert found == pytest.approx(least_objective(model, X, y, weights), rel=1e-7)


@pytest.mark.parametrize(
    "model",
    [pytest.param(m, marks=STRAY_WARNING if "crammer_singer" in repr(m) else ()) for m in MODELS],
    ids=repr,
)
def test_coefficients_match_scikit_learn(model):
    X, y = data_for(model, 150)
    ours = clone(model).fit(X, y)
    params = {k: v for k, v in model.get_params().items() if k not in OWN}
    theirs = getattr(svm, type(model).__name__)(
        **params | {"tol": 1e-9, "max_iter": 10**7, "random_state": 0}
    ).fit(X, y)
    assert (ours.coef_.shape, ours.intercept_.shape) == (
        theirs.coef_.shape,
        theirs.intercept_.shape,
    )
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)


@pytest.mark.parametrize("intercept", [INTERCEPTS[0], INTERCEPTS[2]], ids=str)
@pytest.mark.parametrize("model", MODELS[:2] + MODELS[3:], ids=repr)
def test_fewer_rows_on_the_margin_than_weights(model, intercept):
    joint = getattr(model, "multi_class", "") == "crammer_singer"
    model = clone(model).set_params(C=20.0, tol=1e-8, **intercept)
    X, y = blobs(70, 60, classes=2 + 2 * joint, shift=6)
    X, weights = X * np.geomspace(0.1, 10, 60), np.linspace(0.5, 2, 70)
    found = objective(model.fit(X, y, weights), X, y, weights)
    assert found == pytest.approx(least_objective(model, X, y, weights), rel=1e-6)


@pytest.mark.parametrize("C", [0.1, 30])
@pytest.mark.parametrize(
    "data",
    [
        lambda: blobs(4000, 40, 3),
        lambda: blobs(300, 400, 3),
        lambda: documents(2500, classes=3),
        lambda: documents(2500, classes=18),
    ],
    ids=["tall", "wide", "sparse", "lanes"],
)
@pytest.mark.parametrize("model", [*MODELS, LinearSVR()], ids=repr)
def test_the_reported_gap_bounds_the_error(model, data, C):
    X, y = data()
    model = clone(model).set_params(C=C).fit(X, y)
    exact = clone(model).set_params(tol=1e-7).fit(X, y)
    assert model.duality_gap_ <= 1e-4
    assert objective(model, X, y) <= (1 + 1e-7 + 1.01 * model.duality_gap_) * objective(exact, X, y)


@pytest.mark.parametrize(("C", "dtype"), [(1, np.float32), (1000, np.float64)])
def test_counts_of_a_few_words_a_row_converge(C, dtype):
    """The dual is ill-conditioned, so this is for conjugate gradients. Some rows are empty."""
    rng = np.random.default_rng(0)
    starts = np.r_[0, rng.integers(0, 30, 2500).cumsum()]
    words = rng.zipf(1.3, starts[-1]) % 5000
    X = sp.csr_array((np.ones(len(words), dtype), words, starts), shape=(2500, 5000))
    y = X @ rng.normal(size=5000) / 5 + rng.normal(size=2500)
    model = LinearSVR(C=C, intercept_scaling=1.0).fit(X, y)
    assert model.duality_gap_ <= model.tol
    # Stored zeros make the rows too long to be sorted by length, which must give the same optimum.
    padded = sp.hstack([X, np.ones((2500, 40), dtype)], format="csr")
    padded.data[padded.indices >= 5000] = 0
    other = clone(model).fit(padded, y)
    assert objective(model, X, y) == pytest.approx(objective(other, padded, y), rel=1e-4)


@pytest.mark.filterwarnings("ignore:Liblinear failed")
@pytest.mark.parametrize("load", [load_breast_cancer, load_wine, load_digits])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_defaults_converge_on_unscaled_data(model, load):
    X, y = load(return_X_y=True)
    if y.max() == 1 and getattr(model, "multi_class", "") == "crammer_singer":
        y = y + (np.arange(len(y)) % 9 == 0)
    model = clone(model).fit(X, y)
    assert model.duality_gap_ <= 1e-4
    if getattr(model, "multi_class", "") != "crammer_singer":
        params = {k: v for k, v in model.get_params().items() if k not in OWN}
        theirs = getattr(svm, type(model).__name__)(**params).fit(X, y)
        assert objective(model, X, y) <= (1 + 1e-4) * objective(model, X, y, fitted=theirs)


def test_the_regression_intercept_is_free_by_default():
    X, y = load_diabetes(return_X_y=True)
    base, moved = LinearSVR(C=10).fit(X, y), LinearSVR(C=10).fit(X, y + 1e7)
    assert_allclose(moved.coef_, base.coef_, atol=1e-3)
    assert_allclose(moved.intercept_, base.intercept_ + 1e7, rtol=0, atol=1e-3)
    assert_allclose(LinearSVR().fit(X, np.full(len(y), 5.0)).predict(X[:2]), 5)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_max_iter_warns(model):
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        assert clone(model).set_params(max_iter=1).fit(*data_for(model, 400)).n_iter_ == 1


@pytest.mark.parametrize(
    "model",
    [
        LinearSVC("l1", "hinge"),
        LinearSVC("l1", dual=True),
        LinearSVC(loss="hinge", dual=False),
        LinearSVR(dual=False),
    ],
    ids=repr,
)
def test_illegal_combinations_are_refused(model):
    with pytest.raises(ValueError, match="Unsupported set of arguments"):
        model.fit(*blobs())


@pytest.mark.parametrize("wrap", [np.array, sp.csr_array])
@pytest.mark.parametrize("rows", [91, 20001])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "params", [{"fit_intercept": False}, {"intercept_scaling": 100.0}], ids=str
)
def test_l1_min_c_is_where_the_model_starts(params, classes, rows, wrap):
    X, y = blobs(rows, classes=classes)
    C = l1_min_c(wrap(X), y, **params)
    assert pytest.approx(svm.l1_min_c(X, y, **params)) == C
    assert l1_min_c(X, y, loss="log", **params) == pytest.approx(4 * C)
    for factor, nonzero in ((1, False), (1.005, True)):
        model = LinearSVC("l1", C=factor * C, **params).fit(wrap(X), y)
        assert (model.coef_.any() or np.any(model.intercept_)) == nonzero


def test_coefficients_are_live_and_may_be_sparse():
    X, y = documents(classes=3)
    model = LinearSVC("l1").fit(X, y)
    expected = model.decision_function(X)
    assert 0 < model.sparsify().coef_.nnz < X.shape[1]
    assert_allclose(model.decision_function(X), expected)
    assert_allclose(model.decision_function(X.toarray()), expected)
    assert_array_equal(model.densify().decision_function(X), expected)
    model.coef_ *= 2
    model.intercept_ = 2 * model.intercept_
    assert_allclose(model.decision_function(X), 2 * expected)
    model.coef_ = model.coef_[:, 1:]
    with pytest.raises(ValueError, match="do not agree"):
        model.predict(X)
    assert LinearSVR(fit_intercept=False).fit(*curve()).intercept_ == 0.0


@pytest.mark.parametrize(("bad", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
@pytest.mark.parametrize("store", [np.array, sp.csr_array])
@pytest.mark.parametrize("classes", [2, 3, 12])
def test_a_bad_value_is_named_even_where_its_weight_is_zero(classes, store, bad, word):
    X, y = blobs(classes=classes)
    X[:, 1] = 0
    model = LinearSVC().fit(X, y)
    assert not model.coef_[:, 1].any()
    X[-1, 1] = bad
    for fitted in (model, clone(model).fit(X[:-1], y[:-1]).sparsify()):
        with pytest.raises(ValueError, match=f"Input X contains {word}"):
            fitted.predict(store(X))


@pytest.mark.parametrize("C", [100, 1000])
def test_barely_separable_rows_take_few_newton_steps(C):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 200))
    y = X[:, 0] + 0.6 * rng.normal(size=500) > 0
    model = LinearSVC(C=C).fit(X, y)
    assert model.n_iter_ < 50
    least = least_objective(model, X, y, np.ones(500))
    assert_allclose(objective(model, X, y), least, rtol=1e-4)


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
@pytest.mark.parametrize("rows", [1800, 5500])
def test_a_tube_that_barely_holds_correlated_rows_converges(loss, rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 160)) @ rng.normal(size=(160, 160))
    y = X @ rng.normal(size=160)
    y /= y.std()
    model = LinearSVR(C=1e4, epsilon=0.1, loss=loss).fit(X, y)
    assert model.n_iter_ < 300
    assert_allclose(abs(model.predict(X) - y).max(), 0.1, rtol=1e-5)


def test_least_squares_takes_one_newton_step():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(500, 25)), rng.normal(size=500)
    assert LinearSVR(C=1000, loss="squared_epsilon_insensitive").fit(X, y).n_iter_ <= 2


def l1_gap(model, X, y, certificate=None):
    """The relative duality gap, to the dual point that this or another model's slacks give."""
    signs = np.where(y, 1, -1)
    duals = 2 * model.C * (1 - signs * (certificate or model).decision_function(X)).clip(min=0)
    duals /= max(1, abs(X.T @ (signs * duals)).max(), model.fit_intercept * abs(signs @ duals))
    return 1 - (duals.sum() - duals @ duals / (4 * model.C)) / objective(model, X, y)


def test_l1_converges_on_wide_sparse_rows_at_a_large_c():
    X = sp.random(3000, 8000, density=0.002, rng=0, format="csr")
    y = np.random.default_rng(0).random(3000) > 0.5
    model = LinearSVC(C=100, penalty="l1", fit_intercept=False).fit(X, y)
    assert model.n_iter_ < 300
    assert l1_gap(model, X, y) < 1e-4


def test_l1_ends_at_the_optimum_of_a_huge_c_while_its_loss_is_still_smoothed():
    rng = np.random.default_rng(0)
    places = np.repeat(np.arange(400), 10), (2500 * rng.random(4000) ** 3).astype(int)
    X = sp.csr_array((rng.random(4000), places), shape=(400, 2500))
    y = X @ rng.normal(size=2500) > 0
    model = LinearSVC(C=1000, penalty="l1", fit_intercept=False).fit(X, y)
    tight = clone(model).set_params(tol=1e-10).fit(X, y)
    assert model.n_iter_ < tight.n_iter_
    assert l1_gap(model, X, y, tight) < 1e-4


def test_l1_finds_columns_that_a_sample_of_tall_rows_misses():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20000, 150))
    y = X[:, :30].sum(axis=1) + rng.normal(size=20000) > 0
    X[:, 100:] = 50 * np.eye(20000, 50)
    y[:50] = ~y[:50]
    model = LinearSVC(penalty="l1").fit(X, y)
    assert l1_gap(model, X, y) < 1e-4
    assert model.coef_[0, 100:].all()


def test_a_constant_target_on_sparse_rows_converges():
    rng, n = np.random.default_rng(5), 3000
    values, columns = rng.normal(size=30 * n), (n * rng.random(30 * n) ** 3).astype(int)
    X = sp.csr_array((values, (np.repeat(np.arange(n), 30), columns)), shape=(n, n))
    model = LinearSVR(loss="squared_epsilon_insensitive").fit(X, np.full(n, 2.0))
    assert model.duality_gap_ == 0
    assert_allclose(model.predict(X), 2)


def test_a_tube_that_holds_every_row_converges():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 300))
    y = X @ rng.normal(size=300) / 14
    model = LinearSVR(C=1000, epsilon=0.2).fit(X, y)
    assert model.duality_gap_ <= model.tol
    assert abs(model.predict(X) - y).max() == pytest.approx(0.2, rel=1e-3)


def test_an_exact_fit_of_unscaled_columns_converges():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 200)) * np.geomspace(0.01, 1000, 200)
    y = X @ rng.normal(size=200) / 2000
    model = LinearSVR(C=1000).fit(X, y)
    assert model.duality_gap_ <= model.tol
    assert_allclose(model.predict(X), y, atol=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_l1_converges_on_standardised_one_hot_codes(seed):
    rng = np.random.default_rng(seed)
    codes = [np.eye(k)[rng.choice(k, 3000, p=rng.dirichlet(np.ones(k)))] for k in (4, 40)]
    X = np.hstack([rng.normal(size=(3000, 6)), *codes])
    y = (X @ rng.normal(size=(50, 7)) + rng.gumbel(size=(3000, 7))).argmax(axis=1)
    X = (X - X.mean(axis=0)) / X.std(axis=0).clip(min=1e-3)
    model = LinearSVC(penalty="l1").fit(X.astype(np.float32), y)
    assert model.duality_gap_ <= model.tol


@pytest.mark.parametrize("columns", [30, 2500])
@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_unsorted_rows_are_used_as_they_are(model, offset, columns, monkeypatch):
    """As scikit-learn's vectorisers leave them."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, columns)) * (rng.random((400, columns)) < 10 / columns)
    y = X @ rng.normal(size=columns) + rng.normal(size=400)
    y = y if isinstance(model, LinearSVR) else np.digitize(y, [-1, 1])
    X[:, [3, 17]] += offset
    order = rng.permutation(columns)
    unsorted = sp.csr_array(X[:, order])
    unsorted = sp.csr_array((unsorted.data, order[unsorted.indices], unsorted.indptr), X.shape)
    assert not unsorted.has_sorted_indices
    expected = clone(model).fit(sp.csr_array(X), y)
    monkeypatch.delattr("oxsvm._native.sorted_rows")
    found = clone(model).fit(unsorted, y)
    assert objective(found, X, y) == pytest.approx(objective(expected, X, y), rel=2e-4)
    assert_allclose(scores(found, unsorted), scores(found, X), atol=1e-6)
