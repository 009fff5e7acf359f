"""Several labels, outputs and quantiles in one fit."""

import io
import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference import kernel_matrix, solve_qp
from samples import dna, scores
from sklearn.base import clone, is_classifier

import oxsvm
from oxsvm import SVC, SVR, Kernel, LinearSVC, LinearSVR, NuSVC, NuSVR

TIGHT = {"tol": 1e-8}
CLASSIFIERS = [
    SVC(**TIGHT),
    SVC(tol=2e-5, C=3, class_weight="balanced"),
    SVC(kernel="linear", **TIGHT),
    SVC(loss="squared_hinge", class_weight={0: 0.5, 1: 2}, **TIGHT),
    LinearSVC(**TIGHT),
    LinearSVC(loss="hinge", class_weight="balanced", tol=1e-9),
    LinearSVC(penalty="l1", **TIGHT),
]
REGRESSORS = [
    SVR(**TIGHT),
    SVR(kernel="linear", **TIGHT),
    SVR(quantile=0.8, tol=2e-5),
    NuSVR(**TIGHT),
    LinearSVR(tol=1e-9),
    LinearSVR(loss="squared_epsilon_insensitive", epsilon=0.1, **TIGHT),
]


def problem(model, rows=150, columns=5, outputs=3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    Y = X @ rng.normal(size=(columns, outputs)) / columns**0.5 + rng.normal(0, 0.4, (rows, outputs))
    if is_classifier(model):
        return X, (np.linspace(0, 1, outputs) < Y).astype(int)
    return X, Y * np.linspace(1, 3, outputs) + 10 * np.arange(outputs)


@pytest.mark.parametrize("shape", [(150, 5, 2), (600, 130, 5), (300, 8, 20)], ids=str)
@pytest.mark.parametrize("model", CLASSIFIERS + REGRESSORS, ids=repr)
def test_each_output_is_its_separate_fit(model, shape):
    X, Y = problem(model, *shape)
    weights = np.arange(len(X)) % 4 / 2
    joint = clone(model).fit(X, Y, weights)
    found = scores(joint, X)
    assert found.shape == joint.predict(X).shape == Y.shape
    for output in range(0, Y.shape[1], 1 + Y.shape[1] // 6):
        alone = clone(model).fit(X, Y[:, output], weights)
        assert_allclose(found[:, output], scores(alone, X), atol=4e-3)
    if is_classifier(model):
        assert_array_equal(joint.predict(X), found > 0)


@pytest.mark.parametrize("model", [LinearSVC(), LinearSVC(loss="hinge"), LinearSVR()], ids=repr)
def test_sparse_outputs_share_passes_whatever_the_threads(model):
    X, Y = problem(model, 400, 3000, 20)
    X = sp.csr_array(np.where(abs(X) > 2.5, X / 20, 0))
    one, three = (clone(model).set_params(n_jobs=n).fit(X, Y) for n in (1, 3))
    assert_array_equal(one.coef_, three.coef_)
    alone = clone(model).set_params(tol=1e-9).fit(X, Y[:, 17])
    assert_allclose(scores(one, X)[:, 17], scores(alone, X), atol=0.05)


@pytest.mark.parametrize("model", [SVC(), SVR(), NuSVR()], ids=repr)
def test_support_vectors_are_stored_once(model):
    X, Y = problem(model)
    model.fit(X, Y)
    assert_array_equal(model.support_, np.unique(model.support_))
    assert model.dual_coef_.any(axis=0).all()
    K = kernel_matrix(X, model.support_vectors_, gamma=model.gamma_)
    assert_allclose(K @ model.dual_coef_.T + model.intercept_, scores(model, X), atol=1e-10)


@pytest.mark.parametrize(
    "kernel",
    ["precomputed", Kernel("spectrum", k=2), Kernel("gapped_kmer", length=5, k=3)],
    ids=str,
)
def test_other_kinds_of_kernel(kernel):
    X, y = dna(60)
    X = Kernel("spectrum", k=2)(X) if kernel == "precomputed" else X
    Y = np.c_[y, np.arange(60) % 3 == 0]
    model = SVC(kernel=kernel, **TIGHT)
    expected = np.transpose([scores(clone(model).fit(X, column), X) for column in Y.T])
    assert_allclose(scores(model.fit(X, Y), X), expected, atol=1e-5)


@pytest.mark.parametrize(
    "container", [sp.csr_matrix, sp.coo_array, pd.DataFrame, np.ndarray.tolist, lambda Y: Y > 0]
)
@pytest.mark.parametrize("model", [SVC(), LinearSVC()], ids=repr)
def test_labels_come_in_any_container(model, container):
    X, Y = problem(model)
    found = clone(model).fit(X, container(Y)).predict(X)
    assert_array_equal(found, clone(model).fit(X, Y).predict(X))
    assert found.dtype.kind == ("b" if getattr(container(Y), "dtype", None) == np.bool_ else "i")


@pytest.mark.parametrize(
    "model",
    [
        SVC(),
        SVC(kernel="linear"),
        LinearSVC(),
        LinearSVC(fit_intercept=False),
        SVC(class_weight="balanced"),
    ],
    ids=repr,
)
def test_a_constant_label_predicts_that_constant(model):
    X, Y = problem(model, outputs=4)
    Y[:, 0], Y[:, 2], Y[0] = 0, 1, 1 - np.array([0, 0, 1, 0])
    model = clone(model).set_params(probability=True).fit(X, Y, np.arange(len(X)) > 0)
    assert (model.predict(100 * X)[:, [0, 2]] == [0, 1]).all()
    assert_allclose(model.predict_proba(100 * X)[:, [0, 2]], [[0, 1]] * len(X), atol=1e-6)


def test_each_label_has_the_probabilities_of_its_separate_fit():
    model = SVC(probability=True, random_state=0, **TIGHT)
    X, Y = problem(model)
    expected = np.transpose([clone(model).fit(X, y).predict_proba(X)[:, 1] for y in Y.T])
    assert_allclose(model.fit(X, Y).predict_proba(X), expected, atol=1e-4)


def test_a_list_of_class_weights_has_one_for_each_label():
    X, Y = problem(SVC(), outputs=2)
    each = [{1: 5}, {0: 3}]
    found = scores(SVC(class_weight=each, **TIGHT).fit(X, Y), X)
    for column, y, own in zip(found.T, Y.T, each, strict=True):
        assert_allclose(column, scores(SVC(class_weight=own, **TIGHT).fit(X, y), X), atol=1e-5)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("epsilon", [0, 0.2])
def test_quantiles_match_an_independent_solve(kernel, epsilon):
    X, y = problem(SVR(), 81, outputs=1)
    quantiles, y, s = [0.1, 0.5, 0.9], y[:, 0], np.repeat([1.0, -1.0], 81)
    model = SVR(kernel=kernel, gamma=0.3, C=2, epsilon=epsilon, quantile=quantiles, **TIGHT)
    K = kernel_matrix(X, X, kernel, gamma=0.3)
    for q, found in zip(quantiles, model.fit(X, y).predict(X).T, strict=True):
        Q, upper = np.block([[K, -K], [-K, K]]), np.repeat([4 * q, 4 * (1 - q)], 81)
        alpha, [b] = solve_qp(Q, epsilon - s * np.tile(y, 2), s, 0, upper)
        assert_allclose(found, K @ (alpha[:81] - alpha[81:]) + b, atol=1e-4)


def test_quantiles_give_a_prediction_interval():
    X, y = problem(SVR(), 6000, 2, 1)
    model = SVR(quantile=[0.1, 0.9], epsilon=0).fit(X[:3000], y[:3000, 0])
    assert_allclose((y[3000:] < model.predict(X[3000:])).mean(axis=0), [0.1, 0.9], atol=0.025)


@pytest.mark.parametrize(
    "model",
    [SVC(probability=True), SVC(kernel="linear"), LinearSVC(probability=True), SVR(), LinearSVR()],
    ids=repr,
)
def test_pickle_and_onnx_hold_several_outputs(model):
    X, Y = problem(model)
    X = X.astype(np.float32)
    model = pickle.loads(pickle.dumps(model.fit(X, Y)))
    session = onnxruntime.InferenceSession(oxsvm.io.to_onnx(model).SerializeToString())
    methods = [
        name for name in ("predict", "decision_function", "predict_proba") if hasattr(model, name)
    ]
    for name, found in zip(methods, session.run(None, {"X": X}), strict=True):
        assert_allclose(found, getattr(model, name)(X), atol=3e-4)


@pytest.mark.parametrize("model", [SVC(), SVR(), LinearSVC(), LinearSVR()], ids=repr)
def test_a_warm_start_follows_a_change_of_outputs(model):
    X, Y = problem(model, outputs=2)
    warm = clone(model).set_params(warm_start=True, **TIGHT)
    for targets in Y, Y[:, 0], Y[:, ::-1], Y, np.c_[Y, Y], Y[:, 1]:
        expected = scores(clone(warm).fit(X, targets), X)
        assert_allclose(scores(warm.fit(X, targets), X), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda X, Y: SVC().fit(X, 2 * Y), "label of 0 or 1, but it holds 2"),
        (lambda X, Y: SVC().fit(X, np.where(Y, np.nan, 0)), "but it holds nan"),
        (lambda X, Y: SVC().fit(X, np.where(Y, "a", "b")), "label of 0 or 1"),
        (lambda X, Y: LinearSVC().fit(X, Y[1:]), "inconsistent numbers of samples"),
        (lambda X, Y: LinearSVC(multi_class="crammer_singer").fit(X, Y), "one class a row"),
        (lambda X, Y: NuSVC().fit(X, Y), "1d array"),
        (lambda X, Y: SVC(class_weight=[{1: 2}]).fit(X, Y), "lists 1 dicts, but y has 3"),
        (lambda X, Y: SVC(class_weight=[{1: 2}]).fit(X, Y[:, 0]), "may be a list only"),
        (lambda X, Y: SVR().fit(X, np.where(Y, np.inf, 0)), r"infinity, first at index \d+, \d"),
        (lambda X, Y: SVR(quantile=[0.1, 0.9]).fit(X, Y), "y must be one column"),
        (lambda X, Y: SVR(quantile=1).fit(X, Y), "'quantile' parameter"),
        (lambda X, Y: oxsvm.io.save_libsvm(SVC().fit(X, Y), io.StringIO()), "several outputs"),
        (lambda X, Y: oxsvm.plot.margins(SVR().fit(X[:, :2], Y), X[:, :2], Y), "several outputs"),
    ],
)
def test_refusals_name_their_cause(act, message):
    with pytest.raises(ValueError, match=message):
        act(*problem(SVC()))
