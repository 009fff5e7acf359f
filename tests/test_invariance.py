"""What affects only the speed must not move the answer."""

import json

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference import kernel_matrix, kkt_gap
from samples import (
    KERNEL_ESTIMATORS,
    blobs,
    curve,
    data_for,
    dense,
    dna,
    documents,
    one_hot,
    scores,
)
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from oxsvm import SVC, SVCCV, SVR, Kernel, LinearSVC, LinearSVR, NuSVC, OneClassSVM, _native
from oxsvm._boundary.control import Budget


@pytest.mark.parametrize("change", [{"shrinking": False}, {"cache_size": 0.01}, {"cache_size": 3}])
@pytest.mark.parametrize("columns", [4, 200])
@pytest.mark.parametrize("kind", KERNEL_ESTIMATORS)
def test_speed_settings_do_not_move_the_optimum(kind, columns, change):
    X, y = data_for(kind(), 900, columns, classes=2)
    expected = scores(kind(tol=1e-7).fit(X, y), X)
    assert_allclose(scores(kind(tol=1e-7, **change).fit(X, y), X), expected, atol=1e-5)
    assert_allclose(scores(kind(tol=1e-4, **change).fit(X, y), X), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (SVC(C=10), lambda: blobs(6000, 5)),
        (SVC(probability=True, random_state=0), lambda: blobs(2500, 200, classes=5)),
        (SVC(cache_size=1), lambda: documents(2400, classes=3)),
        (SVC(), lambda: documents(900, classes=3)),
        (SVC(kernel="linear"), lambda: blobs(9000, 8)),
        (SVC(kernel=Kernel("subsequence")), lambda: dna(400)),
        (NuSVC(), lambda: blobs(5000)),
        (SVR(), lambda: curve(5000)),
        (SVR(C=10), lambda: curve(15_000, 6)),
        (SVR(C=1e3), lambda: curve(4500)),
        (OneClassSVM(), lambda: blobs(5000)),
        (LinearSVC(), lambda: documents(3000, classes=19)),
        (LinearSVC(loss="hinge"), lambda: blobs(20000, 10, classes=3)),
        (LinearSVC(penalty="l1"), lambda: documents(2000, classes=3)),
        (LinearSVC(multi_class="crammer_singer"), lambda: blobs(5000, 10, classes=5)),
        (LinearSVR(), lambda: curve(20000, 50)),
    ],
    ids=lambda value: "" if callable(value) else repr(value),
)
def test_threads_do_not_change_a_bit(model, data):
    X, y = data()
    fits = [clone(model).set_params(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2, 5)]
    for fit in fits[1:]:
        for name in {"dual_coef_", "coef_", "intercept_", "n_iter_", "probA_"} & vars(fit).keys():
            assert_array_equal(dense(getattr(fit, name)), dense(getattr(fits[0], name)))
        assert_array_equal(scores(fit, X), scores(fits[0], X))


@pytest.mark.filterwarnings("ignore:The best")
def test_threads_do_not_change_a_bit_of_a_search():
    X, y = blobs(900, 40)

    def total_score(model, X, y):
        return model.decision_function(X).sum()

    search = SVCCV(Cs=[0.1, 3, 100], gammas=[0.003, 0.03], scoring=total_score)
    found = [search.set_params(n_jobs=n).fit(X, y).cv_results_ for n in (1, 2, 3)]
    for results in found[1:]:
        assert_array_equal(results["mean_test_score"], found[0]["mean_test_score"])


@pytest.mark.parametrize("density", [0.05, 0.9])
@pytest.mark.parametrize("rows", [100, 1200])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid"])
def test_storage_does_not_change_a_bit(kernel, rows, density):
    X, y = blobs(rows, 100, classes=3)
    X *= np.random.default_rng(0).random(X.shape) < density
    expected = SVC(kernel=kernel).fit(X, y)
    for stored in (sp.csr_array(X), np.asfortranarray(X)):
        model = SVC(kernel=kernel).fit(stored, y)
        assert_array_equal(dense(model.dual_coef_), expected.dual_coef_)
        assert_array_equal(scores(model, stored), scores(expected, X))


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("kind", KERNEL_ESTIMATORS)
def test_small_problems_agree_however_the_kernel_is_given(kind, kernel):
    X, y = data_for(kind())
    X = X.round(1) + 2
    expected = kind(kernel=kernel, gamma=1.0).fit(X, y)
    precomputed = kind(kernel="precomputed").fit(kernel_matrix(X, X, kernel), y)
    function = kind(kernel=lambda A, B: kernel_matrix(A, B, kernel)).fit(X, y)
    for model in (precomputed, function):
        assert_array_equal(model.support_, expected.support_)
        assert_allclose(model.dual_coef_, expected.dual_coef_, atol=1e-7)
    assert_allclose(
        scores(precomputed, kernel_matrix(X[:9], X, kernel)), scores(expected, X[:9]), atol=1e-7
    )


def pixels():
    X, y = blobs(400, 300, classes=3, shift=6)
    return (40 * X + 128).clip(0, 255).round() / 255, y


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (SVC(), lambda: blobs(400, 7, classes=3)),
        (SVC(), lambda: blobs(400, 300, classes=7)),
        (SVC(), pixels),
        (SVC(), one_hot),
        (SVC(), lambda: one_hot(classes=7)),
        (SVC(), lambda: documents(400, classes=7)),
        (SVC(), lambda: documents(1300)),
        (SVC(kernel="linear"), lambda: blobs(400, 30, classes=7)),
        (SVC(kernel="chi2"), lambda: documents(400)),
        (SVC(kernel="intersection"), lambda: documents(400)),
        (SVC(kernel="mismatch"), lambda: dna(100)),
        (LinearSVC(), lambda: blobs(400, 30, classes=7)),
    ],
)
def test_a_score_does_not_depend_on_its_batch(model, data):
    X, y = data()
    whole = scores(model.fit(X, y), X)
    for rows in (slice(0, 1), slice(7, 10), slice(31, 90)):
        assert_array_equal(scores(model, X[rows]), whole[rows])


@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid"])
def test_a_model_of_pixels_scores_rows_on_and_off_their_grid(kernel):
    X, y = pixels()
    model = SVC(kernel=kernel, gamma=0.002).fit(X[y < 2], y[y < 2])
    new = X[:60] + np.array([0, 0, 1e-9, 0.3, 0, 1e3]).repeat(10)[:, None]
    expected = kernel_matrix(new, model.support_vectors_, kernel, 0.002) @ model.dual_coef_[0]
    assert_allclose(scores(model, new), expected + model.intercept_, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("value", [1.0, -0.3])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid"])
def test_a_model_of_sets_scores_sets_and_other_rows(kernel, value):
    X, y = one_hot()
    X *= value
    new = X[:60] * np.array([1, 2, 1, -1, 0, 1]).repeat(10)[:, None]
    new[55], new[57, 3] = value, 0.5
    for store in (np.array, sp.csr_array):
        model = SVC(kernel=kernel, gamma=0.05).fit(store(X), y)
        values = kernel_matrix(new, X[model.support_], kernel, 0.05)
        expected = values @ dense(model.dual_coef_)[0] + model.intercept_
        assert_allclose(scores(model, store(new)), expected, atol=1e-10)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid"])
def test_a_model_of_documents_scores_common_rare_and_unseen_words(kernel):
    X, y = documents(1100, 4000)
    X = sp.hstack([X, sp.csr_array((1100, 37))], format="csr")
    new = np.vstack([dense(documents(20, 4037, seed=1)[0]), np.zeros(4037), np.full(4037, 0.01)])
    model = SVC(kernel=kernel, gamma=1.0, C=0.1).fit(X, y)
    assert len(model.support_) > 520  # more than one panel
    values = kernel_matrix(new, X[model.support_], kernel)
    expected = values @ dense(model.dual_coef_)[0] + model.intercept_
    assert_allclose(scores(model, sp.csr_array(new)), expected, atol=1e-10)


@pytest.mark.parametrize("cache_size", [200, 4])
@pytest.mark.parametrize(
    ("kernel", "data"),
    [
        ("rbf", lambda: blobs(2500, 300, shift=1)),
        ("rbf", lambda: blobs(2500, 300, shift=9)),
        ("rbf", lambda: documents(4200)),
        ("linear", lambda: (documents(2400, 2000, 12)[0], np.minimum(np.arange(2400) % 12, 5))),
    ],
)
def test_expensive_kernels_reach_the_optimum_from_a_matrix_or_a_crowded_cache(
    kernel, data, cache_size
):
    X, y = data()
    model = SVC(kernel=kernel, cache_size=cache_size).fit(X, y)
    assert kkt_gap(model, X, y) <= 1.5 * model.tol


def test_sets_that_share_more_features_than_a_byte_counts():
    X = (np.random.default_rng(0).random((400, 900)) < 0.02).astype(float)
    X[:2, :600], y = 1, np.arange(400) % 2
    model = SVC(gamma=0.01).fit(X, y)
    assert {0, 1} <= set(model.support_)
    expected = kernel_matrix(X, model.support_vectors_, "rbf", 0.01) @ model.dual_coef_[0]
    assert_allclose(scores(model, X), expected + model.intercept_, atol=1e-10)


def test_every_simd_level_finds_the_same_optimum(run_python):
    code = """
        import json, numpy as np, oxsvm, samples as s
        from oxsvm import SVC, SVR, Kernel, LinearSVC
        from test_invariance import pixels
        jobs = [
            (SVC(), s.blobs(4500)), (SVC(), s.blobs(700, 150, 6)), (SVC(), s.documents(600)),
            (SVC(), pixels()), (SVC(), s.one_hot()), (SVR(kernel="poly"), s.curve(500)),
            (SVC(kernel="chi2"), s.documents()),
            (SVC(kernel="sigmoid", gamma=0.01), s.blobs(300)),
            (LinearSVC(), s.documents(classes=9)), (LinearSVC(loss="hinge"), s.blobs(900, 70)),
            *((SVC(kernel=k), s.dna(300))
              for k in ("spectrum", "gapped_kmer", "subsequence", "weighted_degree")),
        ]
        found = [s.scores(m.set_params(tol=2e-5).fit(X, y), X[:30]).ravel() for m, (X, y) in jobs]
        print(json.dumps([oxsvm.simd_level, np.concatenate(found).tolist()]))
    """
    order = ["avx512", "avx2", "baseline"]
    results = [json.loads(run_python(code, OXSVM_SIMD=level)) for level in order]
    for level, (used, found) in zip(order, results, strict=True):
        assert order.index(used) >= order.index(level)
        assert_allclose(found, results[-1][1], atol=3e-3)


def test_an_unknown_simd_level_is_refused(run_python):
    with pytest.raises(AssertionError, match="OXSVM_SIMD must be one of"):
        run_python("import oxsvm", OXSVM_SIMD="mmx")


def count(n_jobs):
    return _native.thread_count(Budget(n_jobs).control())


@pytest.mark.parametrize("user_api", [None, "openmp"])
def test_threadpoolctl_limits_the_default_threads(user_api, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threadpool_limits(1, user_api):
        assert (count(None), count(3)) == (1, 3)
    assert count(None) == count(-1)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert count(None) == 1


def test_n_jobs_counts_as_in_joblib(monkeypatch):

    cores = count(-1)
    assert [count(n) for n in (3, -2, -999)] == [3, max(cores - 1, 1), 1]
    for text, expected in [("1", 1), ("1,4", 1), ("9999", cores), ("many", cores)]:
        monkeypatch.setenv("OMP_NUM_THREADS", text)
        assert (count(None), count(-1)) == (expected, cores)
