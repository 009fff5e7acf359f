import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs
from sklearn import svm
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss

from oxsvm import SVC, NuSVC


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("kind", [SVC, NuSVC])
def test_log_loss_is_as_good_as_scikit_learns(kind, classes, kernel):
    X, y = blobs(4000, 10, classes, shift=2)
    params = {"kernel": kernel, "probability": True, "random_state": 0}
    ours, theirs = (
        k(**params).fit(X[:1000], y[:1000]) for k in (kind, getattr(svm, kind.__name__))
    )
    found = ours.predict_proba(X[1000:])
    assert_allclose(found.sum(axis=1), 1)
    assert_allclose(ours.predict_log_proba(X[1000:]), np.log(found))
    assert log_loss(y[1000:], found) < 1.02 * log_loss(y[1000:], theirs.predict_proba(X[1000:]))
    assert np.median(abs(ours.probA_ / theirs.probA_ - 1)) < 0.15


def test_the_folds_do_not_see_their_own_rows():
    # The model memorises this noise, so scores that leaked would look certain.
    X, y = blobs(400, 50, shift=0.0)
    model = SVC(C=100, probability=True, random_state=0).fit(X, y)
    assert model.score(X, y) == 1
    assert abs(model.predict_proba(X) - 0.5).max() < 0.2


@pytest.mark.parametrize("seed", range(8))
def test_a_higher_score_never_means_a_lower_probability(seed):
    X, y = blobs(30, 40, shift=0.0, seed=seed)
    model = SVC(probability=True, random_state=seed).fit(X, y)
    assert (np.diff(model.predict_proba(X)[np.argsort(model.decision_function(X)), 1]) >= 0).all()


def test_the_seed_affects_the_probabilities_alone():
    X, y = blobs(classes=3)
    a, again, b = (SVC(probability=True, random_state=seed).fit(X, y) for seed in (0, 0, 1))
    assert_array_equal(a.predict_proba(X), again.predict_proba(X))
    assert (a.probA_ != b.probA_).any()
    assert_array_equal(a.dual_coef_, SVC().fit(X, y).dual_coef_)


@pytest.mark.parametrize("kind", [SVC, NuSVC])
def test_tiny_classes_get_probabilities(kind):
    found = (
        kind(probability=True).fit([[0], [1], [3], [3.5]], [0, 1, 2, 2]).predict_proba([[0], [9]])
    )
    assert_allclose(found.sum(axis=1), 1)


def test_predict_proba_follows_the_parameter():
    model = SVC().fit(*blobs())
    assert not hasattr(model, "predict_proba")
    assert model.probA_.shape == (0,)
    with pytest.raises(NotFittedError, match="probability=False"):
        model.set_params(probability=True).predict_proba([[0] * 4])


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("classes", [2, 3])
def test_class_weights_leave_probabilities_calibrated(classes):
    X, y = blobs(12_000, 6, classes, shift=2)
    kept = (y == 0) | (np.random.default_rng(0).random(len(y)) < 0.08)
    X, y = X[kept], y[kept]
    params = {"class_weight": "balanced", "probability": True, "random_state": 0}
    ours, theirs = (
        kind(**params).fit(X[:2000], y[:2000]).predict_proba(X[2000:]) for kind in (SVC, svm.SVC)
    )
    assert log_loss(y[2000:], ours) < 1.03 * log_loss(y[2000:], theirs)


def test_small_weights_give_only_proportions():
    X, y = blobs(400)
    plain = SVC(probability=True, random_state=0, tol=1e-6).fit(X, y)
    light = SVC(C=400, probability=True, random_state=0, tol=1e-6).fit(X, y, np.full(400, 1 / 400))
    assert_allclose(light.predict_proba(X), plain.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("sizes", [[1, 1], [1] * 8, [2, 2, 2], [2, 3, 4], [1, 2, 3]], ids=str)
def test_a_few_rows_a_class_still_give_probabilities(sizes, kernel):
    rng, y = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    X = 5 * rng.normal(size=(len(sizes), 16))[y] + rng.normal(size=(len(y), 16))
    model = SVC(kernel=kernel, C=10, probability=True, random_state=0).fit(X, y)
    assert_array_equal(model.predict_proba(X).argmax(axis=1), y)
    assert model.predict_proba(X).max() < 0.9
