"""Time ordinary calls beside scikit-learn, on inputs that nothing was tuned to, worst ratio first.

Both libraries run in this process, one after the other. Jobs whose file is missing are skipped.
"""

import argparse
import pickle
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import data
import numpy as np
from sklearn import svm
from sklearn.datasets import load_digits, load_iris
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale

import oxsvm

Call = Callable[[], Any]
ABALONE = data.regression("abalone")
PHISHING, SMS, R52 = data.table("phishing"), data.tfidf("sms_spam"), data.tfidf("reuters_r52")
DNA = data.table("dna")


def iris(_: Path) -> data.Data:
    return load_iris(return_X_y=True)


def digits(_: Path) -> data.Data:
    return load_digits(return_X_y=True)


def as_gram(load: data.Loader, rows: int) -> data.Loader:
    def load_gram(folder: Path) -> data.Data:
        X, y, _, _ = data.split(load(folder), rows)
        return rbf_kernel(X), y

    return load_gram


# The data, its training rows, the estimator and its parameters.
CASES: dict[str, tuple[data.Loader, int, str, dict[str, Any]]] = {
    "iris": (iris, 150, "SVC", {}),
    "iris, linear kernel": (iris, 150, "SVC", {"kernel": "linear"}),
    "iris, NuSVC": (iris, 150, "NuSVC", {}),
    "iris, LinearSVC": (iris, 150, "LinearSVC", {}),
    "iris, L1": (iris, 150, "LinearSVC", {"penalty": "l1"}),
    "iris, probabilities": (iris, 150, "SVC", {"probability": True}),
    "digits": (digits, 1400, "SVC", {}),
    "digits, linear kernel": (digits, 1400, "SVC", {"kernel": "linear"}),
    "digits, LinearSVC": (digits, 1400, "LinearSVC", {}),
    "digits, hinge": (digits, 1400, "LinearSVC", {"loss": "hinge"}),
    "digits, Crammer-Singer": (digits, 1400, "LinearSVC", {"multi_class": "crammer_singer"}),
    "dna, poly": (DNA, 2000, "SVC", {"kernel": "poly"}),
    "dna, sigmoid": (DNA, 2000, "SVC", {"kernel": "sigmoid"}),
    "dna, LinearSVC": (DNA, 2000, "LinearSVC", {}),
    "dna, L1": (DNA, 2000, "LinearSVC", {"penalty": "l1"}),
    "phishing, C=0.01": (PHISHING, 8000, "SVC", {"C": 0.01}),
    "phishing, C=10,000": (PHISHING, 8000, "SVC", {"C": 1e4}),
    "phishing, tol=1e-8": (PHISHING, 8000, "SVC", {"tol": 1e-8}),
    "phishing, balanced": (PHISHING, 8000, "SVC", {"class_weight": "balanced"}),
    "phishing, float32": (data.table("phishing", np.float32), 8000, "SVC", {}),
    "phishing, probabilities": (PHISHING, 5000, "SVC", {"probability": True}),
    "phishing, precomputed": (as_gram(PHISHING, 4000), 0, "SVC", {"kernel": "precomputed"}),
    "phishing, function": (PHISHING, 5000, "SVC", {"kernel": rbf_kernel}),
    "mushrooms": (data.table("mushrooms"), 6000, "SVC", {}),
    "mushrooms, LinearSVC": (data.table("mushrooms"), 6000, "LinearSVC", {}),
    "mushrooms, hinge": (data.table("mushrooms"), 6000, "LinearSVC", {"loss": "hinge"}),
    "abalone, SVR": (ABALONE, 3000, "SVR", {}),
    "abalone, linear SVR": (ABALONE, 3000, "SVR", {"kernel": "linear"}),
    "abalone, linear NuSVR": (ABALONE, 3000, "NuSVR", {"kernel": "linear"}),
    "abalone, LinearSVR": (ABALONE, 3000, "LinearSVR", {}),
    "cpu_act, NuSVR": (data.regression("cpu_act"), 6000, "NuSVR", {"C": 10}),
    "cpu_act, one class": (data.regression("cpu_act"), 6000, "OneClassSVM", {}),
    "leaves, 100 classes": (data.table("leaf_texture", scale), 1200, "SVC", {}),
    "leaves, LinearSVC": (data.table("leaf_texture", scale), 1200, "LinearSVC", {}),
    "300 classes": (data.clusters(3500, 20, 300), 3000, "SVC", {}),
    "surf": (data.table("office_caltech_surf"), 2000, "SVC", {}),
    "surf, LinearSVC": (data.table("office_caltech_surf", scale), 2000, "LinearSVC", {"C": 0.01}),
    "sms, linear kernel": (SMS, 4500, "SVC", {"kernel": "linear"}),
    "sms, LinearSVC": (SMS, 4500, "LinearSVC", {}),
    "sms, hinge": (SMS, 4500, "LinearSVC", {"loss": "hinge"}),
    "sms, L1": (SMS, 4500, "LinearSVC", {"penalty": "l1"}),
    "sms, LinearSVR": (SMS, 4500, "LinearSVR", {}),
    "reuters, linear kernel": (R52, 3000, "SVC", {"kernel": "linear"}),
    "reuters, LinearSVC": (R52, 6500, "LinearSVC", {}),
    "reuters, Crammer-Singer": (R52, 6500, "LinearSVC", {"multi_class": "crammer_singer"}),
    "2 columns": (lambda _: data.checkerboard(6000), 5000, "SVC", {"gamma": 4}),
    "100,000 columns": (data.clusters(220, 100_000), 200, "SVC", {}),
    "100,000 columns, LinearSVC": (data.clusters(220, 100_000), 200, "LinearSVC", {}),
}


def seconds(call: Call, budget: float = 0.15) -> float:
    times: list[float] = []
    while (sum(times) < budget or (len(times) < 2 and times[0] < 1)) and len(times) < 300:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def round_trip(model: Any) -> None:
    pickle.loads(pickle.dumps(model))


def timings(folder: Path, words: list[str]) -> Iterator[tuple[str, float, float]]:
    """The name of each call, our time, and scikit-learn's."""
    for name, (load, rows, estimator, params) in CASES.items():
        if words and not any(word in name for word in words):
            continue
        try:
            X, y, new, _ = data.split(load(folder), rows) if rows else (*load(folder), [], None)
        except FileNotFoundError:
            continue
        new = new if np.shape(new)[0] else X
        models = [getattr(library, estimator)(**params) for library in (oxsvm, svm)]
        method = "predict_proba" if "probability" in params else "predict"
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            times = [seconds(partial(model.fit, X, y)) for model in models]
        gave_up = any("Liblinear failed" in str(warning.message) for warning in caught)
        yield f"{name}: fit{' (scikit-learn does not converge)' * gave_up}", times[0], times[1]
        for what, batch in (("batch", new), ("one row", new[:1])):
            yield (
                f"{name}: {what}",
                *(seconds(partial(getattr(m, method), batch), 0.03) for m in models),
            )
        if name in ("iris", "digits"):
            yield f"{name}: pickle", *(seconds(partial(round_trip, model)) for model in models)
    if words:
        return
    for columns in (30, 784):
        X = data.clusters(20_000, columns)(folder)[0]
        maps = oxsvm.Landmarks(n_components=1000), Nystroem(n_components=1000)
        yield f"Landmarks, {columns} columns", *(seconds(partial(m.fit_transform, X)) for m in maps)
    imports = ([sys.executable, "-c", f"import {module}"] for module in ("oxsvm", "sklearn.svm"))
    yield (
        "import",
        *(seconds(partial(subprocess.run, command, check=True), 2) for command in imports),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the cases whose name has one of these")
    parser.add_argument("--data", type=Path, default=Path("data"), help="folder of data files")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")
    print("| Call | oxsvm, ms | scikit-learn, ms | Ratio |\n|---|---|---|---|")
    for name, ours, theirs in sorted(
        timings(args.data, args.words), key=lambda row: row[2] / row[1]
    ):
        print(f"| {name} | {1e3 * ours:.3g} | {1e3 * theirs:.3g} | {theirs / ours:.1f} |")


if __name__ == "__main__":
    main()
