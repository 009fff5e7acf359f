"""How late `max_time` and Ctrl-C take effect, on jobs that are long in different phases."""

import signal
import time
import warnings

import numpy as np
import scipy.sparse as sp

import oxsvm

LIMIT = 0.2
rng = np.random.default_rng(0)


def table(rows, columns, classes=2):
    return rng.normal(size=(rows, columns)), np.arange(rows) % classes


def strings(count, length):
    letters = rng.choice(np.frombuffer(b"ACGT", np.uint8), (count, length))
    return [row.tobytes().decode() for row in letters], np.arange(count) % 2


def documents(rows, columns, classes):
    return sp.random(rows, columns, 100 / columns, "csr", rng=rng), np.arange(rows) % classes


def slow(A, B):
    time.sleep(1e-4 * len(A) * len(B))
    return A @ B.T


JOBS = {
    "one class": (oxsvm.OneClassSVM(), lambda: table(300_000, 50)),
    "nu": (oxsvm.NuSVC(), lambda: table(300_000, 50)),
    "regression": (oxsvm.NuSVR(), lambda: table(500_000, 20)),
    "probabilities": (oxsvm.SVC(probability=True), lambda: table(30_000, 20)),
    "wide": (oxsvm.SVC(), lambda: table(6000, 8000)),
    "many pairs": (oxsvm.SVC(), lambda: table(8192, 8, 4096)),
    "many linear pairs": (oxsvm.SVC(kernel="linear"), lambda: table(20_000, 200, 1000)),
    "linear kernel": (oxsvm.SVC(kernel="linear", C=100), lambda: table(200_000, 300)),
    "many outputs": (oxsvm.LinearSVC(), lambda: table(200_000, 50, 2000)),
    "hessian": (oxsvm.LinearSVC(C=100), lambda: table(40_000, 2000)),
    "joint": (oxsvm.LinearSVC(multi_class="crammer_singer"), lambda: table(100_000, 100, 100)),
    "l1": (oxsvm.LinearSVC("l1", C=1000), lambda: documents(100_000, 50_000, 20)),
    "subsequence": (oxsvm.SVC(kernel="subsequence"), lambda: strings(20, 100_000)),
    "gapped k-mers": (oxsvm.SVC(kernel="gapped_kmer"), lambda: strings(100, 50_000)),
    "spectrum": (oxsvm.SVC(kernel=oxsvm.Kernel("spectrum", k=12)), lambda: strings(5000, 4000)),
    "function": (oxsvm.SVC(kernel=slow), lambda: table(3000, 5)),
}


def seconds(model, X, y) -> float:
    start = time.monotonic()
    try:
        model.fit(X, y)
    except KeyboardInterrupt:
        pass
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return time.monotonic() - start


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    print(f"| Job | Seconds with max_time={LIMIT} | With Ctrl-C after {LIMIT} |\n|---|---|---|")
    for name, (model, load) in JOBS.items():
        X, y = load()
        limited = seconds(model.set_params(max_time=LIMIT), X, y)
        signal.setitimer(signal.ITIMER_REAL, LIMIT)
        print(f"| {name} | {limited:.2f} | {seconds(model.set_params(max_time=None), X, y):.2f} |")
