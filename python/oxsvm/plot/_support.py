"""Finds which samples hold a fitted model's margin, and which violate it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier, is_regressor

from .._boundary.types import Floats
from .._estimators.kernel_svm import KernelSVM
from .._estimators.linear_svm import LinearSVM
from .._model import pairs as _pairs
from .._validation import samples as _samples
from .._validation.matrix import to_dense


class Marks(NamedTuple):
    on_margin: NDArray[np.bool_]
    violating: NDArray[np.bool_]
    epsilon: float


def final_step(model: Any, X: Any) -> tuple[Any, Any]:
    """The SVM inside any pipelines and searches, and X as it sees it."""
    while not isinstance(model, (KernelSVM, LinearSVM)):
        if hasattr(model, "steps"):
            model, X = model[-1], model[:-1].transform(X) if len(model) > 1 else X
        elif hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        else:
            raise ValueError(f"Expected one of oxsvm's estimators, not {type(model).__name__}.")
    if model._output_dtype:
        raise ValueError("A model with several outputs has no one margin to draw. Fit one column.")
    return model, X


def mark(model: Any, X: Any, y: Any) -> Marks:
    svm, X = final_step(model, X)
    support, epsilon, noise = _support(svm, X), 0.0, 2 * max(svm.tol, 1e-3)
    if y is not None and len(y) != _samples.count(X):
        raise ValueError(f"X has {_samples.count(X)} samples, but y has {len(y)}.")
    if is_classifier(svm):
        slack = 1 - _least_margin(svm, X, y)
    elif is_regressor(svm):
        errors = abs(y - svm.predict(X))
        # NuSVR finds its own epsilon: the least error among its support vectors.
        held = errors[support] if support is not None and support.any() else [0.0]
        epsilon = float(getattr(svm, "epsilon", min(held)))
        slack = errors - epsilon
    else:
        slack = -svm.decision_function(X)
    violating = slack > noise
    return Marks(~violating & (slack > -noise if support is None else support), violating, epsilon)


def _support(svm: Any, X: Any) -> NDArray[np.bool_] | None:
    """Which rows are support vectors, or None if the model does not list them for this X."""
    if isinstance(svm, LinearSVM) or svm.shape_fit_[0] != _samples.count(X):
        return None
    if svm._is_precomputed():
        raise ValueError("A model with a precomputed kernel has no features to draw.")
    if not np.allclose(to_dense(_samples.take(X, svm.support_)), to_dense(svm.support_vectors_)):
        return None
    return np.isin(np.arange(_samples.count(X)), svm.support_)


def _least_margin(svm: Any, X: Any, y: Any) -> Floats:
    """Each sample's lowest score in favour of its own class. Infinite for an unknown class."""
    if isinstance(svm, KernelSVM):
        return _pairs.least_margins(svm._evaluate(X), _pairs.sides(y, svm.classes_))
    member, scores = y[:, None] == svm.classes_, svm._scores(X)
    sides = (2.0 * member - 1)[:, -scores.shape[1] :] * member.any(axis=1, keepdims=True)
    if getattr(svm, "multi_class", None) == "crammer_singer" and scores.shape[1] > 1:
        scores, sides = scores - (scores * member).sum(axis=1, keepdims=True), sides.clip(max=0)
    return _pairs.least_margins(scores, sides)
