"""Time and memory as rows grow, threads, and the cost of a kernel value: `scale.py [section ...]`.

Each fit whose memory is measured runs in a process of its own. That needs Linux.
"""

import io
import json
import logging
import operator
import pickle
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from data import checkerboard, clusters
from jobs import GAPPED, GROUPS, JOBS
from measure import best_time
from peers import build
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline

import oxsvm

RESULTS = Path(__file__).parent / "results"
# A fit must be this long on two threads to take over a second on one.
LONG_SECONDS = 0.5


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function of this folder's in a new process."""
    module = Path(function.__code__.co_filename).stem
    code = f"import json, {module} as m; print(json.dumps(m.{function.__name__}(*{arguments!r})))"
    return json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=RESULTS.parent))


def one_fit(task: str, rows: int) -> tuple[float, int, float]:
    """Seconds, support vectors, and the whole process's peak megabytes."""
    X, y = checkerboard(rows)
    model: Any = oxsvm.SVC(C=10, gamma=4)
    if task == "regression":
        noise = np.random.default_rng(1).normal(scale=0.05, size=rows)
        model, y = oxsvm.SVR(gamma=4), np.sin(2 * X[:, 0]) * np.cos(2 * X[:, 1]) + noise
    elif task == "20 columns":
        rng = np.random.default_rng(1)
        model, X = oxsvm.SVC(), rng.normal(size=(rows, 20))
        y = X[:, 0] * X[:, 1] + X[:, 2] + 0.55 * rng.normal(size=rows) > 0
    elif task == "one-class":
        model = oxsvm.OneClassSVM(nu=0.02, gamma=4)
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start, len(model.support_), megabytes("VmHWM")


def rows() -> None:
    print("| Task | Rows | Support vectors | Fit, s | ns per row x vector | Peak MB |")
    print("|---" * 6 + "|")
    for task in ("classification", "regression", "one-class", "20 columns"):
        for count in (200_000, 1_000_000):
            seconds, vectors, peak = apart(one_fit, task, count)
            each = 1e9 * seconds / count / vectors
            print(f"| {task} | {count:,} | {vectors:,} | {seconds:.3g} | {each:.2f} | {peak:.0f} |")
    X = np.random.default_rng(1).normal(size=(50_000, 20))
    print(
        f"\nThe tile takes {1e9 * seconds_per_value(oxsvm.SVC(), X):.2f} ns a value on 20 columns."
    )


def genomes() -> None:
    """Needs the data that `run.py` prepared."""
    X, y, new, _ = pickle.loads((RESULTS / "genome.pickle").read_bytes())
    masked = [s[: i % 200] + "N" + s[i % 200 + 1 :] for i, s in enumerate(new)]
    plain, quarter = oxsvm.Kernel("gapped_kmer", **GAPPED), len(y) // 4
    print("| Case | Fit, s | First predict, s | Later ones, s |\n|---|---|---|---|")
    for name, kernel, rows, queries in [
        ("A quarter of the sequences", plain, quarter, new),
        ("All", plain, len(y), new),
        ("An `N` in each new sequence", plain, len(y), masked),
        ("Scaled", 0.5 * plain, len(y), new),
        ("Plus `spectrum`", plain + oxsvm.Kernel("spectrum", k=4), len(y), new),
        ("`length=12`", oxsvm.Kernel("gapped_kmer", **GAPPED | {"length": 12}), len(y), new),
    ]:
        model = oxsvm.SVC(kernel=kernel)
        fit = best_time(partial(model.fit, X[:rows], y[:rows]))
        first, later = (best_time(partial(model.predict, queries), s) for s in (1e-9, 1))
        print(f"| {name} | {fit:.3g} | {first:.2g} | {later:.2g} |")


def one_peak(name: str) -> tuple[float, float, float]:
    """The megabytes of a job's input, of its model, and that the fit adds at its peak."""
    X, y, _, _ = pickle.loads((RESULTS / f"{name}.pickle").read_bytes())
    model = build("oxsvm", JOBS[name])
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    model.fit(X, y)
    added = megabytes("VmHWM") - before
    return len(pickle.dumps(X)) / 2**20, len(pickle.dumps(model)) / 2**20, added


def memory() -> None:
    """Needs the data that `run.py` prepared."""
    print("| Job | Input, MB | Model, MB | Added by the fit, MB |\n|---|---|---|---|")
    for name in GROUPS["kernel"] | GROUPS["wide"] | GROUPS["linear"]:
        if (RESULTS / f"{name}.pickle").exists():
            print(f"| {name} | {' | '.join(f'{size:.0f}' for size in apart(one_peak, name))} |")


def routes() -> None:
    X, y = clusters(60_000, 20)(Path())
    y = np.where(np.random.default_rng(0).random(len(y)) < 0.3, 1 - y, y)
    models = {"`SVC()`": oxsvm.SVC(), "`LinearSVC()`": oxsvm.LinearSVC()}
    for count in (200, 1000):
        steps = oxsvm.Landmarks(n_components=count, random_state=0), oxsvm.LinearSVC()
        models[f"{count} landmarks"] = make_pipeline(*steps)
    print("| Route | Fit, s | Predict, s | Accuracy |\n|---|---|---|---|")
    for name, model in models.items():
        fit = best_time(lambda model=model: model.fit(X[:50_000], y[:50_000]))
        predict = best_time(lambda model=model: model.predict(X[50_000:]))
        print(f"| {name} | {fit:.3g} | {predict:.2g} | {model.score(X[50_000:], y[50_000:]):.3f} |")


def seconds_per_value(model: Any, X: Any) -> float:
    """The tile's peak rate on `X`. A one-class fit that makes no update computes nu x rows² values
    and nothing else that grows with nu. Its cache is too small for a table of them all."""
    kernel = {name: getattr(model, name) for name in ("kernel", "gamma", "degree", "coef0")}
    fits = (
        oxsvm.OneClassSVM(nu=nu, max_iter=0, cache_size=100, **kernel).fit for nu in (0.05, 0.45)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        few, many = (best_time(partial(fit, X), 0.3) for fit in fits)
    return (many - few) / (0.4 * X.shape[0] ** 2)


def yardsticks() -> None:
    """Needs the data that `run.py` prepared."""
    print("| Job | ns a value | Fit over yardstick | With probabilities |")
    print("|---" * 4 + "|")
    for name in GROUPS["kernel"]:
        if name == "svc_linear" or not (RESULTS / f"{name}.pickle").exists():
            continue
        X, y, _, _ = pickle.loads((RESULTS / f"{name}.pickle").read_bytes())
        model = build("oxsvm", JOBS[name])

        def fit(model: Any = model, X: Any = X, y: Any = y, **params: Any) -> float:
            return best_time(lambda: model.set_params(**params).fit(X, y), 2)

        plain, each = fit(), seconds_per_value(model, X)
        yardstick = each * len(y) * len(model.support_)
        calibrated = "-"
        if hasattr(model, "probability"):
            calibrated = f"{fit(probability=True, random_state=0) / plain:.1f}"
        print(f"| {name} | {1e9 * each:.2f} | {plain / yardstick:.1f} | {calibrated} |")


def logged(call: Callable[[], Any]) -> dict[str, float]:
    """The kernel values and the seconds by phase that the fastest of three calls logs."""
    logger, runs = logging.getLogger("oxsvm"), []
    logger.setLevel(logging.DEBUG)
    for _ in range(3):
        logger.addHandler(handler := logging.StreamHandler(text := io.StringIO()))
        call()
        logger.removeHandler(handler)
        runs.append(dict(re.findall(r"(\w+):? (\d[\d.]*)", text.getvalue())))
    logger.setLevel(logging.NOTSET)
    return {key: float(x) for key, x in min(runs, key=lambda run: float(run["total"])).items()}


def profile() -> None:
    """Beside the least time for the dot products, at the rate of NumPy's float32 matrix product."""
    print(
        "| Job | Fit, s | Gram matrix | One thread | Least, s | Predict, s | Least, s | GFLOP/s |"
    )
    print("|---" * 8 + "|")
    a, b, out = np.ones((3, 2048, 2048), np.float32)
    wide = "embeddings", "embeddings_svr", "embeddings_20", "text", "labels", "outputs"
    for name in (*wide, "spam", "housing"):
        X, y, new, _ = pickle.loads((RESULTS / f"{name}.pickle").read_bytes())
        model = build("oxsvm", JOBS[name])
        fit, predict = logged(partial(model.fit, X, y)), logged(partial(model.predict, new))
        rate = 2 * len(a) ** 3 / best_time(partial(np.matmul, a, b, out), 0.5)
        least = [
            f"{2 * X.shape[1] * call['values'] / rate:.2g}" if isinstance(X, np.ndarray) else "-"
            for call in (fit, predict)
        ]
        shares = (f"{fit.get(phase, 0) / fit['total']:.0%}" for phase in ("GramMatrix", "thread"))
        print(
            f"| {name} | {fit['total']:.2f} | {' | '.join(shares)} | {least[0]} | "
            f"{predict['total']:.2g} | {least[1]} | {rate / 1e9:.0f} |"
        )


def passes() -> None:
    """Linear fits in units of `X @ w`, the least that a look at every row can cost."""
    print("| Job | Fit, s | One thread | Iterations | X @ w, s | Fit over that |")
    print("|---" * 6 + "|")
    for name in GROUPS["linear"] | GROUPS["linear_more"]:
        X, y, _, _ = pickle.loads((RESULTS / f"{name}.pickle").read_bytes())
        model = build("oxsvm", JOBS[name])
        fit = logged(partial(model.fit, X, y))
        w = np.ascontiguousarray(model.coef_.T, X.dtype)
        product = best_time(partial(operator.matmul, X, w), 0.3)
        print(
            f"| {name} | {fit['total']:.2g} | {fit['thread'] / fit['total']:.0%} | "
            f"{model.n_iter_} | {product:.2g} | {fit['total'] / product:.0f} |"
        )


def threads() -> None:
    """The jobs that take over a second on one thread. Needs the data that `run.py` prepared."""
    print("| Job | 1 thread, s | 2 threads, s | Ratio |\n|---|---|---|---|")
    for name in JOBS:
        stored = RESULTS / f"{name}.json"
        if stored.exists() and json.loads(stored.read_text())["oxsvm"]["fit"] > LONG_SECONDS:
            X, y, _, _ = pickle.loads((RESULTS / f"{name}.pickle").read_bytes())
            fits = [
                partial(build("oxsvm", JOBS[name]).set_params(n_jobs=n).fit, X, y) for n in (1, 2)
            ]
            # In turns, so that a slow spell of the machine falls on both.
            alone, both = np.min([[best_time(fit, 1e-9) for fit in fits] for _ in range(5)], axis=0)
            if alone > 1:
                print(f"| {name} | {alone:.3g} | {both:.3g} | {alone / both:.2f} |")


def cluster() -> None:
    import dask.array as da
    from distributed import Client

    print("| Rows | Support vectors | Rounds | Most rows held | MB moved | Data, MB | Fit, s |")
    print("|---" * 7 + "|")
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        for count in (20_000, 200_000):
            X, y = checkerboard(count)
            arrays = [da.from_array(a, chunks=(count // 8, *a.shape[1:])).persist() for a in (X, y)]
            start = time.perf_counter()
            model = oxsvm.dask.fit(oxsvm.SVC(C=10, gamma=4), *arrays)
            report = model.cluster_report_
            print(
                f"| {count:,} | {len(model.support_):,} | {report['rounds']} | "
                f"{report['most_rows']:,} | {report['bytes_moved'] / 1e6:.1f} | "
                f"{(X.nbytes + y.nbytes) / 1e6:.1f} | {time.perf_counter() - start:.2g} |"
            )


if __name__ == "__main__":
    for section in (rows, genomes, memory, routes, yardsticks, profile, passes, threads, cluster):
        if section.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            print(f"\n### {section.__name__}\n")
            section()
