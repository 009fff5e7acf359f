"""Time ordinary calls beside the fastest peer, on inputs outside the jobs, worst ratio first.

Each library has a process of its own. Cases whose file is missing are skipped.
"""

import argparse
import importlib.util
import json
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
from run import ENVIRONMENT
from sklearn.datasets import load_digits, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale

Call = Callable[[], Any]
MODULES = {"oxsvm": "oxsvm", "sklearn": "sklearn.svm", "intelex": "sklearnex.svm"}
UNCONVERGED = " (unconverged)"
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
    "sms counts, LinearSVC": (data.counts("sms_spam"), 4500, "LinearSVC", {}),
    "sms counts, hinge": (data.counts("sms_spam"), 4500, "LinearSVC", {"loss": "hinge"}),
    "sms counts, LinearSVR": (data.counts("sms_spam"), 4500, "LinearSVR", {}),
    "reuters counts, LinearSVC": (data.counts("reuters_r52"), 6500, "LinearSVC", {}),
    "reuters counts, LinearSVR": (data.counts("reuters_r52"), 6500, "LinearSVR", {}),
    "reuters, linear kernel": (R52, 3000, "SVC", {"kernel": "linear"}),
    "reuters, LinearSVC": (R52, 6500, "LinearSVC", {}),
    "reuters, Crammer-Singer": (R52, 6500, "LinearSVC", {"multi_class": "crammer_singer"}),
    "2 columns": (lambda _: data.checkerboard(6000), 5000, "SVC", {"gamma": 4}),
    "5 columns": (data.clusters(25_000, 5), 20_000, "SVC", {}),
    "300 columns": (data.clusters(8000, 300), 6000, "SVC", {}),
    "2,000 columns": (data.clusters(4000, 2000, 3), 3000, "SVC", {}),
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


def timings(library: str, folder: Path, words: list[str]) -> Iterator[tuple[str, float]]:
    """The name of each call that the library has, and its time."""
    module = importlib.import_module(MODULES[library])
    for name, (load, rows, estimator, params) in CASES.items():
        if not hasattr(module, estimator) or (words and not any(word in name for word in words)):
            continue
        try:
            X, y, new, _ = data.split(load(folder), rows) if rows else (*load(folder), [], None)
        except FileNotFoundError:
            continue
        new, model = new if np.shape(new)[0] else X, getattr(module, estimator)(**params)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield f"{name}: fit", seconds(partial(model.fit, X, y))
            if any(issubclass(warning.category, ConvergenceWarning) for warning in caught):
                yield f"{name}: fit{UNCONVERGED}", 0.0
            method = model.predict_proba if "probability" in params else model.predict
            yield f"{name}: batch", seconds(partial(method, new), 0.03)
            yield f"{name}: one row", seconds(partial(method, new[:1]), 0.03)
        if name in ("iris", "digits"):
            yield f"{name}: pickle", seconds(partial(round_trip, model))
    if words or library == "intelex":
        return
    for columns in (30, 784):
        X = data.clusters(20_000, columns)(folder)[0]
        features = getattr(module, "Landmarks", Nystroem)(n_components=1000)
        yield f"Landmarks, {columns} columns", seconds(partial(features.fit_transform, X))
    command = [sys.executable, "-c", f"import {module.__name__}"]
    yield "import", seconds(partial(subprocess.run, command, check=True), 4)


def report(times: dict[str, dict[str, float]]) -> None:
    def seen(library: str, call: str) -> str:
        note = UNCONVERGED * (call + UNCONVERGED in times[library])
        return f"{1e3 * times[library][call]:.3g}{note}"

    rows = []
    for call, ours in times["oxsvm"].items():
        if not call.endswith(UNCONVERGED):
            peers = [library for library in times if library != "oxsvm" and call in times[library]]
            peer = min(peers, key=lambda library: times[library][call])
            rows.append((times[peer][call] / ours, times["sklearn"][call] / ours, call, peer))
    print("| Call | oxsvm, ms | Fastest peer, ms | Ratio | To scikit-learn |\n" + "|---" * 5 + "|")
    for ratio, plain, call, peer in sorted(rows):
        cells = [call, seen("oxsvm", call), f"{seen(peer, call)} {peer}"]
        print(f"| {' | '.join(cells)} | {ratio:.1f} | {plain:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the cases whose name has one of these")
    parser.add_argument("--data", type=Path, default=Path("data"), help="folder of data files")
    parser.add_argument("--library", choices=MODULES, help="print one library's times as JSON")
    args = parser.parse_args()
    if args.library:
        print(json.dumps(dict(timings(args.library, args.data, args.words))))
        return
    times = {}
    for library, module in MODULES.items():
        if importlib.util.find_spec(module.partition(".")[0]) is None:
            print(f"absent: {library}", file=sys.stderr)
            continue
        command = [sys.executable, *sys.argv, "--library", library]
        printed = subprocess.check_output(command, env=ENVIRONMENT)
        times[library] = json.loads(printed.splitlines()[-1])
    report(times)


if __name__ == "__main__":
    main()
