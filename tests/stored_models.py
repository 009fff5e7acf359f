"""The models kept in `stored/`. Run this once when the format version rises, to add its file."""

import pickle
from pathlib import Path

import numpy as np
from samples import blobs, curve, dna, documents

import oxsvm
from oxsvm import Kernel
from oxsvm._estimator import FORMAT_VERSION

FOLDER = Path(__file__).parent / "stored"
METHODS = ("predict", "decision_function", "predict_proba", "transform")


def fitted_models():
    """Each kind of model, with some samples to evaluate it on."""
    (X, y), regression, sparse = blobs(30, classes=3), curve(30), documents(30, 50)
    for model, (samples, targets) in [
        (oxsvm.SVC(probability=True, random_state=0), (X, np.array(["a", "b", "c"])[y])),
        (oxsvm.SVC(kernel="linear"), sparse),
        (oxsvm.SVC(kernel="precomputed"), (X @ X.T, y)),
        (oxsvm.SVC(kernel=0.5 * Kernel("chi2") + Kernel("intersection") * Kernel("rbf")), sparse),
        (oxsvm.SVC(kernel=Kernel("spectrum", k=2)), dna(20)),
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


def outputs(model, samples):
    return {name: getattr(model, name)(samples) for name in METHODS if hasattr(model, name)}


if __name__ == "__main__":
    with open(FOLDER / f"format_{FORMAT_VERSION}.pickle", "xb") as file:
        pickle.dump([(m, X, outputs(m, X)) for m, X in fitted_models()], file, protocol=4)
