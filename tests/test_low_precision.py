"""The routes in lower precision, on data built to defeat them."""

import logging
import pickle
import re

import numpy as np
import pytest
import scipy.sparse as sp
from reference import kernel_matrix, kkt_gap

from oxsvm import SVC, SVR, OneClassSVM

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
KINDS = ["plain", "offset", "outliers", "heavy", "copies", "codes", "pixels", "sparse"]


def awkward(kind, columns, rows=1200):
    rng = np.random.default_rng(columns)
    X = rng.normal(size=(rows, 6)) @ rng.normal(size=(6, columns)) / 3
    X += rng.normal(size=X.shape) / 2
    target = X[:, 0] + np.sin(2 * X[:, 1]) + rng.normal(0, 0.5, rows)
    match kind:
        case "offset":
            X += 1e3 * rng.normal(size=columns)
        case "outliers":
            X[::50] *= 300
        case "heavy":
            X *= abs(rng.standard_t(2, (rows, 1)))
        case "copies":
            X[::2] = X[rng.integers(0, 3, rows // 2)]
        case "codes":
            X = ((X > 0) - rng.random(columns)) / rng.uniform(0.3, 1, columns)
        case "pixels":
            X = np.clip(np.round(60 * X + 128), 0, 255) / 255
        case "sparse":
            X[abs(X) < 1.2] = 0
    return X.astype(np.float32), target


def on_the_boundary(model, X):
    """Points between rows of different labels, ever closer to where the label changes."""
    labels = model.predict(X)
    other = np.array([np.argmax(labels != label) for label in labels[:60]])
    near, far, found = X[:60].astype(float), X[other].astype(float), []
    for _ in range(30):
        found.append(middle := (near + far) / 2)
        same = (model.predict(middle) == labels[:60])[:, None]
        near, far = np.where(same, middle, near), np.where(same, far, middle)
    return np.vstack(found)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("columns", [8, 128])
@pytest.mark.parametrize(
    ("classes", "params"),
    [(2, {}), (2, {"C": 1e3}), (6, {"C": 10}), (2, {"kernel": "poly", "coef0": 1})],
    ids=str,
)
def test_labels_are_those_of_the_float64_scores(kind, columns, classes, params):
    X, target = awkward(kind, columns)
    y = np.searchsorted(np.quantile(target, np.arange(1, classes) / classes), target)
    model = SVC(decision_function_shape="ovo", max_iter=200_000, **params).fit(X, y)
    queries = np.vstack([X, on_the_boundary(model, X), X[:50] * 1e3, X[:50] * 1e20])
    queries = queries[: -50 if "kernel" in params else None]
    for rows in queries, queries.astype(np.float32):
        scores = model.decision_function(rows.astype(float))
        if classes == 2:
            expected = scores >= 0
        else:
            first, second = np.triu_indices(classes, 1)
            winners = np.where(scores > 0, first, second)
            expected = (winners[..., None] == np.arange(classes)).sum(axis=1).argmax(axis=1)
        np.testing.assert_array_equal(model.predict(rows), expected)
    single = model.decision_function(rows)
    np.testing.assert_allclose(single, scores, rtol=0, atol=1e-4)
    np.testing.assert_array_equal(np.sign(single), np.sign(scores))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("columns", [8, 128])
@pytest.mark.parametrize(("C", "scale"), [(1, 1), (300, 1), (1, 1e-4), (1, 1e6)])
def test_regression_is_within_a_share_of_the_targets_scale(kind, columns, C, scale):
    X, y = awkward(kind, columns)
    model = SVR(C=C * scale, epsilon=0.1 * scale, tol=1e-3 * scale, max_iter=200_000)
    model.fit(X[:900], scale * y[:900])
    exact = model.predict(X.astype(float))
    np.testing.assert_allclose(model.predict(X), exact, rtol=0, atol=1e-4 * scale * y.std())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("C", [1, 100])
def test_the_gap_of_wide_rows_is_true(kind, C):
    X, target = awkward(kind, 128, rows=4500)
    model = SVC(C=C).fit(X, target > 0)
    assert kkt_gap(model, X.astype(float), target > 0) <= model.tol


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("kind", ["plain", "pixels", "sparse"])
def test_a_rows_score_does_not_depend_on_its_batch(kind, container):
    X, y = awkward(kind, 128)
    X[-20:] += np.float32(0.001)
    X = container(X)
    predict = SVR().fit(X[:900], y[:900]).predict
    alone = np.concatenate([predict(X[[row]]) for row in range(1100, 1200)])
    np.testing.assert_array_equal(predict(X)[1100:], alone)


def test_each_route_runs_and_settles_most_rows(caplog):
    X, y = awkward("plain", 128)
    classifier, regressor = SVC().fit(X, y > 0), SVR().fit(X, y)
    calls = [
        (classifier.predict, X.astype(float), "Rounded"),
        (OneClassSVM(nu=0.1).fit(X[:900]).predict, X[900:], "Rounded"),
        (classifier.decision_function, X, "Single"),
        (regressor.predict, X, "Single"),
    ]
    for call, rows, route in calls:
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "oxsvm"):
            call(rows)
        left = re.search(rf"prediction: {route} leaves (\d+) of", caplog.text)
        assert int(left[1]) < 0.1 * len(rows)


@pytest.mark.parametrize(("offset", "routes"), [(1, ["Rounded", "Single"]), (3, ["Single"])])
def test_single_precision_settles_what_integers_leave_in_doubt(caplog, offset, routes):
    X, y = awkward("plain", 128)
    X, y = X.astype(float) + offset, np.sin(9 * y) > 0
    model = SVC(C=100, kernel="poly", gamma=1 / 128).fit(X, y)
    X = np.vstack([X, on_the_boundary(model, X)])
    with caplog.at_level(logging.DEBUG, "oxsvm"):
        labels = model.predict(X)
    found = re.findall(r"prediction: (\w+) leaves (\d+) of", caplog.text)
    assert [route for route, _ in found] == routes
    assert 0 < int(found[-1][1]) <= len(X) - len(y)
    np.testing.assert_array_equal(labels, model.decision_function(X) >= 0)


@pytest.mark.parametrize("dtype", [np.float64, np.uint8])
def test_other_input_keeps_float64_scores(dtype):
    X, y = awkward("pixels", 128)
    X = (X * 255).astype(np.uint8)
    model = SVR().fit(X, y)
    K = kernel_matrix(X / 1.0, model.support_vectors_.astype(float), "rbf", gamma=model.gamma_)
    expected = K @ model.dual_coef_[0] + model.intercept_
    np.testing.assert_allclose(model.predict(X.astype(dtype)), expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_support_vectors_keep_their_dtype(dtype, container):
    X, y = awkward("sparse", 8)
    model = pickle.loads(pickle.dumps(SVC().fit(container(X.astype(dtype)), y > 0)))
    assert model.support_vectors_.dtype == dtype
