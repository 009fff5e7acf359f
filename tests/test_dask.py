"""Distributed fits, on worker processes over loopback."""

import os

import dask.array as da
import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from reference import dual_objective, kkt_gap
from samples import blobs, curve, dna, scores
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import oxsvm.dask
from oxsvm import SVC, SVCCV, SVR, SVRCV, Kernel, LinearSVC, NuSVC
from oxsvm._kernels import registry
from oxsvm.dask import _cascade


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


def chunked(*arrays, rows=700):
    return [da.from_array(array, chunks=(rows, *array.shape[1:])) for array in arrays]


@pytest.mark.parametrize(
    ("model", "data"), [(SVC(C=5), blobs), (SVC(kernel="linear"), blobs), (SVR(epsilon=0.4), curve)]
)
def test_the_optimum_is_that_of_a_local_fit(client, model, data):
    X, y = data(4000)
    found, local = oxsvm.dask.fit(model, *chunked(X, y), client), clone(model).fit(X, y)
    assert type(found) is type(model)
    assert found.get_params() == model.get_params()
    assert not hasattr(model, "support_")
    assert kkt_gap(found, X, y) <= found.kkt_gap_ + 3e-4 <= 1.3e-3
    assert dual_objective(found, X, y) == pytest.approx(dual_objective(local, X, y), rel=1e-5)
    assert_array_equal(found.support_vectors_, X[found.support_])


@pytest.mark.parametrize("sparse", [False, True])
def test_one_class_shards_weights_and_scale(client, sparse):
    X, y = blobs(3000, classes=4, shift=2.5)
    order = np.argsort(y, kind="stable")
    X, y = X[order], np.array(["d", "c", "b", "a"])[y[order]]
    weights = np.arange(3000) % 3 * (y != "c") * (1 + (y == "a"))
    model, (shards, labels, factors) = (
        SVC(class_weight="balanced", tol=1e-5),
        chunked(X, y, weights, rows=500),
    )
    found = oxsvm.dask.fit(
        model, shards.map_blocks(sp.csr_array) if sparse else shards, labels, sample_weight=factors
    )
    local = model.fit(X, y, weights)
    assert found.gamma_ == pytest.approx(local.gamma_)
    assert_array_equal(found.classes_, local.classes_)
    assert_allclose(found.class_weight_, local.class_weight_)
    assert_allclose(scores(found, X), scores(local, X), atol=1e-3)


def test_strings(client):
    X, y = dna(900)
    model = SVC(kernel=Kernel("spectrum", k=5), tol=1e-5)
    found = oxsvm.dask.fit(model, *chunked(np.array(X, dtype=object), y, rows=300))
    assert_allclose(scores(found, X), scores(model.fit(X, y), X), atol=1e-3)


def test_the_client_never_holds_the_data(client, monkeypatch):
    owner, seen = os.getpid(), []

    def label(block):
        assert os.getpid() != owner
        return block[:, 0] * block[:, 1] > 0

    def spy(parts, join=_cascade.join):
        seen.append(sum(len(part.y) for part in parts))
        return join(parts)

    monkeypatch.setattr(_cascade, "join", spy)
    X = da.random.default_rng(0).normal(size=(60_000, 2), chunks=(15_000, 2))
    model = oxsvm.dask.fit(
        SVC(C=100), X, X.map_blocks(label, drop_axis=1, dtype=bool, meta=np.empty(0, bool))
    )
    assert model.score(*(lambda X: (X, X[:, 0] * X[:, 1] > 0))(X.compute())) > 0.99
    assert max(seen) == model.cluster_report_["most_rows"] < 6000
    assert model.cluster_report_["bytes_moved"] < X.nbytes


def test_a_fit_survives_the_loss_of_a_worker(client, monkeypatch):
    X, y = blobs(4000)
    killed = []

    def kill_a_worker(parts, join=_cascade.join):
        if not killed:
            holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            killed.append(client.run(os.getpid, workers=[holder])[holder])
            os.kill(killed[0], 9)
        return join(parts)

    monkeypatch.setattr(_cascade, "join", kill_a_worker)
    found = oxsvm.dask.fit(SVC(), *chunked(X, y))
    client.wait_for_workers(2)
    assert killed[0] not in client.run(os.getpid).values()
    assert kkt_gap(found, X, y) <= 1e-3


@pytest.mark.parametrize("method", ["predict", "decision_function"])
def test_predict_maps_over_chunks(client, method):
    X, y = blobs(1000, classes=3)
    model = SVC().fit(X, y.astype(str))
    lazy = oxsvm.dask.predict(model, da.from_array(X, chunks=(300, 2)), method=method)
    assert_array_equal(lazy.compute(), getattr(model, method)(X))


@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.parametrize(
    "search",
    [
        SVCCV(kernel=Kernel("spectrum"), Cs=3, n_jobs=-1),
        SVRCV(kernel=Kernel("spectrum"), Cs=3, n_jobs=-1),
        GridSearchCV(SVC(kernel=Kernel("spectrum")), {"kernel__k": [2, 4]}, n_jobs=-1),
    ],
)
def test_searches_spread_through_joblib(client, search):
    from distributed import get_task_stream

    X, y = dna(120)
    with get_task_stream() as stream, joblib.parallel_config(backend="dask"):
        spread = clone(search).fit(X, y)
    assert len(stream.data) > 1
    assert_allclose(
        spread.cv_results_["mean_test_score"],
        search.fit(X, y).cv_results_["mean_test_score"],
        atol=1e-3,
    )


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (NuSVC(), "not oxsvm's NuSVC"),
        (LinearSVC(), "not oxsvm's LinearSVC"),
        (SVC(probability=True), "probability"),
        (SVC(kernel="chi2"), "numeric gamma"),
    ],
)
def test_other_estimators_are_refused(client, model, message):
    with pytest.raises(ValueError, match=message):
        oxsvm.dask.fit(model, *chunked(*blobs()))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_labels_may_be_a_series_in_memory(client, dtype):
    X, y = blobs(1500)
    labels = pd.Series(np.array(["a", "b", "c"])[y], dtype=dtype)
    found = oxsvm.dask.fit(SVC(), *chunked(X), labels, client)
    assert (found.predict(X) == SVC().fit(X, labels).predict(X)).mean() > 0.99


def test_a_lazy_prediction_keeps_the_model_that_it_was_given():
    X, y = blobs()
    model = SVC().fit(X, y)
    expected, lazy = model.predict(X), oxsvm.dask.predict(model, *chunked(X, rows=30))
    model.fit(X, 1 - y)
    assert_array_equal(lazy.compute(scheduler="sync"), expected)


def test_coo_chunks_fit_and_predict(client):
    X, y = blobs(1400)
    shards, labels = chunked(X, y)
    shards = shards.map_blocks(sp.coo_matrix)
    model = oxsvm.dask.fit(SVC(), shards, labels, client)
    assert_array_equal(oxsvm.dask.predict(model, shards).compute(), model.predict(X))


def test_the_alphabet_is_resolved_over_all_shards(client):
    strings = np.array(dna(60)[0] + ["EFILPQ" * 9] * 30, dtype=object)
    model = oxsvm.dask.fit(SVC(kernel="mismatch"), *chunked(strings, np.arange(90) % 2, rows=30))
    assert model.kernel_.params == {"alphabet": "symbols", "alphabet_size": 10}


def test_a_shards_solve_leaves_the_warning_filters_alone(monkeypatch):
    X, y = blobs()
    shard = _cascade.Rows(np.arange(90), X, y, np.ones(90), np.zeros((90, 2)))
    with monkeypatch.context() as patch:
        patch.setattr("warnings.simplefilter", None)
        assert len(_cascade.first_candidates(shard, SVC(max_iter=3), None).y) == 6


@pytest.mark.parametrize("first", ["import oxsvm", "pass"])
def test_a_local_cluster_leaves_the_client_its_threads(run_python, first):
    printed = run_python(f"""
        import os
        os.environ.pop("OMP_NUM_THREADS", None)
        if __name__ == "__main__":
            {first}
            from distributed import Client
            with Client(n_workers=1, host="127.0.0.1", dashboard_address=None) as client:
                from test_invariance import count
                print(count(None) == count(-1), client.submit(count, None).result())
    """)
    assert printed == "True 1"


def test_registered_kernels_reach_a_search_on_the_cluster(client, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    oxsvm.register_kernel("on_cluster", lambda A, B: A @ B.T)
    grid = {"kernel": ["on_cluster", "linear"]}
    with joblib.parallel_config(backend="dask"):
        search = GridSearchCV(SVC(), grid, n_jobs=2, error_score="raise").fit(*blobs())
    assert_array_equal(*search.cv_results_["mean_test_score"])
