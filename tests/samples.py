"""Seeded data sets."""

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor

from oxsvm import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM

KERNEL_ESTIMATORS = [SVC, NuSVC, SVR, NuSVR, OneClassSVM]
ESTIMATORS = [*KERNEL_ESTIMATORS, LinearSVC, LinearSVR]


def blobs(rows=90, columns=4, classes=2, seed=0, shift=1.5):
    """Overlapping classes."""
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    centres = rng.normal(size=(classes, columns))
    centres *= shift / np.linalg.norm(centres, axis=1, keepdims=True)
    centres[0] = -centres[1]
    return rng.normal(size=(rows, columns)) + centres[y], y


def curve(rows=90, columns=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    return X, np.sin(X[:, 0]) + 0.5 * X[:, -1] + 0.2 * rng.normal(size=rows)


def data_for(model, rows=90, columns=4, classes=3, seed=0):
    return (
        curve(rows, columns, seed) if is_regressor(model) else blobs(rows, columns, classes, seed)
    )


def documents(rows=300, columns=3000, classes=2, seed=0):
    """Wide sparse rows of unit length, like TF-IDF."""
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    words = (columns * rng.random((rows, 30)) ** 3).astype(int)
    words[:, :4] = (words[:, :4] % 20 + 20 * y[:, None]) % columns
    X = sp.csr_array(
        (rng.random(words.size), (np.repeat(np.arange(rows), 30), words.ravel())),
        shape=(rows, columns),
    )
    return sp.csr_array(X / np.sqrt((X * X).sum(axis=1))[:, None]), y


def one_hot(rows=600, classes=2, fields=14, seed=0):
    """Categories as columns of 0 and 1. The first field's usual value is set in most rows."""
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    codes = (9 * rng.random((rows, fields)) ** 2).astype(int)
    codes[:, 0] *= rng.random(rows) < 0.3
    codes[:, 1:4] = np.where(rng.random((rows, 3)) < 0.6, y[:, None], codes[:, 1:4])
    return np.eye(9)[codes].reshape(rows, -1), y


def dna(rows=60, length=40, seed=0):
    """Sequences in which class 1 carries a motif."""
    rng = np.random.default_rng(seed)
    letters, y = rng.choice(list("ACGT"), size=(rows, length)), np.arange(rows) % 2
    letters[y == 1, 10:18] = list("GATTACAG")
    return ["".join(row) for row in letters], y


def scores(model, X):
    """The model's real-valued output, by class pair if it has those."""
    if is_classifier(model) and hasattr(model, "decision_function_shape"):
        model.decision_function_shape = "ovo"
    return model.predict(X) if is_regressor(model) else model.decision_function(X)


def dense(array):
    return array.toarray() if sp.issparse(array) else np.asarray(array)


def cauchy(A, B, gamma=1.0):
    """A block function that another process can import."""
    A, B = np.asarray(A), np.asarray(B)
    return 1 / (1 + gamma * ((A[:, None] - B) ** 2).sum(axis=2))
