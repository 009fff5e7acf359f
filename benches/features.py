"""Shapley values, ONNX graphs and large models, timed: `features.py [section ...]`."""

import pickle
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from data import clusters
from measure import best_time
from scale import apart, megabytes
from sklearn.model_selection import LeaveOneOut

import oxsvm


def shapley() -> None:
    import shap

    print("| Columns | Support vectors | A row, s | KernelExplainer, s | Ratio |")
    print("|---" * 5 + "|")
    for columns in 20, 500:
        X, y = clusters(2000, columns)(Path())
        model = oxsvm.SVR(epsilon=0).fit(X, y)
        own = best_time(partial(oxsvm.explain.shapley, model, X[:8], X[-100:])) / 8
        cells = "- | -"
        if columns == 20:
            peer = shap.KernelExplainer(oxsvm.io.to_sklearn(model).predict, X[-100:])
            other = best_time(partial(peer, X[:1], silent=True))
            cells = f"{other:.3g} | {other / own:.0f}"
        print(f"| {columns} | {len(model.support_):,} | {own:.2g} | {cells} |")


def onnx() -> None:
    import onnxruntime

    print(
        "| Classes | Model, MB | File, MB | 1,000 rows, s | In onnxruntime, s | Added there, MB |"
    )
    print("|---" * 6 + "|")
    for classes in 2, 10, 100:
        X, y = clusters(2000, 20, classes)(Path())
        model, new = oxsvm.SVC(probability=True).fit(X, y), X[:1000].astype(np.float32)
        graph = oxsvm.io.to_onnx(model).SerializeToString()
        runtime = onnxruntime.InferenceSession(graph)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = megabytes("VmRSS")
        other = best_time(partial(runtime.run, None, {"X": new}))
        added = megabytes("VmHWM") - before
        methods = model.predict, model.decision_function, model.predict_proba
        own = sum(best_time(partial(method, new)) for method in methods)
        sizes = f"{len(pickle.dumps(model)) / 1e6:.2g} | {len(graph) / 1e6:.2g}"
        print(f"| {classes} | {sizes} | {own:.2g} | {other:.2g} | {added:.0f} |")


def many_classes(library: str, classes: int, rows: int, columns: int, kernel: str) -> list[float]:
    """Seconds with default settings, and the whole process's peak megabytes."""
    from sklearn.svm import SVC

    rng = np.random.default_rng(0)
    y = np.arange(classes * rows) % classes
    X = rng.normal(size=(classes, columns))[y] + rng.normal(size=(len(y), columns))
    model = (oxsvm.SVC if library == "oxsvm" else SVC)(kernel=kernel)
    return [best_time(partial(model.fit, X, y), 1e-9), megabytes("VmHWM")]


def classes() -> None:
    print("| Classes | Rows of each | Columns | Kernel | Fit, s | MB | scikit-learn's | MB |")
    print("|---" * 8 + "|")
    for case in (400, 4, 512, "linear"), (1000, 5, 16, "rbf"):
        figures = [x for name in ("oxsvm", "sklearn") for x in apart(many_classes, name, *case)]
        print(f"| {' | '.join([*map(str, case), *(f'{x:.3g}' for x in figures)])} |")


def one_search(is_precomputed: bool) -> list[float]:
    X, y = np.random.default_rng(0).normal(size=(200, 50_000)), np.arange(200) % 2
    kernel, before = "precomputed" if is_precomputed else "linear", megabytes("VmHWM")
    model = oxsvm.SVCCV(kernel=kernel, cv=LeaveOneOut())
    with warnings.catch_warnings(action="ignore"):
        seconds = best_time(lambda: model.fit(X @ X.T if is_precomputed else X, y))
    return [seconds, megabytes("VmHWM") - before]


def leave_one_out() -> None:
    print("| 200 x 50,000 | Search, s | Added, MB |\n|---|---|---|")
    for name, flag in ("Linear kernel", False), ("A Gram matrix from NumPy", True):
        print("| {} | {:.2g} | {:.0f} |".format(name, *apart(one_search, flag)))


if __name__ == "__main__":
    for section in (shapley, onnx, classes, leave_one_out):
        if section.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            print(f"\n### {section.__name__}\n")
            section()
