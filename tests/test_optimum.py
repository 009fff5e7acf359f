"""The five formulations reach the optimum that an independent solver and scikit-learn find."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import kernel_matrix, kkt_gap, reference_scores
from samples import KERNEL_ESTIMATORS, blobs, curve, data_for, dense, documents, one_hot, scores
from sklearn import svm
from sklearn.base import clone

from oxsvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

MODELS = [
    SVC(C=3),
    SVC(C=3, loss="squared_hinge"),
    NuSVC(nu=0.6),
    SVR(C=3),
    NuSVR(C=3, nu=0.4),
    OneClassSVM(nu=0.3),
]
KERNELS = [
    {"kernel": "rbf", "gamma": 0.3},
    {"kernel": "poly", "gamma": 0.3, "coef0": 1.0, "degree": 2},
    {"kernel": "linear"},
]


@pytest.mark.parametrize("rows", [70, 300])
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda k: k["kernel"])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_scores_match_an_independent_qp(model, kernel, rows):
    X, y = data_for(model, rows, classes=2)
    X += 1.5 * isinstance(model, OneClassSVM)
    weights = np.random.default_rng(1).uniform(0.5, 2, rows)
    model = clone(model).set_params(tol=1e-8, **kernel).fit(X, y, weights)
    assert model.kkt_gap_ <= 1e-8
    assert_allclose(
        scores(model, X),
        reference_scores(model, kernel_matrix(X, X, **kernel), y, weights),
        atol=2e-5,
    )


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "kernel", [*KERNELS[:2], {"kernel": "sigmoid", "gamma": 0.01}], ids=lambda k: k["kernel"]
)
@pytest.mark.parametrize("kind", KERNEL_ESTIMATORS)
def test_fitted_attributes_match_scikit_learn(kind, kernel, sparse):
    X, y = data_for(kind(), 120, columns=25, classes=4)
    X = sp.csr_matrix(X) if sparse else X
    ours = kind(tol=1e-9, **kernel).fit(X, y)
    theirs = getattr(svm, kind.__name__)(tol=1e-9, **kernel).fit(X, y)
    for name in ("support_", "n_support_", "support_vectors_", "dual_coef_", "intercept_"):
        a, b = getattr(ours, name), getattr(theirs, name)
        assert (type(a), a.dtype, a.shape) == (type(b), b.dtype, b.shape), name
        assert_allclose(dense(a), dense(b), atol=1e-4 * abs(b).max(), err_msg=name)
    assert (ours.shape_fit_, ours.fit_status_, type(ours.n_iter_)) == (
        X.shape,
        0,
        type(theirs.n_iter_),
    )
    new = data_for(kind(), 50, columns=25, seed=1)[0]
    assert_allclose(ours.predict(new), theirs.predict(new), atol=1e-4)
    if hasattr(ours, "decision_function"):
        assert_allclose(ours.decision_function(new), theirs.decision_function(new), atol=1e-3)
    assert_allclose(scores(ours, new), scores(theirs, new), atol=1e-3)


@pytest.mark.parametrize("kind", KERNEL_ESTIMATORS)
def test_large_problems_match_scikit_learn(kind):
    X, y = data_for(kind(), 5000, classes=2)
    params = {"nu": 0.3} if "nu" in kind().get_params() else {}
    ours, theirs = (
        kind(**params).fit(X, y),
        getattr(svm, kind.__name__)(tol=1e-5, **params).fit(X, y),
    )
    assert_allclose(scores(ours, X[:500]), scores(theirs, X[:500]), atol=5e-3)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        pytest.param(SVC(C=10), lambda: blobs(6000, 5), id="blocks"),
        pytest.param(SVC(C=10), lambda: blobs(1500, 5, classes=3), id="rows on demand"),
        pytest.param(SVC(C=10), lambda: blobs(1500, 300), id="cached rows"),
        pytest.param(SVC(C=10, cache_size=0.5), lambda: blobs(1500, 300), id="evicted rows"),
        pytest.param(SVC(C=10), lambda: documents(900, classes=6), id="matrix"),
        pytest.param(SVR(C=10), lambda: documents(900), id="two sides in the matrix"),
        pytest.param(SVC(C=10), lambda: one_hot(5000), id="sets"),
        pytest.param(SVR(C=1e3, gamma=0.1), lambda: curve(4500), id="Newton steps"),
        pytest.param(SVC(C=10, cache_size=1), lambda: documents(1500), id="cached sparse rows"),
        pytest.param(
            SVC(kernel="sigmoid", gamma=0.5, coef0=1), lambda: blobs(1000), id="indefinite"
        ),
        pytest.param(SVC(kernel="linear"), lambda: blobs(5000, 6, classes=3), id="weights"),
        pytest.param(SVC(kernel="linear"), lambda: documents(1500), id="wide linear"),
        pytest.param(SVR(C=10), lambda: curve(5000), id="regression"),
        pytest.param(SVR(kernel="linear"), lambda: curve(3000), id="linear regression"),
    ],
)
def test_every_route_meets_tol_in_float64(model, data):
    X, y = data()
    gap = kkt_gap(model.fit(X, y), X, y)
    assert gap <= model.tol
    assert model.kkt_gap_ == pytest.approx(gap, abs=0.5 * model.tol)


def heavy_tails(rows=1500):
    """Mostly small values, and a few columns that run into the thousands."""
    X, y = blobs(rows, 10)
    X[:, :3] = np.round(np.exp(2 + 1.6 * X[:, :3]))
    return X, y


@pytest.mark.parametrize(
    ("model", "data"),
    [
        pytest.param(SVC(C=1e4), lambda: blobs(5000, 12, shift=2.0), id="C=1e4"),
        pytest.param(SVC(C=1e3, gamma=0.5), lambda: blobs(5000, 3), id="C=1e3"),
        pytest.param(SVC(C=10, gamma=0.01), heavy_tails, id="large gamma times norm"),
    ],
)
def test_single_precision_does_not_leak_into_the_answer(model, data):
    X, y = data()
    assert kkt_gap(model.fit(X, y), X, y) <= 1.5 * model.tol


@given(
    rows=st.integers(4, 400),
    columns=st.integers(1, 12),
    classes=st.integers(2, 4),
    C=st.sampled_from([0.01, 1, 100]),
    kernel=st.sampled_from(["rbf", "poly", "linear", "sigmoid"]),
    regression=st.booleans(),
    rounded=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_any_fit_is_a_kkt_point(rows, columns, classes, C, kernel, regression, rounded, seed):
    X, y = curve(rows, columns, seed) if regression else blobs(rows, columns, classes, seed)
    X = X.round() if rounded else X
    model = (SVR if regression else SVC)(C=C, kernel=kernel).fit(X, y)
    assert kkt_gap(model, X, y) <= 1.5 * model.tol


def test_hard_margin_is_half_the_distance_between_the_hulls():
    X, y = [[0, 0], [0, 2], [-1, 1], [3, 1], [5, 0]], [0, 0, 0, 1, 1]
    model = SVC(C=np.inf, kernel="linear", tol=1e-9).fit(X, y)
    assert_allclose(model.margin_, [1.5])
    assert_allclose(model.coef_, [[2 / 3, 0]], atol=1e-8)
    assert_array_equal(model.support_, [0, 1, 3])


@pytest.mark.parametrize("kind", KERNEL_ESTIMATORS)
def test_margin_and_gamma_follow_their_definitions(kind):
    X, y = data_for(kind(), classes=2)
    model = kind().fit(X, y)
    assert model.gamma_ == pytest.approx(1 / (X.shape[1] * X.var()))
    beta, vectors = model.dual_coef_[0], model.support_vectors_
    assert_allclose(
        model.margin_, (beta @ kernel_matrix(vectors, vectors, gamma=model.gamma_) @ beta) ** -0.5
    )


@pytest.mark.parametrize("kind", [SVC, NuSVC, SVR])
def test_linear_weights_give_the_scores(kind):
    X, y = data_for(kind())
    model = kind(kernel="linear").fit(X, y)
    assert_allclose(scores(model, X), (X @ model.coef_.T + model.intercept_).squeeze())
    assert_allclose(model.margin_, 1 / np.linalg.norm(model.coef_, axis=1))
    assert not model.coef_.flags.writeable
    assert not hasattr(kind().fit(X, y), "coef_")


def test_a_wide_tube_leaves_no_support_vectors():
    X, y = curve()
    model = SVR(epsilon=100).fit(X, y)
    assert model.dual_coef_.shape == (1, 0)
    assert_allclose(model.predict(X[:2]), (y.min() + y.max()) / 2)


@pytest.mark.parametrize("break_ties", [False, True])
def test_tied_votes_go_as_in_scikit_learn(break_ties):
    X, y = blobs(120, 2, classes=6, shift=0.5)
    grid = np.random.default_rng(0).normal(size=(2000, 2))
    ours = SVC(tol=1e-9, break_ties=break_ties).fit(X, y)
    assert_array_equal(
        ours.predict(grid), svm.SVC(tol=1e-9, break_ties=break_ties).fit(X, y).predict(grid)
    )
    assert (ours.predict(grid) == ours.decision_function(grid).argmax(axis=1)).all() == break_ties


@pytest.mark.parametrize("columns", [1, 2, 3])
def test_many_rows_in_few_dimensions(columns):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 4, size=(20_000, columns))
    y = np.floor(X + rng.normal(scale=0.05, size=X.shape)).sum(axis=1) % 2
    model = SVC(C=10, gamma=4).fit(X, y)
    assert kkt_gap(model, X, y) <= 1.5 * model.tol
    assert np.array_equal(SVC(C=10, gamma=4, n_jobs=1).fit(X, y).dual_coef_, model.dual_coef_)


@pytest.mark.parametrize("seed", range(3))
def test_a_far_cluster_among_farther_outliers(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(3000, 10))
    y = (X[:, 0] > 0).astype(int)
    X[50:62], y[50:62] = 0.1 * X[50:62] + 38 * np.eye(10)[1], np.arange(12) % 2
    X[12:20] += 44 * np.eye(10)[2:]
    model = SVC(C=100, gamma=0.1).fit(X, y)
    assert kkt_gap(model, X, y) <= 1.5 * model.tol
