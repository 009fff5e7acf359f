"""A fitted kernel model, packed once for prediction."""

import operator
from typing import Any, Literal, TypeAlias

import numpy as np
import scipy.sparse as sp

from . import _matrix, _native, _samples
from ._gram import Gram
from ._types import Floats, Matrix

Output: TypeAlias = Literal["pairs", "winner", "votes", "probabilities"]
# Beyond this many weights, a sparse linear model stays as its support vectors if they are fewer.
_MOST_DENSE_WEIGHTS = 1 << 22


def allocate(rows: int, output: Output, classes: int) -> Floats:
    widths = {"pairs": max(classes * (classes - 1) // 2, 1), "winner": 1}
    return np.empty((rows, widths.get(output, classes)))


class Model:
    """Built from an estimator's fitted attributes, and valid while those are the same objects."""

    def __init__(self, estimator: Any) -> None:
        self.sources = self.sources_of(estimator)
        self.kind = estimator.kernel_.kind
        counts = np.asarray(estimator.n_support_)
        coefficients = np.require(_matrix.to_dense(estimator.dual_coef_), np.float64, ["C", "A"])
        self.intercepts = np.array(estimator.intercept_, dtype=np.float64)
        self.classes, size = len(counts), int(counts.sum())
        precomputed = estimator._is_precomputed()
        vectors = estimator.support_vectors_
        if not (
            (counts >= 0).all()
            and self.classes == len(getattr(estimator, "classes_", [0]))
            and coefficients.shape == (max(self.classes - 1, 1), size)
            and self.intercepts.shape == allocate(0, "pairs", self.classes).shape[1:]
            and np.shape(estimator.support_) == (size,)
            and (precomputed or _samples.count(vectors) == size)
            and np.isfinite(coefficients).all()
            and np.isfinite(self.intercepts).all()
        ):
            raise _altered(estimator)

        support = np.arange(size)
        if precomputed:
            support, vectors = np.asarray(estimator.support_), np.empty((0, 0))
            if size and not 0 <= support.min() <= support.max() < estimator.n_features_in_:
                raise _altered(estimator)
        elif size:
            vectors = _samples.validate(vectors, self.kind)
            if self.kind == "vectors" and vectors.shape[1] != estimator.n_features_in_:
                raise _altered(estimator)
        self.weights = _dense_weights(estimator._weights, vectors)
        if self.weights is None:
            self.gram = Gram(estimator.kernel_, vectors)
            model = support.astype(np.uint32), counts.astype(np.uint32), coefficients
            self.predictor = _native.Predictor(self.gram.own(), model, self.intercepts.tolist())

    @staticmethod
    def sources_of(estimator: Any) -> tuple[Any, ...]:
        e = estimator
        return e.kernel_, e.support_, e.support_vectors_, e.dual_coef_, e.n_support_, e.intercept_

    def is_current(self, estimator: Any) -> bool:
        return all(map(operator.is_, self.sources, self.sources_of(estimator)))

    def evaluate(
        self, samples: Any, output: Output, sigmoids: Floats | None, n_jobs: int | None
    ) -> Floats:
        out = allocate(_samples.count(samples), output, self.classes)
        request, control = (output, self.classes, sigmoids), (n_jobs, None, None)
        if self.weights is None:
            self.predictor.predict(self.gram.against(samples), request, out, control)
        else:
            model = self.weights, self.intercepts
            _native.linear_scores(_matrix.to_native(samples), model, request, out, control)
        return out


def _altered(estimator: Any) -> ValueError:
    return ValueError(
        f"The internal representation of {type(estimator).__name__} was altered: its fitted "
        "attributes are not finite, or do not agree with each other. Fit it again."
    )


def _dense_weights(weights: Matrix | None, vectors: Matrix) -> Floats | None:
    """A row for each feature, or None to predict from the support vectors."""
    if weights is None:
        return None
    if sp.issparse(weights):
        if weights.shape[0] * weights.shape[1] > max(_MOST_DENSE_WEIGHTS, 4 * vectors.size):
            return None
        weights = _matrix.validate(weights)
    return np.require(_matrix.to_dense(weights).T, np.float64, ["C", "A"])
