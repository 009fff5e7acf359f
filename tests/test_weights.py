"""A weight of k is k copies of the row, and a weight of zero is no row."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import STRAY_WARNING, kernel_matrix
from samples import ESTIMATORS, KERNEL_ESTIMATORS, blobs, data_for, scores
from sklearn import svm
from sklearn.base import is_classifier

from oxsvm import SVC, LinearSVC, NuSVC


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_integer_weights_are_repeated_rows(kind):
    X, y = data_for(kind())
    weights = np.random.default_rng(0).integers(0, 4, len(y)) * (1 + 2 * (X[:, 0] > 1))
    params = {"tol": 1e-9} | ({"class_weight": "balanced"} if is_classifier(kind()) else {})
    weighted = kind(**params).fit(X, y, weights)
    repeated = kind(**params).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(scores(weighted, X), scores(repeated, X), atol=1e-6)


@pytest.mark.parametrize("kernel", ["rbf", "precomputed"])
@pytest.mark.parametrize("kind", KERNEL_ESTIMATORS)
def test_support_indexes_the_callers_rows(kind, kernel):
    X, y = data_for(kind())
    kept, given = (
        np.flatnonzero(np.arange(len(y)) % 4),
        X if kernel == "rbf" else kernel_matrix(X, X),
    )
    weights = np.where(np.arange(len(y)) % 4, 1, np.arange(len(y)) % 8 - 4)
    model = kind(kernel=kernel, gamma=1.0, tol=1e-9).fit(given, y, weights)
    expected = kind(gamma=1.0, tol=1e-9).fit(X[kept], y[kept])
    assert_array_equal(model.support_, kept[expected.support_])
    assert_allclose(scores(model, given), scores(expected, X), atol=1e-6)


@pytest.mark.parametrize("kind", [SVC, NuSVC, LinearSVC])
def test_a_class_without_weight_is_gone(kind):
    X, y = blobs(120, classes=4)
    model, expected = (
        kind(class_weight="balanced").fit(X, y, y != 1),
        kind().fit(X[y != 1], y[y != 1]),
    )
    assert model.classes_.tolist() == [0, 2, 3]
    assert_allclose(model.decision_function(X), expected.decision_function(X), atol=1e-6)
    assert_array_equal(model.predict(X), expected.predict(X))
    with pytest.raises(ValueError, match="belong to the same class"):
        kind().fit(X, y, y == 1)


@pytest.mark.parametrize("kind", [SVC, NuSVC])
def test_class_weight_is_a_factor_on_sample_weight(kind):
    X, y = blobs(classes=3)
    by_class = kind(gamma=0.3, class_weight={0: 2, 2: 1.5, 1: 1}).fit(X, y)
    assert_array_equal(by_class.class_weight_, [2, 1, 1.5])
    assert_allclose(
        scores(by_class, X), scores(kind(gamma=0.3).fit(X, y, by_class.class_weight_[y]), X)
    )


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "multi_class", ["ovr", pytest.param("crammer_singer", marks=STRAY_WARNING)]
)
def test_a_linear_class_weight_acts_on_each_of_its_rows(multi_class, classes):
    X, y = blobs(classes=classes)
    params = {
        "class_weight": {0: 3, 1: 0.5},
        "multi_class": multi_class,
        "tol": 1e-9,
        "max_iter": 10**6,
        "random_state": 0,
    }
    by_row = svm.LinearSVC(**params | {"class_weight": None}).fit(X, y, np.array([3, 0.5, 1])[y])
    if multi_class == "crammer_singer":  # scikit-learn ignores its sample weights.
        by_row = svm.LinearSVC(**params).fit(X, y)
    assert_allclose(LinearSVC(**params).fit(X, y).coef_, by_row.coef_, atol=1e-4)


@pytest.mark.parametrize(
    ("weight", "message"),
    [({7: 2}, "not in class_weight"), ({0: np.nan}, "NaN"), ({0: -1}, "at least 0")],
)
def test_bad_class_weights_are_refused(weight, message):
    with pytest.raises(ValueError, match=message):
        SVC(class_weight=weight).fit(*blobs())


def test_an_infeasible_nu_gives_the_largest_that_works():
    X, _ = blobs(70, 20)
    y = np.repeat([0, 1, 2], [10, 20, 40])
    y[-7:] = 1
    with pytest.raises(ValueError, match="nu is infeasible") as caught:
        NuSVC(nu=0.5).fit(X, y)
    largest = float(re.search(r"feasible nu is ([\d.]+\d)", str(caught.value))[1])
    assert largest == pytest.approx(20 / 43, abs=1e-6)
    assert NuSVC(nu=largest).fit(X, y).fit_status_ == 0
    assert NuSVC(nu=0.5, class_weight="balanced").fit(X, y).fit_status_ == 0
