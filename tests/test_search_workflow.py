"""Preprocessors, held-out scores, growing grids, and the linear models' searches."""

import itertools
import pickle
import tracemalloc

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference import kernel_matrix
from samples import blobs, curve, dna, scores
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import get_scorer, log_loss
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    LeaveOneOut,
    ShuffleSplit,
    cross_val_predict,
)
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from test_linear import objective
from test_outputs import problem

import oxsvm
from oxsvm import SVC, SVCCV, SVR, SVRCV, Kernel, LinearSVC, LinearSVCCV, LinearSVR, LinearSVRCV

pytestmark = pytest.mark.filterwarnings("ignore:The best")
CS, FOLDS = [3.0, 0.03, 0.3], KFold(3, shuffle=True, random_state=0)
SEARCHES = [
    (SVCCV(gammas=[0.05, 0.2]), SVC(), "roc_auc_ovr"),
    (SVRCV(gammas=[0.05], epsilons=[0.1, 0.4]), SVR(), "neg_mean_absolute_error"),
    (LinearSVCCV(), LinearSVC(), "f1_macro"),
    (LinearSVCCV(loss="hinge", class_weight="balanced"), LinearSVC(), "f1_macro"),
    (LinearSVCCV(penalty="l1"), LinearSVC(), "f1_macro"),
    (LinearSVRCV(epsilons=[0.0, 0.3]), LinearSVR(), "neg_mean_absolute_error"),
]


@pytest.mark.parametrize("preprocessor", [None, StandardScaler()], ids=["plain", "scaled"])
@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize(("search", "plain", "metric"), SEARCHES, ids=repr)
def test_a_search_is_grid_search_over_the_pipeline(search, plain, metric, outputs, preprocessor):
    X, y = blobs(150, 5, 3) if is_classifier(plain) else curve(150)
    X, y = (X, y) if outputs == 1 else problem(plain)
    metric = {"roc_auc_ovr": "f1_macro" if outputs == 1 else "roc_auc"}.get(metric, metric)
    search = clone(search).set_params(Cs=CS, cv=FOLDS, preprocessor=preprocessor, tol=1e-9)
    own = search.get_params(deep=False)
    plain = clone(plain).set_params(**{k: own[k] for k in own.keys() & plain.get_params().keys()})
    grid = {
        f"svm__{name}": own[f"{name}s"] for name in ("C", "epsilon", "gamma") if f"{name}s" in own
    }
    pipeline = Pipeline([("preprocessor", preprocessor), ("svm", plain)])
    for scoring in None, metric, get_scorer(metric):
        expected = GridSearchCV(pipeline, grid, cv=FOLDS, scoring=scoring).fit(X, y)
        search.set_params(scoring=scoring).fit(X, y)
        assert_allclose(*(s.cv_results_["mean_test_score"] for s in (search, expected)), atol=1e-3)
    pipeline.set_params(**{f"svm__{name}": value for name, value in search.best_params_.items()})
    method = "decision_function" if is_classifier(plain) else "predict"
    held_out = cross_val_predict(pipeline, X, y, cv=FOLDS, method=method)
    assert_allclose(search.held_out_scores_, held_out, atol=2e-3)
    restored = pickle.loads(pickle.dumps(search))
    assert_allclose(scores(restored, X), scores(pipeline.fit(X, y), X), atol=1e-6)


@pytest.mark.parametrize("kind", [SVCCV, LinearSVCCV])
def test_the_preprocessor_sees_no_held_out_row_and_is_fitted_once_a_fold(kind):
    sizes = []

    class Counted(SelectKBest):
        def fit(self, X, y):
            sizes.append(len(X))
            return super().fit(X, y)

    X, y = np.random.default_rng(0).normal(size=(100, 3000)), np.arange(100) % 2
    assert kind(preprocessor=Counted(k=20)).fit(X, y).best_score_ < 0.7
    assert sorted(sizes) == [80] * 5 + [100]


def test_a_preprocessor_takes_text_and_frames():
    texts, y = dna(90)
    vectoriser = TfidfVectorizer(analyzer="char", ngram_range=(2, 3))
    search = LinearSVCCV(Cs=[1], preprocessor=vectoriser).fit(texts, y)
    pipeline = make_pipeline(vectoriser, LinearSVC()).fit(texts, y)
    assert_array_equal(search.coef_, pipeline[-1].coef_)
    assert search.score(texts, y) == pipeline.score(texts, y)
    X, y = blobs()
    frame = pd.DataFrame(X).add_prefix("x")
    scaler = StandardScaler().set_output(transform="pandas")
    search = SVCCV(Cs=2, gammas=2, preprocessor=scaler, scoring="roc_auc").fit(frame, y)
    assert list(search.feature_names_in_) == list(frame)


def test_rows_that_no_fold_tests_have_no_held_out_score():
    (X, y), cv = blobs(), ShuffleSplit(3, test_size=0.2, random_state=0)
    tested = np.isin(np.arange(len(y)), [test for _, test in cv.split(X)])
    assert_array_equal(np.isfinite(SVCCV(Cs=1, gammas=1, cv=cv).fit(X, y).held_out_scores_), tested)


@pytest.mark.parametrize(
    ("kernel", "grid", "data"),
    [
        (Kernel("spectrum"), {"k": [1, 4, 2]}, lambda: dna(120)),
        (Kernel("poly", gamma=0.2), {"degree": [1, 2], "coef0": [0.5, 2]}, blobs),
        (Kernel("rbf", gamma=0.1) + 1 * Kernel("linear"), {"k2__scale": [1e-3, 1]}, blobs),
    ],
    ids=["strings", "standard", "combined"],
)
def test_the_kernels_own_parameters(kernel, grid, data):
    (X, y), shared = data(), {"cv": FOLDS, "scoring": "roc_auc"}
    found = SVCCV(Cs=CS, kernel=kernel, kernel_grid=grid, tol=1e-8, **shared).fit(X, y)
    whole = {"C": CS} | {f"kernel__{name}": values for name, values in grid.items()}
    expected = GridSearchCV(SVC(kernel=kernel, tol=1e-8), whole, **shared).fit(X, y)
    assert found.cv_results_["params"] == expected.cv_results_["params"]
    assert_allclose(*(s.cv_results_["mean_test_score"] for s in (found, expected)), atol=1e-3)
    best = clone(expected.estimator).set_params(**found.best_params_).fit(X, y)
    assert_allclose(scores(found, X), scores(best, X), atol=1e-5)


def test_a_parameter_that_the_kernel_lacks_is_refused():
    with pytest.raises(ValueError, match="no parameter 'k'"):
        SVCCV(kernel_grid={"k": [3]}).fit(*blobs())


def test_only_the_default_grid_grows(recwarn):
    X = np.random.default_rng(0).uniform(-1, 1, (500, 1))
    y = X[:, 0] + np.sin(40 * X[:, 0]) + np.sin(20 * X[:, 0])
    grown = SVRCV(Cs=[1], epsilons=[0.01]).fit(X, y)
    gammas = grown.cv_results_["param_gamma"]
    assert grown.best_score_ > 0.9
    assert 6 < len(gammas) <= 9
    assert_allclose(gammas[1:] / gammas[:-1], 4)
    assert SVRCV(Cs=[1], gammas=6, epsilons=[0.01]).fit(X, y).best_score_ < 0.7
    assert "edge of the grid" in str(recwarn[-1].message)


def test_growth_is_bounded_and_then_warns():
    X = np.random.default_rng(0).normal(size=(60, 3))
    search = LinearSVRCV(epsilons=[0], scoring=lambda model, X, y: model.C)
    with pytest.warns(UserWarning, match="best C, .* is on the edge"):
        assert len(search.fit(X, X[:, 0]).cv_results_["params"]) == 10


def test_an_expensive_kernels_values_are_computed_once():
    counts = []

    def kernel(A, B):
        counts.append(len(A) * len(B))
        return kernel_matrix(A, B, gamma=0.1)

    SVCCV(Cs=CS, kernel=kernel).fit(*blobs(700))
    assert sum(counts) < 0.6 * 700**2


@pytest.mark.parametrize("scoring", [None, "roc_auc"])
def test_a_search_copies_neither_a_gram_matrix_nor_wide_rows(scoring):
    X, y = blobs(1500)
    K, wide = kernel_matrix(X, X, gamma=0.1), np.random.default_rng(0).normal(size=(40, 50_000))
    tracemalloc.start()
    try:
        SVCCV(Cs=CS, kernel="precomputed", scoring=scoring).fit(K, y)
        assert tracemalloc.get_traced_memory()[1] < K.nbytes / 5
        SVCCV(Cs=CS, kernel="linear", cv=FOLDS if scoring else LeaveOneOut(), scoring=scoring).fit(
            wide, y[:40]
        )
        # The refit's support vectors are one copy.
        assert tracemalloc.get_traced_memory()[1] < 1.3 * wide.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", [SVCCV, LinearSVCCV])
def test_a_search_that_runs_out_of_time_keeps_a_model(kind):
    X, y = blobs(600)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        search = kind(max_time=1e-9).fit(X, y)
    assert np.isnan(search.cv_results_["mean_test_score"]).any()
    assert search.predict(X).shape == y.shape


def test_coef_is_for_linear_models():
    X, y = blobs()
    search = SVCCV(Cs=[1], kernel="linear").fit(X, y)
    assert_array_equal(search.coef_, SVC(kernel="linear").fit(X, y).coef_)
    assert not hasattr(SVCCV(Cs=[1], gammas=[1]).fit(X, y), "coef_")


@pytest.mark.parametrize(
    ("classes", "multi_class"), list(itertools.product([2, 4], ["ovr", "crammer_singer"]))
)
def test_linear_probabilities_are_calibrated_on_held_out_rows(classes, multi_class):
    X, y = blobs(3300, 150, classes, shift=1.5)
    model = LinearSVC(probability=True, multi_class=multi_class, random_state=0).fit(
        X[:300], y[:300]
    )
    found = model.predict_proba(X[300:])
    assert_allclose(found.sum(axis=1), 1)
    # The training rows are separated, so calibrating on them would do far worse than a constant.
    assert log_loss(y[300:], found) < np.log(classes)
    assert_array_equal(
        scores(model, X), scores(LinearSVC(multi_class=multi_class).fit(X[:300], y[:300]), X)
    )
    session = onnxruntime.InferenceSession(oxsvm.io.to_onnx(model).SerializeToString())
    assert_allclose(
        session.run(["probabilities"], {"X": X[300:].astype("f4")})[0], found, atol=1e-5
    )


def test_linear_probabilities_from_very_few_rows():
    found = LinearSVC(probability=True).fit([[-1], [1]], [0, 1]).predict_proba([[-1], [1]])
    assert 0.5 < found[0, 0] < 0.9
    assert 0.5 < found[1, 1] < 0.9


def test_a_linear_search_scores_probabilities():
    X, y = blobs(300, classes=3)
    search = LinearSVCCV(Cs=2, probability=True, scoring="neg_log_loss", random_state=0).fit(X, y)
    assert search.best_score_ == pytest.approx(-log_loss(y, search.predict_proba(X)), abs=0.1)


@pytest.mark.parametrize("change", ["none", "C", "append", "truncate", "flip"])
@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize(
    "model",
    [LinearSVC(), LinearSVC(loss="hinge"), LinearSVC(penalty="l1"), LinearSVR(intercept_scaling=1)],
    ids=repr,
)
def test_a_linear_warm_start_reaches_the_cold_optimum(model, wide, change):
    X, y = problem(model, 4000, 3000 if wide else 30, 1)
    X, y = sp.csr_array(np.where(abs(X) > 2.5, X / 20, 0)) if wide else X, y[:, 0]
    model = clone(model).set_params(warm_start=True).fit(X[:3000], y[:3000])
    cold_iterations, rows = model.n_iter_, {"append": 4000, "truncate": 2000}.get(change, 3000)
    X, y = X[:rows], 1 - y[:rows] if change == "flip" else y[:rows]
    model.set_params(C=3 if change == "C" else 1).fit(X, y)
    assert objective(model, X, y) == pytest.approx(
        objective(clone(model).fit(X, y), X, y), rel=1.1e-4
    )
    assert change != "none" or model.n_iter_ < cold_iterations
    assert len(pickle.dumps(model)) < model.coef_.nbytes + 2000
