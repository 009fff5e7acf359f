"""Limits, interruption, progress, processes and memory."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from joblib import Parallel, delayed
from numpy.testing import assert_array_equal
from reference import kkt_gap
from samples import ESTIMATORS, KERNEL_ESTIMATORS, blobs, data_for, scores
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from oxsvm import SVC, SVCCV, SVR, LinearSVC

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or forks")


@pytest.mark.parametrize("limit", [0, 7])
@pytest.mark.parametrize("rows", [90, 5000])
@pytest.mark.parametrize("kind", KERNEL_ESTIMATORS)
def test_max_iter_counts_pair_updates(kind, rows, limit):
    X, y = data_for(kind(), rows)
    with pytest.warns(ConvergenceWarning, match=rf"max_iter={limit}\) with a gap of"):
        model = kind(max_iter=limit).fit(X, y)
    assert np.all(model.n_iter_ == limit)
    assert (model.fit_status_, model.kkt_gap_ > model.tol) == (1, True)
    assert np.isfinite(scores(model, X)).all()


@pytest.mark.parametrize("limit", [300, 1000])
@pytest.mark.parametrize("kind", [SVC, SVR])
def test_a_large_fit_cut_short_reports_its_true_gap(kind, limit):
    X, y = data_for(kind(), 12_000, 6, classes=2)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = kind(max_iter=limit).fit(X, y)
    assert model.kkt_gap_ == pytest.approx(kkt_gap(model, X, y), rel=1e-3)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_max_time_keeps_the_model_so_far(kind):
    X, y = data_for(kind(), 5000)
    with pytest.warns(ConvergenceWarning, match="max_time=1e-09"):
        model = kind(max_time=1e-9).fit(X, y)
    assert np.isfinite(scores(model, X)).all()
    assert_array_equal(scores(kind(max_time=600).fit(X, y), X), scores(kind().fit(X, y), X))


@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.parametrize("kind", [SVC, LinearSVC, SVCCV])
def test_verbose_shows_the_gap(kind, capfd):
    kind().fit(*blobs())
    assert capfd.readouterr() == ("", "")
    kind(verbose=True).fit(*blobs())
    shown = capfd.readouterr().err
    assert all(text in shown for text in (kind.__name__, "100%", "gap="))


@linux_only
@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize(
    "call",
    [
        "model.set_params(C=100).fit(X, y)",
        "model.set_params(kernel='subsequence')"
        ".fit(['ACGT' * 50 + str(i) for i in y[:5000]], y[:5000])",
        "model.predict(np.tile(X, (8, 1)))",
        "model = LinearSVC(n_jobs=n_jobs).fit(X[:99], y[:99]); before = model.predict(X[:50]);"
        " model.set_params(loss='hinge').fit(X, np.arange(len(y)) % 3000)",
    ],
    ids=["fit", "plugin", "predict", "linear"],
)
def test_ctrl_c_leaves_no_thread_and_the_old_model(run_python, call, n_jobs):
    # Left alone, each call would run for many times the delay before the signal.
    printed = run_python(f"""
        import os, signal, time, numpy as np
        from oxsvm import SVC, LinearSVC
        rng, n_jobs = np.random.default_rng(0), {n_jobs}
        X, y = rng.normal(size=(200_000, 20)), rng.integers(2, size=200_000)
        model = SVC(n_jobs=n_jobs).fit(X[:5000], y[:5000])
        time.sleep(0.1)  # The system lists a thread for a moment after it has ended.
        before, threads = model.predict(X[:50]), len(os.listdir("/proc/self/task"))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try:
            {call}
        except KeyboardInterrupt:
            same = (model.predict(X[:50]) == before).all()
            time.sleep(0.1)
            print(same, len(os.listdir("/proc/self/task")) - threads)
    """)
    assert printed == "True 0"


def fit_and_score(kind):
    X, y = data_for(kind(), 3000, 8)
    return scores(kind().fit(X, y), X)


@linux_only
def test_a_forked_child_can_fit(run_python):
    printed = run_python("""
        import multiprocessing
        from test_control import SVC, fit_and_score
        expected = fit_and_score(SVC)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(all((found == expected).all() for found in pool.map(fit_and_score, [SVC] * 2)))
    """)
    assert printed == "True"


def test_threads_and_joblib_give_the_same_bits_as_alone():
    alone = [fit_and_score(kind) for kind in ESTIMATORS]
    with ThreadPoolExecutor(7) as pool:
        threaded = list(pool.map(fit_and_score, ESTIMATORS))
    pooled = Parallel(n_jobs=2)(delayed(fit_and_score)(kind) for kind in ESTIMATORS)
    for found, expected in zip(threaded + pooled, alone * 2, strict=True):
        assert_array_equal(found, expected)


def test_one_model_predicts_in_many_threads():
    X, y = blobs(2000, classes=3)
    model = SVC().fit(X, y)
    with ThreadPoolExecutor(6) as pool:
        found = np.concatenate(list(pool.map(model.decision_function, np.split(X, 20))))
    assert_array_equal(found, model.decision_function(X))


MEASURE = """
    import json, re, numpy as np, samples
    from oxsvm import *
    def megabytes(field):
        return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024
    def peak(call):
        open("/proc/self/clear_refs", "w").write("5")
        before = megabytes("VmRSS")
        call()
        return megabytes("VmHWM") - before
"""


@linux_only
@pytest.mark.parametrize(
    ("model", "rows", "columns", "classes"),
    [
        ("SVC(cache_size=20)", 9000, 400, 3),
        ("SVC(cache_size=20)", 30000, 5, 6),
        ("SVC(cache_size=20, kernel=lambda A, B: np.exp(A @ B.T / 50))", 30000, 5, 2),
        ("LinearSVC()", 40000, 200, 5),
        ("LinearSVC(multi_class='crammer_singer')", 10000, 5, 40),
    ],
)
def test_peak_memory_stays_within_its_budget(run_python, model, rows, columns, classes):
    code = f"""{MEASURE}
    X, y = samples.blobs({rows}, {columns}, {classes}, shift=2.5)
    model = {model}.fit(X[:600], y[:600])
    fit, predict = peak(lambda: model.fit(X, y)), peak(lambda: model.predict(X))
    stored = sum(getattr(v, "nbytes", 0) for v in vars(model).values()) / 2**20
    print(json.dumps([fit, predict, stored, X.nbytes / 2**20]))
    """
    fit, predict, stored, data = json.loads(run_python(code))
    per_row = 100 * classes if "Linear" in model else 300
    slack = 12 + per_row * rows / 2**20
    assert fit < (0 if "Linear" in model else data + 20) + stored + slack
    assert predict < 2 * stored + slack


@linux_only
def test_a_batch_of_predictions_among_many_classes_holds_few_rows_of_pair_scores(run_python):
    code = f"""{MEASURE}
    X = np.random.default_rng(0).normal(size=(1200, 4))
    model = SVC().fit(X, np.arange(1200) % 1199).set_params(n_jobs=1)
    model.predict(X[:1])
    print(peak(lambda: model.predict(X[:24])))
    """
    assert float(run_python(code)) < 60


@linux_only
def test_repeated_fits_do_not_leak(run_python):
    code = f"""{MEASURE}
    (X, y), (strings, labels) = samples.blobs(600, 50, 3), samples.dna(300)
    def work(times):
        for _ in range(times):
            for model in SVC(), SVC(kernel=lambda A, B: A @ B.T, C=0.01), LinearSVC():
                model.fit(X, y).predict(X)
            SVC(kernel="spectrum").fit(strings, labels).predict(strings)
        return megabytes("VmRSS")
    warm = work(30)
    print(work(120) - warm)
    """
    assert float(run_python(code)) < 8


@linux_only
def test_an_impossible_size_is_a_memory_error(run_python):
    printed = run_python("""
        import resource, numpy as np, scipy.sparse as sp
        from oxsvm import SVC, Kernel, LinearSVC
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        rows, many = np.zeros((10**6, 1)), np.arange(40000)
        for call in (
            lambda: LinearSVC().fit(sp.eye(50, 2**31 - 1, format="csr"), np.arange(50)),
            lambda: Kernel("rbf")(rows),
            lambda: SVC().fit(many[:, None], many),
            lambda: SVC(cache_size=1e6, kernel="chi2").fit(np.ones((60000, 20)), [0, 1] * 30000),
        ):
            try:
                call()
            except (MemoryError, ValueError):
                print("refused")
    """)
    assert printed.split() == ["refused"] * 4


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("max_time", [None, 0.3])
def test_the_bar_moves_with_the_work_and_ends_where_the_fit_did(max_time, monkeypatch):
    from tqdm.auto import tqdm

    shown, update = [], tqdm.update
    monkeypatch.setattr(tqdm, "update", lambda bar, n: (update(bar, n), shown.append(bar.n)))

    def slow(A, B):
        time.sleep(len(A) * len(B) * 1e-7)
        return rbf_kernel(A, B)

    SVC(kernel=slow, verbose=True, max_time=max_time).fit(*blobs(6000, shift=0.7))
    assert shown == sorted(shown)
    if max_time:
        assert shown[-1] < 0.7
    else:
        assert shown[-1] == pytest.approx(1)
        assert len({int(10 * share) for share in shown}) > 4
