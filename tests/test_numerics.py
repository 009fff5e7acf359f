"""Awkward scales and degenerate data get the right answer, or say that there is none."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference import kernel_matrix, kkt_gap, reference_scores, solve_qp
from samples import ESTIMATORS, blobs, curve, data_for, documents, scores
from scipy.optimize import LinearConstraint, minimize
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from oxsvm import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM

SHIFT_INVARIANT = [
    *(kind() for kind in (SVC, NuSVC, SVR, NuSVR, OneClassSVM)),
    *(kind(kernel="linear") for kind in (SVC, NuSVC, SVR, NuSVR)),
    LinearSVC(intercept_scaling=np.inf),
    LinearSVC(intercept_scaling=np.inf, penalty="l1"),
    LinearSVR(),
]


@pytest.mark.parametrize("wrap", [np.array, sp.csr_array])
@pytest.mark.parametrize("rows", [80, 1200])
@pytest.mark.parametrize("offset", [1e6, 1.7e9])
@pytest.mark.parametrize("model", SHIFT_INVARIANT, ids=repr)
def test_a_huge_offset_changes_nothing(model, offset, rows, wrap):
    X, y = data_for(model, rows, classes=2)
    X, model = X + offset - offset, clone(model).set_params(tol=1e-6)
    expected = scores(model.fit(X, y), X)
    assert_allclose(scores(model.fit(wrap(X + offset), y), wrap(X + offset)), expected, atol=1e-3)


@pytest.mark.parametrize("offset", [1e6, 1.7e9])
@pytest.mark.parametrize(
    "params", [{}, {"loss": "hinge"}, {"multi_class": "crammer_singer"}, {"penalty": "l1"}], ids=str
)
def test_a_huge_offset_frees_a_penalised_intercept(params, offset):
    # A column that is constant but for tiny noise serves as an intercept at no cost.
    X, y = blobs(200)
    found = LinearSVC(**params).fit(np.c_[X + 3, offset + 1e-3 * X[:, :2] ** 2], y)
    expected = LinearSVC(intercept_scaling=1e4, **params).fit(X + 3, y)
    assert_allclose(found.coef_[:, :4], expected.coef_, atol=2e-3)


@pytest.mark.parametrize("wrap", [np.array, sp.csr_array])
def test_clusters_far_apart_keep_their_own_distances(wrap):
    X, y = blobs(400, 60)
    X *= np.arange(60) < 4
    X[:, 0] += 1e8 * (np.arange(400) // 100)
    model = SVC(gamma=0.5).fit(wrap(X), y)
    assert kkt_gap(model, X, y) <= 1e-3
    expected = (
        kernel_matrix(X, X[model.support_], gamma=0.5) @ sp.csr_array(model.dual_coef_).toarray()[0]
    )
    assert_allclose(model.decision_function(wrap(X)), expected + model.intercept_, atol=1e-6)


@pytest.mark.parametrize("rows", [80, 3000])
@pytest.mark.parametrize(
    "model",
    [
        SVC(kernel="linear"),
        SVR(kernel="linear"),
        LinearSVC(),
        LinearSVC(loss="hinge"),
        LinearSVC(penalty="l1"),
        LinearSVC(multi_class="crammer_singer"),
        LinearSVR(),
        LinearSVR(loss="squared_epsilon_insensitive"),
    ],
    ids=repr,
)
def test_columns_may_differ_in_scale_by_1e9(model, rows):
    # Past about 1e4 a column's weight is as good as unpenalised, so the scores stop changing.
    X, y = data_for(model, rows)
    model = clone(model).set_params(tol=1e-7)
    mild, wild = X * [1e4, 1, 1, 1], X * [1e9, 1, 1, 1]
    assert_allclose(scores(model.fit(wild, y), wild), scores(model.fit(mild, y), mild), atol=2e-3)


@pytest.mark.parametrize("params", [{}, {"loss": "hinge"}], ids=str)
def test_a_wide_sparse_problem_survives_an_unscaled_column(params):
    X, y = documents(1500)
    column = np.random.default_rng(0).normal(size=(1500, 1)) + y[:, None]
    mild, wild = (sp.hstack([X, scale * column], format="csr") for scale in (1e2, 1e7))
    found = [scores(LinearSVC(tol=1e-8, **params).fit(Z, y), Z) for Z in (mild, wild)]
    assert_allclose(*found, atol=2e-3)


def test_large_polynomial_values():
    X, y = blobs(300, shift=4)
    large = SVC(kernel="poly", gamma=1e8, C=1e-24).fit(X, y)
    assert_allclose(scores(large, X), scores(SVC(kernel="poly", gamma=1.0).fit(X, y), X), atol=0.05)
    assert kkt_gap(large, X, y) <= 1e-3


@pytest.mark.parametrize("rows", [40, 600])
@pytest.mark.parametrize(
    "model", [SVC(C=100), SVC(kernel="linear"), LinearSVC(), LinearSVC(loss="hinge")], ids=repr
)
def test_duplicates_with_opposite_labels_score_zero(model, rows):
    X, y = blobs(rows)
    assert_allclose(scores(model.fit(np.r_[X, X], np.r_[y, 1 - y]), X), 0, atol=2e-2)


@pytest.mark.parametrize("kind", [SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVR])
def test_constant_columns_change_nothing(kind):
    X, y = data_for(kind())
    model, padded = (
        kind(tol=1e-8, **({} if kind is LinearSVR else {"gamma": 0.3})),
        np.c_[X, np.full((90, 2), [0, 7])],
    )
    assert_allclose(scores(model.fit(padded, y), padded), scores(model.fit(X, y), X), atol=1e-5)


@pytest.mark.parametrize("kind", [SVC, LinearSVC, SVR, LinearSVR])
def test_data_with_no_variance_predicts_the_majority(kind):
    assert_allclose(kind().fit(np.zeros((9, 2)), [0, 0] + [1] * 7).predict([[0, 0]]), 1, atol=0.11)


@pytest.mark.parametrize(
    "model", [SVC(C=100, gamma=1.0), NuSVC(gamma=1.0), LinearSVC(C=100)], ids=repr
)
def test_300_classes_some_of_one_sample(model):
    rng = np.random.default_rng(0)
    y = np.r_[np.arange(300), np.arange(150)]
    X = rng.normal(size=(300, 30))[y] + 0.01 * rng.normal(size=(450, 30))
    assert_array_equal(model.fit(X, y).predict(X), y)


@pytest.mark.parametrize("kind", [NuSVC, NuSVR, OneClassSVM])
def test_nu_of_one_is_the_limit_of_smaller_ones(kind):
    X, y = data_for(kind(), classes=2)
    found = scores(kind(nu=1, tol=1e-8).fit(X, y), X)
    assert_allclose(found, scores(kind(nu=1 - 1e-7, tol=1e-8).fit(X, y), X), atol=1e-4)


@pytest.mark.parametrize("rows", [60, 400])
def test_a_tiny_one_class_nu_finds_the_enclosing_boundary(rows):
    X = np.random.default_rng(0).random((rows, 2))
    K, model = kernel_matrix(X, X, gamma=2), OneClassSVM(nu=1e-9, gamma=2).fit(X)
    alpha, [level] = solve_qp(K, np.zeros(rows), np.ones(rows), 1, np.inf)
    assert_allclose(model.score_samples(X) / model.offset_, K @ alpha / -level, atol=3e-3)


def test_a_tiny_margin_is_found_to_tol():
    X, y = blobs(300, 3, shift=0.5)
    model = NuSVC(nu=0.25, gamma=0.5).fit(X, y)
    assert model.margin_[0] < 0.01
    assert_allclose(
        scores(model, X),
        reference_scores(model, kernel_matrix(X, X, gamma=0.5), y, np.ones(300)),
        atol=0.03,
        rtol=0.01,
    )


@pytest.mark.parametrize("rows", [60, 1500])
def test_a_zero_margin_has_no_answer(rows):
    X, y = blobs(rows, 2, shift=0.1)
    with pytest.raises(ValueError, match="margin is zero"):
        NuSVC(nu=0.1, kernel="linear").fit(X, y)


def test_one_pair_without_a_margin_leaves_the_others():
    X, y = blobs(90, 2, classes=3, shift=0.1)
    X[y == 2] += 9
    with pytest.warns(ConvergenceWarning, match=r"\(0, 1\): the margin is zero"):
        model = NuSVC(nu=0.1, kernel="linear").fit(X, y)
    assert_array_equal(model.predict(X) == 2, y == 2)


@pytest.mark.parametrize("rows", [40, 600])
@pytest.mark.parametrize(
    "params", [{"kernel": "poly", "degree": 400, "gamma": 100.0}, {"kernel": "linear"}, {}], ids=str
)
def test_overflow_is_a_value_error(params, rows):
    X, y = blobs(rows)
    with pytest.raises(ValueError, match=r"not finite|overflow"):
        SVC(**params).fit(X * (1 if "degree" in params else 1e200), y)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_overflow_is_never_a_silent_nan(kind):
    X, y = data_for(kind())
    model = kind(**({} if kind.__name__.startswith("Linear") else {"kernel": "poly"})).fit(
        X * 1e-2, y * 1e3
    )
    with pytest.raises(ValueError, match="overflow"):
        model.predict(np.array([[1, 1, 1, 1], [1, -1, -1, 1], [1, 1, -1, -1]]) * 1.79e308)
    with pytest.raises(ValueError, match=r"not finite|overflow"):
        kind().fit(X * 1e200, y)


@pytest.mark.parametrize("rows", [60, 700])
@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_a_hard_margin_on_inseparable_data_ends(kernel, rows):
    X, y = blobs(rows, 2, shift=0.5)
    with pytest.warns(ConvergenceWarning, match="gap of .* unless the data are separable"):
        model = SVC(C=np.inf, kernel=kernel, coef0=1).fit(X, y)
    assert model.fit_status_ == 1
    assert model.score(X, y) >= SVC(kernel=kernel, coef0=1, C=100).fit(X, y).score(X, y) - 0.02


@pytest.mark.parametrize(("kind", "least"), [(SVC, 0.85), (SVR, 0.55)])
@pytest.mark.parametrize("rows", [200, 1000])
def test_a_stall_on_raw_columns_leaves_a_useful_model_and_its_true_gap(kind, least, rows):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 100, (rows, 1))
    y = X[:, 0] + rng.normal(0, 16, rows)
    y = y > 50 if kind is SVC else y
    with pytest.warns(ConvergenceWarning, match="cannot converge"):
        model = kind(C=100, kernel="poly", degree=4, gamma=0.96).fit(X, y)
    assert model.score(X, y) > least
    assert model.kkt_gap_ == pytest.approx(kkt_gap(model, X, y), rel=0.01)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("columns", [1, 2, 30])
@pytest.mark.parametrize("offset", [1e3, 1e6, 1.7e9])
def test_l1_reaches_its_optimum_on_offset_columns(offset, columns, fit_intercept):
    X, y = blobs(150, 30)
    X, centre = X + offset - offset, offset * (np.arange(30) < columns)
    model = LinearSVC(penalty="l1", fit_intercept=fit_intercept, tol=1e-6).fit(X + centre, y)
    # The same problem on centred columns: the score at the centre, w = u - v, b = p - q, slack.
    signs, unit = 2.0 * y - 1, np.eye(len(y))
    margins = np.c_[signs, signs[:, None] * X, -signs[:, None] * X, np.zeros((len(y), 2)), unit]
    tie = np.r_[-1, centre, -centre, fit_intercept, -1.0 * fit_intercept, 0 * y] / offset
    best = minimize(
        lambda v: (v[1:63].sum() + v[63:] @ v[63:], np.r_[0, np.ones(62), 2 * v[63:]]),
        np.r_[np.zeros(63), np.ones(len(y))],
        jac=True,
        method="SLSQP",
        bounds=[(None, None)] + [(0, None)] * (62 + len(y)),
        constraints=[LinearConstraint(margins, 1), LinearConstraint(tie, 0, 0)],
        options={"ftol": 1e-10, "maxiter": 500},
    )
    slack = np.maximum(0, 1 - signs * model.decision_function(X + centre))
    found = abs(model.coef_).sum() + np.sum(abs(model.intercept_)) + slack @ slack
    assert found == pytest.approx(best.fun, rel=1e-5)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("nu", [0.001, 0.01, 0.3])
@pytest.mark.parametrize(("rows", "columns"), [(60, 30), (500, 8), (6000, 3)])
def test_one_class_rejects_at_most_the_share_nu(rows, columns, nu, kernel):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(rows, columns)) + 1, rng.integers(1, 4, rows)
    for samples in X, np.tile(X[0], (rows, 1)):
        model = OneClassSVM(nu=nu, kernel=kernel).fit(samples, sample_weight=weights)
        assert np.average(model.predict(samples) == -1, weights=weights) <= nu
        free = model.support_[model.dual_coef_[0] < weights[model.support_] * (1 - 1e-9)]
        assert model.decision_function(samples)[free].max(initial=0) <= model.tol


def test_a_hopeless_scale_ends_and_names_the_column():
    X, y = curve(200)
    with pytest.raises(ValueError, match=r"scale.* constant.* column 2"):
        SVR(kernel="poly", gamma=1.0, coef0=1.0).fit(X * [1, 1, 1e7, 1], y)


def test_a_vanishing_margin_is_refused_long_before_the_iteration_limit():
    X, y = blobs(1500, 2, shift=0.8)
    with pytest.raises(ValueError, match=r"no solution at nu=0\.1"):
        NuSVC(nu=0.1, max_iter=400_000).fit(X, y)


@pytest.mark.filterwarnings("ignore:The solver cannot converge")
@pytest.mark.parametrize(("rows", "seed", "tol"), [(4090, 0, 1e-16), (20_000, 1, 1e-10)])
def test_a_tol_near_rounding_error_leaves_no_sample_asleep(rows, seed, tol):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 4))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * rng.normal(size=rows) > 0
    assert kkt_gap(SVC(C=100, tol=tol).fit(X, y), X, y) < 1e-8


def test_slow_progress_with_a_kernel_of_low_rank_is_no_stall():
    X = np.random.default_rng(1).normal(size=(6000, 1))
    y = np.sin(2 * X[:, 0]) + 0.3 * X[:, 0] ** 2
    model = NuSVR(kernel="poly", degree=2, C=1000, nu=0.9).fit(X, y)
    assert model.kkt_gap_ <= model.tol


@pytest.mark.parametrize(
    ("model", "shape", "noise"),
    [
        (SVR(kernel="poly", degree=2, C=1000), (6000, 1), 0),
        (SVC(kernel="poly", coef0=1, C=1000, tol=1e-6), (6000, 3), 0.5),
        (SVR(C=1e4), (2500, 1), 0.1),
    ],
    ids=["singular-face", "thousands-free", "beyond-single-precision"],
)
def test_a_kernel_of_low_rank_with_a_large_c_converges_in_few_updates(model, shape, noise):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape)
    y = np.sin(2 * X[:, 0]) + 0.3 * X[:, -1] ** 2 + noise * rng.normal(size=len(X))
    y = y > 0.3 if isinstance(model, SVC) else y
    assert kkt_gap(model.fit(X, y), X, y) <= 1.5 * model.tol
    assert model.n_iter_ < 300_000
