"""The models kept in `stored/`. Run this when the format version rises, with it as the argument."""

import pickle
import sys
import tempfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import skops.io
from samples import blobs, cauchy, curve, dna, documents
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler

import oxsvm
from oxsvm import Kernel

FOLDER = Path(__file__).parent / "stored"
METHODS = ("predict", "decision_function", "predict_proba", "transform")
# Its labels are out of order, and the votes tie at (1, 1).
LIBSVM_TEXT = """svm_type c_svc
kernel_type linear
nr_class 3
total_sv 3
rho -1 3 -1
label 7 3 5
nr_sv 1 1 1
SV
1 1 1:1
-1 1 2:1
-1 -1 1:0.5 2:-0.5
"""


def fitted_models():
    """Each kind of model that any format holds, with some samples to evaluate it on."""
    (X, y), regression, sparse = blobs(30, classes=3), curve(30), documents(30, 50)
    strings, labels = dna(20)
    masked = [s[:5] + "NNNNNN" + s[11:30] + s[30:].lower() for s in strings], labels
    for model, (samples, targets) in [
        (oxsvm.SVC(probability=True, random_state=0), (X, np.array(["a", "b", "c"])[y])),
        (oxsvm.SVC(kernel="linear"), sparse),
        (oxsvm.SVC(kernel="precomputed"), (X @ X.T, y)),
        (oxsvm.SVC(kernel=0.5 * Kernel("chi2") + Kernel("intersection") * Kernel("rbf")), sparse),
        (oxsvm.SVC(kernel=Kernel("spectrum", k=2)), masked),
        (oxsvm.SVC(kernel=Kernel("mismatch", k=3) + 2 * Kernel("subsequence")), masked),
        (oxsvm.SVC(kernel=Kernel("gapped_kmer", length=5, k=3, reverse_complement=True)), masked),
        (oxsvm.Landmarks("weighted_degree", 5, random_state=0), masked),
        (oxsvm.NuSVC(kernel="poly"), (X, y)),
        (oxsvm.SVR(kernel="linear"), regression),
        (oxsvm.NuSVR(kernel="sigmoid"), regression),
        (oxsvm.OneClassSVM(), (X, None)),
        (oxsvm.LinearSVC(), (X, y)),
        (oxsvm.LinearSVR(), regression),
        (oxsvm.SVCCV(Cs=[1.0], gammas=[0.1], cv=2), (X, y)),
        (oxsvm.SVRCV(Cs=[1.0], gammas=[0.1], epsilons=[0.1], cv=2), regression),
        (oxsvm.Landmarks(n_components=5, random_state=0), (X, None)),
    ]:
        yield model.fit(samples, targets), samples[:6]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "model").write_text(LIBSVM_TEXT)
        yield oxsvm.io.load_libsvm(path), np.array([[1.0, 1.0], [4.0, 0.5], [-3.0, 2.5]])


def models_since_format_2():
    (X, y), (strings, labels) = blobs(30, classes=3), dna(30)
    frame = pd.DataFrame({"sequence": strings, "a": X[:, 0], "b": X[:, 1]})
    mixed = Kernel("spectrum").on("sequence").rbf(0.5) + (Kernel("matern").on(["a", "b"]) + 1) ** 2
    searches = {"Cs": [1.0], "cv": 2, "preprocessor": StandardScaler()}
    for model, (samples, targets) in [
        (oxsvm.SVC(kernel=mixed), (frame, labels)),
        (oxsvm.SVC(kernel="spectrum"), ([s.split("A") for s in strings], labels)),
        (oxsvm.SVC(kernel="laplacian", probability=True), (X, np.eye(3, dtype=int)[y])),
        (oxsvm.SVR(quantile=[0.1, 0.9]), curve(30)),
        (oxsvm.LinearSVC(probability=True), (X, y)),
        (oxsvm.LinearSVCCV(**searches), (X, y)),
        (oxsvm.LinearSVRCV(**searches), curve(30)),
    ]:
        yield model.fit(samples, targets), samples[:6]


def models_with_functions():
    X, y = blobs(30, classes=3)
    oxsvm.register_kernel("stored_cauchy", cauchy)
    yield oxsvm.SVC(kernel=cauchy).fit(X, y), X[:6]
    yield oxsvm.SVC(kernel="stored_cauchy").fit(X, y), X[:6]
    yield oxsvm.SVR(kernel=Kernel("stored_cauchy", gamma=0.3) + Kernel("rbf")).fit(X, y), X[:6]
    yield GridSearchCV(oxsvm.SVC(kernel="stored_cauchy"), {"C": [1, 2]}, cv=2).fit(X, y), X[:6]


def outputs(model, samples):
    samples = pd.DataFrame(samples) if isinstance(samples, dict) else samples
    return {name: getattr(model, name)(samples) for name in METHODS if hasattr(model, name)}


if __name__ == "__main__":
    stem = FOLDER / f"format_{int(sys.argv[1])}"
    models = *fitted_models(), *models_since_format_2(), *models_with_functions()
    # skops cannot store a frame.
    every = [(m, X.to_dict("list") if hasattr(X, "iloc") else X, outputs(m, X)) for m, X in models]
    with open(stem.with_suffix(".skops"), "xb") as file:
        skops.io.dump(every, file, compression=8)
    stem.with_suffix(".pickle").write_bytes(pickle.dumps(every, protocol=4))
    joblib.dump(every, stem.with_suffix(".joblib"), protocol=4)
