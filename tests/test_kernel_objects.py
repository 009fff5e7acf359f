"""`Kernel`: its parameters, its algebra, and how the estimator's gamma reaches it."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import kernel_matrix
from samples import KERNEL_ESTIMATORS, blobs, dna, documents, scores
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from oxsvm import SVC, Kernel

H, labels = documents(700, 60, classes=5)
H = H.toarray()


@pytest.mark.parametrize("name", ["linear", "poly", "rbf", "sigmoid"])
def test_standard_kernels_are_objects_too(name):
    X, y = blobs()
    params = {} if name == "linear" else {"gamma": 0.2}
    assert_allclose(
        Kernel(name, **params)(X[:9], X), kernel_matrix(X[:9], X, name, **params), atol=1e-13
    )
    assert_array_equal(
        SVC(kernel=Kernel(name, **params)).fit(X, y).dual_coef_,
        SVC(kernel=name, **params).fit(X, y).dual_coef_,
    )


@pytest.mark.parametrize("kind", KERNEL_ESTIMATORS)
def test_sums_products_and_scales(kind):
    chi2, meet, rbf = Kernel("chi2", gamma=1.0), Kernel("intersection"), Kernel("rbf", gamma=0.5)
    kernel = np.float64(0.5) * chi2 + meet * rbf * 2 + Kernel(lambda A, B: A @ B.T)
    gram = 0.5 * chi2(H) + 2 * meet(H) * rbf(H) + H @ H.T
    assert_allclose(kernel(H), gram)
    expected = kind(kernel="precomputed", tol=1e-8).fit(gram, labels)
    assert_allclose(
        scores(kind(kernel=kernel, tol=2e-5).fit(H, labels), H), scores(expected, gram), atol=2e-3
    )


def test_parts_have_searchable_parameters():
    part = Kernel("chi2", gamma=1.0)
    model = SVC(kernel=0.5 * part + part)
    twin = clone(model).set_params(kernel__k1__gamma=3.0, kernel__k1__scale=2.0)
    assert twin.kernel == 2.0 * Kernel("chi2", gamma=3.0) + part
    assert model.get_params()["kernel__k1__gamma"] == 1.0
    assert pickle.loads(pickle.dumps(twin)).kernel == twin.kernel
    assert repr(twin.kernel) == "(2.0 * Kernel('chi2', gamma=3.0) + Kernel('chi2', gamma=1.0))"


def test_grid_search_in_workers_and_a_pipeline():
    X, y = dna(100)
    search = GridSearchCV(
        make_pipeline(SVC(kernel=Kernel("spectrum"))), {"svc__kernel__k": [1, 6]}, n_jobs=2
    )
    assert search.fit(X, y).best_params_ == {"svc__kernel__k": 6}
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), y)


def test_the_estimators_gamma_fills_what_is_unset():
    kernel = Kernel("chi2") + Kernel("rbf", gamma=9.0) * Kernel("rbf")
    filled = SVC(kernel=kernel, gamma=2.0).fit(H, labels).kernel_
    assert [leaf.params["gamma"] for leaf in filled.leaves()] == [2, 9, 2]
    scaled = SVC(kernel=kernel).fit(H, labels).kernel_
    expected = [SVC(kernel="chi2").fit(H, labels).gamma_, 9, SVC().fit(H, labels).gamma_]
    assert [leaf.params["gamma"] for leaf in scaled.leaves()] == expected
    assert kernel.k1.params == {}


@pytest.mark.parametrize(
    "kernel", ["intersection", Kernel("chi2", gamma=1.0), lambda A, B: A @ B.T]
)
def test_an_ignored_gamma_warns(kernel):
    with pytest.warns(UserWarning, match="gamma=2.0 is ignored"):
        SVC(kernel=kernel, gamma=2.0).fit(H[:50], labels[:50])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        SVC(kernel=kernel).fit(H[:50], labels[:50])


@pytest.mark.parametrize("name", ["degree", "coef0"])
def test_an_ignored_degree_or_coef0_warns(name):
    with pytest.warns(UserWarning, match=f"{name}=2 is ignored"):
        SVC(kernel=Kernel("poly") + Kernel("rbf"), **{name: 2}).fit(H[:50], labels[:50])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for kernel in ("poly", "rbf", Kernel("chi2")):
            SVC(kernel=kernel, **{name: 2}).fit(H[:50], labels[:50])


def test_definiteness_is_declared_and_combined():
    assert (2 * Kernel("chi2") * Kernel("rbf") + Kernel("poly")).is_psd
    assert not (Kernel("additive_chi2") * Kernel("rbf")).is_psd
    assert not Kernel("gapped_kmer", max_mismatch=2).is_psd
    assert not Kernel("sigmoid").is_psd


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Kernel("spectrum", size=3), "no parameter 'size'.*'k'"),
        (lambda: Kernel("spectrum").set_params(size=3), "no parameter 'size'"),
        (lambda: Kernel("spectra"), "known ones are .*'spectrum'"),
        (lambda: -1 * Kernel("rbf"), "at least 0"),
        (lambda: Kernel("rbf") + -1, "'constant'.*at least 0"),
        (lambda: Kernel("rbf") ** 0.5, "'exponent'.*an integer"),
        (lambda: Kernel("rbf").rbf("scale"), "'gamma'.*a finite number"),
        (lambda: Kernel("rbf")(H, dtype=int), "float32 or float64"),
        (lambda: (Kernel("rbf") + Kernel("spectrum"))(["A"]), "mixes a string kernel"),
        (lambda: Kernel("rbf")(H, H[:, 1:]), "A has 60 features, but B has 59"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_describe_lists_the_parameters():
    assert "decay=0.5: The weight" in Kernel("subsequence").describe()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_call_computes_each_value_about_once(dtype):
    asked, X = [], blobs(600)[0]

    def counted(A, B):
        asked.append(len(A) * len(B))
        return A @ B.T

    gram = Kernel(counted)(X, dtype=dtype)
    assert gram.dtype == dtype
    assert_allclose(gram, (X @ X.T).astype(dtype), rtol=1e-7, atol=1e-13)
    assert sum(asked) < 0.6 * gram.size
    assert_allclose(Kernel(counted)(X[:50], X, dtype=dtype), gram[:50], rtol=1e-7, atol=1e-13)


def test_a_small_fit_computes_each_value_about_once():
    asked, (X, y) = [], blobs(300, shift=0.2)

    def counted(A, B):
        asked.append(len(A) * len(B))
        return kernel_matrix(A, B, "rbf", gamma=0.3)

    SVC(kernel=counted).fit(X, y)
    assert sum(asked) < 0.75 * len(X) ** 2
