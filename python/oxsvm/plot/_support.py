"""Finds which samples hold a fitted model's margin, and which violate it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier, is_regressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator

from .._boundary.types import Floats
from .._estimators.kernel_svm import KernelSVM
from .._estimators.linear_svm import LinearSVM
from .._estimators.nested import Nested
from .._kernels.gram import keep
from .._model import pairs as _pairs
from .._validation import samples as _samples
from .._validation.matrix import to_dense


class Marks(NamedTuple):
    on_margin: NDArray[np.bool_]
    violating: NDArray[np.bool_]
    epsilon: float


class Inner:
    """The SVM inside a model, and the ways there for X and y."""

    def __init__(self, model: Any) -> None:
        self.is_calibrated = self.is_ensemble = False
        self.target: Any = None
        nested = Nested.of(model)
        while True:
            last = nested.last
            if folds := getattr(last, "calibrated_classifiers_", None):
                self.is_calibrated, self.is_ensemble, last = (
                    True,
                    len(folds) > 1,
                    folds[0].estimator,
                )
                last = last.estimator if isinstance(last, FrozenEstimator) else last
            elif isinstance(last, TransformedTargetRegressor):
                self.target, last = last.transformer_, last.regressor_
            else:
                break
            deeper = Nested.of(last)
            nested = Nested(nested.steps + deeper.steps, deeper.last)
        self.svm, self.features = nested.svm("margins"), nested.transform
        if self.svm._output_dtype:
            raise ValueError("A model with several outputs has no one margin. Fit one column.")

    def marks(self, X: Any, y: Any) -> Marks:
        if y is not None and len(y) != _samples.count(X):
            raise ValueError(f"X has {_samples.count(X)} samples, but y has {len(y)}.")
        y = y if self.target is None else np.ravel(self.target.transform(y[:, None]))
        return _marks(self.svm, self.features(X), y)

    def tube(self, X: Any, epsilon: float) -> Floats:
        """Its lower and upper edge, in the units of y."""
        edges: Floats = self.svm.predict(self.features(X)) + np.array([[-epsilon], [epsilon]])
        if self.target is not None:
            edges = np.reshape(self.target.inverse_transform(edges.reshape(-1, 1)), (2, -1))
        return edges


def _marks(svm: Any, X: Any, y: Any) -> Marks:
    support, epsilon, noise = _support(svm, X), 0.0, 2 * max(svm.tol, 1e-3)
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
    own = keep(svm.kernel_, _samples.validate(X, svm.kernel_.kind), svm.support_)
    own, stored = to_dense(own), to_dense(svm.support_vectors_)
    if not (np.allclose if own.dtype.kind == "f" else np.array_equal)(own, stored):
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
