"""Running out of memory or time, and exiting, do no harm to the program that called."""

import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# Each job's data, and its call.
JOBS = {
    "linear": ("X, y = table(1_000_000, 8)", "LinearSVC().fit(X, y).predict(X)"),
    "outputs": ("X, y = words(200_000, 9)", "LinearSVC(max_iter=2).fit(X, y)"),
    "l1": ("X, y = words(200_000)", "LinearSVC('l1', max_iter=4).fit(X, y)"),
    "joint": ("X, y = table(100_000, 9, 30)", "LinearSVC(multi_class=CS, max_iter=2).fit(X, y)"),
    "hessian": ("X, y = table(5000, 1500)", "LinearSVR(max_iter=2).fit(X, y)"),
    "kernel": ("X, y = table(1_000_000, 4)", "SVR(max_iter=99).fit(X, y).predict(X)"),
    "sparse": ("X, y = words(200_000)", "SVC(max_iter=99).fit(X, y).predict(X)"),
    "pairs": ("X, y = table(1400, 30, 700)", "SVC(n_jobs=1).fit(X, y).predict(X[:9])"),
    "histograms": ("X, y = words(100_000)", "SVC(kernel='chi2', max_iter=0).fit(X, y)"),
    "strings": ("X, y = texts(10_000, 200)", "SVC(kernel=LONG, max_iter=0).fit(X, y).predict(X)"),
    "pairwise": ("X, y = texts(200_000, 8)", "SVC(kernel='mismatch', max_iter=0).fit(X, y)"),
}


@pytest.mark.parametrize("job", JOBS)
def test_any_address_limit_ends_in_a_result_or_a_memory_error(run_python, job):
    printed = run_python(f"""
        import os, resource, warnings, numpy as np, scipy.sparse as sp
        from oxsvm import *
        warnings.simplefilter("ignore")
        rng, CS, LONG = np.random.default_rng(0), "crammer_singer", Kernel("spectrum", k=14)
        def table(rows, columns, classes=2):
            return rng.normal(size=(rows, columns)), np.arange(rows) % classes
        def words(rows, classes=2):
            columns = np.cumsum(rng.integers(1, 9000, (rows, 20)), axis=1).ravel()
            parts = rng.random(20 * rows), columns, 20 * np.arange(rows + 1)
            return sp.csr_array(parts), np.arange(rows) % classes
        def texts(rows, length):
            letters = rng.choice(np.frombuffer(b"ACGT", np.uint8), (rows, length))
            return [row.tobytes() for row in letters], np.arange(rows) % 2
        {JOBS[job][0]}
        np.ones((300, 300)) @ np.ones((300, 300))  # OpenBLAS exits if its first buffer is refused.
        used, megabytes = int(open("/proc/self/statm").read().split()[0]) * 4096, 1
        while True:
            resource.setrlimit(resource.RLIMIT_AS, (used + int(megabytes * 2**20), -1))
            try:
                {JOBS[job][1]}
                break
            except MemoryError:
                megabytes = 1.2 * megabytes + 8
        print(int(megabytes))
    """)
    assert 10 < int(printed) < 2000


def test_many_classes_with_a_linear_kernel_take_no_weights(run_python):
    printed = run_python("""
        import re, numpy as np
        from oxsvm import SVC
        def peak():
            return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024
        rng, y = np.random.default_rng(0), np.arange(1200) % 400
        X = 2 * rng.normal(size=(400, 512))[y] + rng.normal(size=(1200, 512))
        before = peak()
        labels = SVC(kernel="linear").fit(X, y).predict(X[:99])
        print((labels == y[:99]).all(), peak() - before < 99)
    """)
    assert printed == "True True"


@pytest.mark.parametrize(
    "call",
    [
        "OneClassSVM(max_time=0.1).fit(np.tile(X, (10, 1)))",
        "SVC(max_time=0.1, probability=True, tol=1e-9, C=1e3).fit(X, np.arange(len(X)) % 1000)",
        "LinearSVC(max_time=0.1).fit(X, np.arange(len(X)) % 50_000)",
        "SVC(max_time=0.1, kernel='subsequence').fit(['ACGT' * 100_000] * 8, [0, 1] * 4)",
        "NuSVC(max_time=0.1, kernel=slow).fit(X, X[:, 0] > 0)",
    ],
    ids=["first product", "pairs", "outputs", "strings", "function"],
)
def test_max_time_ends_a_phase_that_would_outlast_the_tests(run_python, call):
    printed = run_python(f"""
        import time, warnings, numpy as np
        from oxsvm import *
        def slow(A, B):
            time.sleep(1e-3 * len(A) * len(B))
            return A @ B.T
        X = np.random.default_rng(0).normal(size=(300_000, 10))
        with warnings.catch_warnings(record=True) as caught:
            model = {call}
        print(np.isfinite(model.intercept_).all(), "max_time=0.1" in str(caught[-1].message))
    """)
    assert printed == "True True"


@pytest.mark.parametrize("kernel", ["subsequence", "gapped_kmer"])
def test_ctrl_c_ends_one_comparison_that_would_outlast_the_tests(run_python, kernel):
    printed = run_python(f"""
        import signal, oxsvm
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            oxsvm.SVC(kernel="{kernel}").fit(["ACGT" * 200_000] * 2, [0, 1])
        except KeyboardInterrupt:
            print("stopped")
    """)
    assert printed == "stopped"


def test_python_exits_while_a_daemon_thread_is_in_a_kernel_function(run_python):
    # The function wakes while the interpreter is being finalised, which a slow `__del__` draws out.
    printed = run_python("""
        import threading, time, numpy as np, oxsvm
        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)
        def kernel(A, B):
            if len(B) > 99:
                inside.set()
                time.sleep(0.1)
            return A @ B.T
        X, inside = np.random.default_rng(0).normal(size=(9000, 5)), threading.Event()
        fit = oxsvm.SVR(kernel=kernel).fit
        threading.Thread(target=fit, args=(X, X[:, 0]), daemon=True).start()
        inside.wait()
        oxsvm.slow = Slow()
        print("exiting")
    """)
    assert printed == "exiting"
