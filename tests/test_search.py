"""Warm starts, SVCCV and SVRCV."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import kernel_matrix
from samples import KERNEL_ESTIMATORS, blobs, curve, data_for, dna, scores
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics import get_scorer, log_loss, make_scorer, precision_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold

from oxsvm import SVC, SVCCV, SVR, SVRCV, Kernel

pytestmark = pytest.mark.filterwarnings("ignore:The best")


@pytest.mark.parametrize("rows", [100, 1500])
@pytest.mark.parametrize("change", ["up", "down", "append", "truncate", "other data"])
@pytest.mark.parametrize("kind", KERNEL_ESTIMATORS)
def test_a_warm_start_reaches_the_cold_optimum(kind, change, rows):
    X, y = data_for(kind(), 2 * rows)
    model = kind(warm_start=True, tol=2e-5).fit(X[:rows], y[:rows])
    name = "nu" if "nu" in model.get_params() else "C"
    model.set_params(**{name: getattr(model, name) * {"up": 1.5, "down": 0.8}.get(change, 1)})
    part = {
        "append": slice(None),
        "truncate": slice(rows // 2),
        "other data": slice(rows, None),
    }.get(change, slice(rows))
    cold = clone(model).fit(X[part], y[part])
    assert_allclose(scores(model.fit(X[part], y[part]), X), scores(cold, X), atol=2e-3)


@pytest.mark.parametrize("kind", KERNEL_ESTIMATORS)
def test_a_warm_start_has_little_left_to_do(kind):
    X, y = data_for(kind(), 1500)
    model = kind(warm_start=True).fit(X, y)
    cold = np.sum(model.n_iter_)
    assert np.sum(model.fit(X, y).n_iter_) < 0.05 * cold


def test_a_warm_start_survives_new_classes():
    X, y = blobs(classes=3)
    model = SVC(warm_start=True).fit(X[y < 2], y[y < 2]).fit(X, y)
    assert_array_equal(model.dual_coef_, SVC().fit(X, y).dual_coef_)


@pytest.mark.parametrize(
    ("search", "plain", "data"),
    [
        (SVCCV(), SVC(), lambda: blobs(600)),
        (
            SVCCV(class_weight="balanced"),
            SVC(class_weight="balanced"),
            lambda: blobs(700, 150, 4, shift=3),
        ),
        (SVCCV(kernel="linear"), SVC(kernel="linear"), lambda: blobs(900, 5, 3)),
        (
            SVCCV(kernel=Kernel("spectrum", k=2)),
            SVC(kernel=Kernel("spectrum", k=2)),
            lambda: dna(400),
        ),
        (SVRCV(epsilons=[0.3, 0.05]), SVR(), lambda: curve(500)),
    ],
)
def test_held_out_scores_are_those_of_separate_fits(search, plain, data):
    X, y = data()
    X = np.array(X)
    grid = {"C": [10.0, 0.1, 1.0]} | ({"gamma": [0.003, 0.03]} if plain.kernel == "rbf" else {})
    grid |= {"epsilon": search.epsilons} if isinstance(plain, SVR) else {}
    folds, checked = list(KFold(3, shuffle=True, random_state=0).split(X)), []

    def compare(model, X_test, y_test):
        train, _ = next(fold for fold in folds if np.array_equal(X[fold[1]], X_test))
        separate = clone(model).set_params(tol=1e-7).fit(X[train], y[train])
        assert_allclose(scores(model, X_test), scores(separate, X_test), atol=2e-3)
        checked.append(model.C)
        return model.score(X_test, y_test)

    search = clone(search).set_params(Cs=grid["C"], gammas=grid.get("gamma"), cv=folds, tol=2e-5)
    expected = GridSearchCV(clone(plain).set_params(tol=1e-7), grid, cv=folds).fit(X, y)
    for scoring in (compare, None):
        results = search.set_params(scoring=scoring).fit(X, y).cv_results_
        assert results["params"] == expected.cv_results_["params"]
        assert_allclose(
            results["mean_test_score"], expected.cv_results_["mean_test_score"], atol=2e-3
        )
    assert len(checked) == 3 * len(results["params"])
    assert search.best_score_ == results["mean_test_score"].max()
    assert pd.DataFrame(results).loc[search.best_index_, "params"] == search.best_params_
    assert_array_equal(
        search.predict(X),
        clone(plain).set_params(tol=2e-5, **search.best_params_).fit(X, y).predict(X),
    )


@pytest.mark.parametrize("shuffle", [False, True])
def test_held_out_values_meet_the_default_tol_beside_a_far_cluster(shuffle):
    X, y = blobs(1500, 30, shift=2.5)
    X[::25] = 0.2 * X[::25] + 40 * np.eye(30)[0]
    folds, errors = list(KFold(5, shuffle=shuffle, random_state=shuffle or None).split(X)), []

    def compare(model, X_test, y_test):
        train, _ = next(fold for fold in folds if np.array_equal(X[fold[1]], X_test))
        separate = clone(model).set_params(tol=1e-7).fit(X[train], y[train])
        errors.append(abs(scores(model, X_test) - scores(separate, X_test)).max())
        return 0.0

    SVCCV(Cs=[0.5, 8, 128, 2048], gammas=[0.1], cv=folds, scoring=compare).fit(X, y)
    assert len(errors) == 20
    assert max(errors) < 3e-3


def test_held_out_rows_do_not_leak():
    X, y = blobs(400, 30, shift=0.0)
    assert SVCCV(Cs=[1e3], gammas=[0.1]).fit(X, y).best_score_ < 0.6


def test_groups_weights_and_named_scoring():
    X, y = blobs(300, classes=3)
    groups, weights = np.arange(300) // 30, np.arange(300) % 4
    search = SVCCV(Cs=[2.0], gammas=[0.2], cv=GroupKFold(3), scoring="f1_macro").fit(
        X, y, weights, groups
    )
    from sklearn.metrics import f1_score

    for i, (train, test) in enumerate(GroupKFold(3).split(X, y, groups)):
        found = SVC(C=2.0, gamma=0.2).fit(X[train], y[train], weights[train]).predict(X[test])
        expected = f1_score(y[test], found, average="macro", sample_weight=weights[test])
        assert search.cv_results_[f"split{i}_test_score"] == pytest.approx([expected])
    assert search.score(X, y) == f1_score(y, search.predict(X), average="macro")


def test_probabilities_and_a_precomputed_kernel():
    X, y = blobs(200)
    params = {"Cs": 3, "probability": True, "scoring": "neg_log_loss", "random_state": 0}
    given = SVCCV(kernel="precomputed", **params).fit(kernel_matrix(X, X), y)
    computed = SVCCV(gammas=[1.0], **params).fit(X, y)
    assert given.best_score_ == pytest.approx(computed.best_score_, abs=1e-3)
    assert_allclose(given.predict_proba(kernel_matrix(X, X)), computed.predict_proba(X), atol=1e-3)
    assert not hasattr(SVCCV(), "predict_proba")


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_the_default_grid_follows_the_scale_of_the_data(kernel):
    X, y = curve(200)
    small, large = SVRCV(kernel=kernel).fit(X, y), SVRCV(kernel=kernel).fit(1024 * X, 500 * y)
    assert small.best_score_ > 0.7
    assert_allclose(large.predict(1024 * X), 500 * small.predict(X), atol=5)


def test_an_optimum_on_the_edge_warns(recwarn):
    X, y = curve(200)
    with pytest.warns(UserWarning, match="best C, 0.01, is on the edge .* larger values to Cs"):
        SVRCV(Cs=[1e-3, 1e-2], gammas=[0.1], epsilons=[0.1]).fit(X, y)
    SVRCV(Cs=[3.0], gammas=[1e-6, 0.1, 1e3], epsilons=[0.1]).fit(X, y)
    assert not recwarn.list


@pytest.mark.parametrize(
    "params", [{"Cs": []}, {"Cs": [-1]}, {"gammas": ["wide"]}, {"scoring": "nonsense"}]
)
def test_a_bad_grid_is_refused(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        SVCCV(**params).fit(*blobs())


@pytest.mark.parametrize("scoring", ["neg_max_error", lambda model, X, y: model.score(X, y)])
def test_a_scorer_without_weights_scores_unweighted(scoring):
    (X, y), weights = curve(200), np.linspace(0.5, 2, 200)
    search = SVRCV(Cs=[1, 10], gammas=[0.1], epsilons=[0.1], scoring=scoring, tol=1e-7)
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        search.fit(X, y, weights)
    for C, found in zip([1, 10], search.cv_results_["mean_test_score"], strict=True):
        model, scorer = SVR(C=C, gamma=0.1, tol=1e-7), get_scorer(scoring)
        expected = [
            scorer(model.fit(X[train], y[train], weights[train]), X[test], y[test])
            for train, test in KFold().split(X)
        ]
        assert found == pytest.approx(np.mean(expected), abs=1e-5)


def test_a_scorer_may_read_a_frames_columns():
    X, y = blobs(200)
    frame, grid = pd.DataFrame(X).add_prefix("x"), {"C": [0.1, 10], "gamma": [0.1]}

    def scoring(model, X, y):
        return np.average(model.predict(X) == y, weights=X["x0"].abs())

    found = SVCCV(Cs=grid["C"], gammas=grid["gamma"], scoring=scoring, tol=1e-7).fit(frame, y)
    expected = GridSearchCV(SVC(tol=1e-7), grid, scoring=scoring).fit(frame, y)
    assert_allclose(found.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])


def test_a_test_fold_without_weight_is_named():
    with pytest.raises(ValueError, match="test samples all have zero weight"):
        SVRCV().fit(*curve(100), sample_weight=np.arange(100) >= 20)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("params", "Cs"),
    [
        ({"kernel": "linear"}, [1e-4, np.inf]),
        ({"kernel": "sigmoid", "coef0": -1}, [0.1, 10, 1000]),
        ({"max_iter": 20}, [0.1, 1, 10]),
    ],
    ids=["after the weights", "indefinite", "cut short"],
)
def test_no_solve_of_a_path_leaves_its_mark_on_the_next(params, Cs):
    X = np.random.default_rng(0).normal(size=(600 if np.inf in Cs else 250, 5))
    X = X[abs(X[:, 0] - 1) > 0.1]
    y, gammas = X[:, 0] > 1, None if np.inf in Cs else [2.0]
    found = SVCCV(Cs=Cs, gammas=gammas, cv=3, scoring="roc_auc", **params).fit(X, y)
    expected = GridSearchCV(SVC(gamma=2.0, **params), {"C": Cs}, cv=3, scoring="roc_auc").fit(X, y)
    assert_allclose(*(s.cv_results_["mean_test_score"] for s in (found, expected)), atol=1e-3)


@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_probabilities_are_calibrated_on_the_searchs_own_groups(scoring):
    rng, who = np.random.default_rng(0), np.repeat(np.arange(700), 10)
    centres = rng.normal(size=(700, 20))
    X = centres[who] + 0.2 * rng.normal(size=(7000, 20))
    y = (centres[:, 0] + rng.normal(size=700) > 0)[who]
    search = SVCCV(Cs=[1], gammas=[0.05], cv=GroupKFold(5), probability=True, scoring=scoring)
    search.fit(X[:2000], y[:2000], groups=who[:2000])
    assert log_loss(y[2000:], search.predict_proba(X[2000:])) < 0.7
    assert search.best_score_ > -0.7


@pytest.mark.parametrize("wanted", [False, True, "other"])
def test_a_scorer_gets_the_metadata_that_it_requests(wanted):
    X, y = blobs(400, shift=0.5)
    params = {"sample_weight": 1 + 2.0 * y} | ({"other": 3.0 - 2 * y} if wanted == "other" else {})
    with config_context(enable_metadata_routing=True):
        scorer = make_scorer(precision_score).set_score_request(sample_weight=wanted)
        plain = SVC(gamma=0.1, tol=1e-6).set_fit_request(sample_weight=True)
        found = SVCCV(Cs=[1], gammas=[0.1], tol=1e-6, scoring=scorer).fit(X, y, **params)
        expected = GridSearchCV(plain, {"C": [1]}, scoring=scorer).fit(X, y, **params)
    assert found.best_score_ == pytest.approx(expected.best_score_)


def test_scorers_and_splitters_get_the_users_containers():
    class ByIndex(KFold):
        def split(self, X, y, groups):
            assert X.index.equals(y.index)
            yield np.flatnonzero(X["a"].index < 150), np.flatnonzero(y.index >= 150)

    def scorer(model, X, y, sample_weight):
        assert list(X.index) == list(y.index) == list(sample_weight.index) == list(range(150, 190))
        return model.score(X, y)

    X, y = curve()
    X = pd.DataFrame(X, range(100, 190), list("abcd"))
    y, weights = pd.Series(y, X.index), pd.Series(1.0, X.index)
    assert SVRCV(Cs=[1], cv=ByIndex(), scoring=scorer).fit(X, y, weights).best_score_ > 0.5
