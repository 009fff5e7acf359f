"""Shapley values against the sum over all coalitions, and the parts of a sequence's score."""

from itertools import product
from math import comb

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import shap
from numpy.testing import assert_allclose, assert_array_equal
from samples import ESTIMATORS, KERNEL_ESTIMATORS, blobs, data_for, dna, scores
from sklearn import preprocessing
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from oxsvm import SVC, SVR, Kernel, LinearSVC, explain
from oxsvm.explain import _shapley


def by_coalitions(score, X, background):
    width = X.shape[1]
    worth = {
        own: np.mean([score(np.where(own, X, row)) for row in background], axis=0)
        for own in product([0, 1], repeat=width)
    }
    values = [
        sum(
            (worth[(*own[:j], 1, *own[j + 1 :])] - worth[own]) / width / comb(width - 1, sum(own))
            for own in worth
            if not own[j]
        )
        for j in range(width)
    ]
    return np.stack(values, axis=1), worth[(0,) * width]


MODELS = [
    *(kind(kernel=name) for kind in KERNEL_ESTIMATORS for name in ("rbf", "laplacian", "linear")),
    *(kind() for kind in ESTIMATORS[-2:]),
    SVC(gamma=30.0),
    SVR(epsilon=99),
    SVR(quantile=[0.2, 0.8]),
]


@pytest.mark.parametrize(("width", "classes"), [(1, 2), (4, 3), (7, 2)])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_values_are_the_sum_over_all_coalitions(model, width, classes):
    X, y = data_for(model, 60, width, classes)
    model.set_params(**{"nu": 0.8} if hasattr(model, "nu") else {}).fit(X, y)
    found = explain.shapley(model, X[:18], X[20:23])
    values, base = by_coalitions(lambda rows: scores(model, rows), X[:18], X[20:23])
    assert_allclose(found.values, values, atol=1e-10)
    assert_allclose(found.base_values, base, atol=1e-10)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("factor", [1, 30])
def test_wide_rows_add_up_and_need_few_nodes(kernel, factor, monkeypatch):
    X, y = blobs(100, 500)
    X[:, :5] = np.random.default_rng(0).standard_cauchy((100, 5))
    model = SVC(kernel=kernel, gamma=factor / 500).fit(X, y)
    found = explain.shapley(model, X[:3], X[10:14])
    assert_allclose(found.values.sum(axis=1) + found.base_values, scores(model, X[:3]), atol=1e-11)
    exact = _shapley._quadrature(250, 500)
    monkeypatch.setattr(_shapley, "_quadrature", lambda *_: exact)
    assert_allclose(found.values, explain.shapley(model, X[:3], X[10:14]).values, atol=1e-11)


@pytest.mark.parametrize(
    "step",
    [
        preprocessing.StandardScaler(),
        make_pipeline(SimpleImputer(), preprocessing.PowerTransformer(), SelectKBest(k=3)),
        make_column_transformer(
            (preprocessing.RobustScaler(), ["d", "b"]), ("drop", ["a"]), remainder="passthrough"
        ),
    ],
)
def test_a_pipeline_is_explained_in_its_own_columns(step):
    X, y = blobs()
    frame = pd.DataFrame(X * [1, 10, 100, 1000], columns=list("abcd"))
    model = make_pipeline(step, SVC()).fit(frame, y)
    found = explain.shapley(model, frame[:5], frame[5:9])
    values, _ = by_coalitions(
        lambda rows: model.decision_function(pd.DataFrame(rows, columns=frame.columns)),
        *np.split(frame[:9].to_numpy(), [5]),
    )
    assert_allclose(found.values, values, atol=1e-10)
    assert found.feature_names == list("abcd")
    assert_array_equal(found.data, frame[:5])


def test_shap_estimates_the_same_and_takes_the_result():
    X, y = blobs(classes=3)
    model = SVC(decision_function_shape="ovo").fit(sp.csr_array(X), np.array(list("abc"))[y])
    found = explain.shapley(model, sp.csr_array(X[:4]), X[4:14]).to_shap()
    expected = shap.KernelExplainer(model.decision_function, X[4:14])(X[:4], silent=True)
    assert_allclose(found.values, expected.values, atol=1e-8)
    assert_allclose(found.base_values, expected.base_values)
    assert found[0, :, "a against c"].shape == (4,)


def test_threads_change_no_bit():
    X, y = blobs(600, 12)
    one, two = (explain.shapley(SVC(n_jobs=n).fit(X, y), X[:9], X[:50]).values for n in (1, 2))
    assert_array_equal(one, two)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (SVC(kernel="poly"), "'poly'.*KernelExplainer"),
        (SVC(kernel=Kernel("rbf").on([0])), "KernelExplainer"),
        (make_pipeline(PCA(), SVC()), "PCA.*KernelExplainer"),
        (make_pipeline(preprocessing.Normalizer(), LinearSVC()), "Normalizer"),
    ],
)
def test_other_models_are_refused(model, message):
    X, y = blobs()
    with pytest.raises(ValueError, match=message):
        explain.shapley(model.fit(X, y), X, X)


KMER_KERNELS = [
    Kernel("spectrum", k=5),
    Kernel("spectrum", k=2, normalize=False),
    Kernel("mismatch", k=5),
    Kernel("gapped_kmer", length=6, k=4, reverse_complement=True),
    Kernel("gapped_kmer", length=6, k=4, kernel_type=2, max_mismatch=3),
    0.5 * Kernel("spectrum", k=5) + Kernel("mismatch", k=5) + Kernel("spectrum", k=4),
]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("kernel", KMER_KERNELS, ids=str)
def test_positions_add_up_to_the_score(kernel, classes):
    strings = dna(90)[0]
    model = SVC(kernel=kernel).fit(strings, np.arange(90) % classes)
    new = [*strings[:3], "acgtNNacgtacgtaN", "AC", ""]
    found = explain.positions(model, new)
    assert [len(own) for own in found] == list(map(len, new))
    totals = [own.sum(axis=0) for own in found]
    assert_allclose(totals, scores(model, new) - model.intercept_, atol=1e-9)


@pytest.mark.parametrize("kernel", KMER_KERNELS[2:4], ids=str)
def test_the_motif_stands_out(kernel):
    strings, y = dna(200)
    model = SVC(kernel=kernel).fit(strings, y)
    assert 10 <= np.mean(explain.positions(model, strings[1::2]), axis=0).argmax() < 18
    assert explain.kmers(model, top=1)[0][0] in "GATTACAG CTGTAATC"


@pytest.mark.parametrize("form", [str, str.encode, tuple, str.lower])
@pytest.mark.parametrize("name", ["spectrum", "mismatch"])
def test_the_kmers_weights_give_the_score(name, form):
    strings, y = dna(40)
    model = SVC(kernel=Kernel(name, k=4, normalize=False)).fit(list(map(form, strings)), y)
    pairs = explain.kmers(model, top=None)
    assert [weight for _, weight in pairs] == sorted(dict(pairs).values(), reverse=True)
    assert [w for _, w in explain.kmers(model)] == [weight for _, weight in pairs[:20]]
    new = dna(1, seed=5)[0][0]
    windows = [(str if form is str.lower else form)(new[i : i + 4]) for i in range(len(new) - 3)]
    total = sum(dict(pairs).get(window, 0) for window in windows)
    assert_allclose(total + model.intercept_, scores(model, [form(new)]))


def test_what_is_no_sum_over_kmers_is_refused():
    strings, y = dna(30)
    for kernel in Kernel("subsequence"), Kernel("gapped_kmer", kernel_type=3):
        with pytest.raises(ValueError, match="a sum over k-mers"):
            explain.positions(SVC(kernel=kernel).fit(strings, y), strings)
    with pytest.raises(ValueError, match="one of the 3 scores"):
        explain.kmers(SVC(kernel="spectrum").fit(strings, np.arange(30) % 3))


def test_values_follow_the_order_of_the_frame_that_is_explained():
    X, y = blobs()
    frame, scaler = pd.DataFrame(X, columns=list("abcd")), preprocessing.StandardScaler()
    model = make_pipeline(make_column_transformer((scaler, ["a", "b", "c"])), SVC()).fit(frame, y)
    usual, turned = (explain.shapley(model, X[:5], X) for X in (frame, frame[["c", "b", "a"]]))
    assert_array_equal(turned.values, usual.values[:, 2::-1])
    assert turned.feature_names == ["c", "b", "a"]
