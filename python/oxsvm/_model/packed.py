"""A fitted kernel model, packed once for prediction.

A pair of a linear kernel is its weights if it has them. Its support vectors then add up to those
only as far as their rounding allows, which is not far on unscaled columns.
"""

import operator
from typing import Any

import numpy as np
import scipy.sparse as sp

from .. import _native
from .._boundary.control import Budget
from .._boundary.records import Coefficients, Output, PairWeights
from .._boundary.types import Floats, Matrix
from .._kernels.gram import Gram
from .._kernels.objects import Constant
from .._validation import matrix as _matrix
from .._validation import samples as _samples
from . import pairs as _pairs

# Sparse weights are faster to apply as an array, which may be this large or 4 times their size.
_MOST_DENSE_WEIGHTS = 1 << 22


class Model:
    """Built from an estimator's fitted attributes, and valid while those are the same objects."""

    def __init__(self, estimator: Any) -> None:
        self.sources, self.kind = self.sources_of(estimator), estimator.kernel_.kind
        model, vectors = _checked(estimator, self.kind)
        self.classes, self.intercepts = len(model.counts), model.intercepts
        weights, pairs = estimator._weights, estimator._weighted_pairs
        self.weights = _dense(weights) if weights is not None and pairs is None else None
        if self.weights is not None:
            return
        if weights is not None:
            if pairs is None:
                pairs, vectors = np.arange(weights.shape[0], dtype=np.uint32), vectors[:0]
                none = np.empty((len(model.values), 0))
                model = model._replace(support=pairs[:0], counts=0 * model.counts, values=none)
            native = _matrix.to_native(_matrix.arrange(weights)) if len(pairs) else None
            weights = native and PairWeights(pairs, native)
        has_terms = self.kind != "table" or len(model.support)
        self.gram = Gram(estimator.kernel_ if has_terms else Constant(0), vectors)
        self.source = self.gram.own(), model
        self.predictor = _native.Predictor(*self.source, weights)

    @staticmethod
    def sources_of(estimator: Any) -> tuple[Any, ...]:
        e = estimator
        return e.kernel_, e.support_, e.support_vectors_, e.dual_coef_, e.n_support_, e.intercept_

    def is_current(self, estimator: Any) -> bool:
        return all(map(operator.is_, self.sources, self.sources_of(estimator), strict=True))

    def evaluate(self, samples: Any, output: Output, n_jobs: int | None) -> Floats:
        out = output.allocate(_samples.count(samples), len(self.intercepts))
        control = Budget(n_jobs).logged_control()
        if self.weights is None:
            self.predictor.predict(self.gram.against(samples), self.source, output, out, control)
        else:
            X = _matrix.to_native(samples)
            _native.linear_scores(X, self.weights, self.intercepts, output, out, control)
        return out

    def scores(self, samples: Any, n_jobs: int | None) -> Floats:
        return self.evaluate(samples, Output("pairs", self.classes), n_jobs)


def coefficients_of(attributes: dict[str, Any]) -> Coefficients | None:
    """From an estimator's attributes, with its signs. None unless they are finite and agree."""
    support, counts = (np.asarray(attributes[name]) for name in ("support_", "n_support_"))
    values = np.require(_matrix.to_dense(attributes["dual_coef_"]), np.float64, ["C", "A"])
    intercepts = np.array(attributes["intercept_"], dtype=np.float64)
    classes, outputs = len(attributes.get("classes_", [0])), 1
    if attributes.get("_output_dtype"):
        classes, outputs = 1, len(attributes.get("classes_", intercepts))
    agree = (
        (counts >= 0).all()
        and len(counts) == classes
        and values.shape == (max(classes - 1, outputs), counts.sum())
        and intercepts.shape == (max(classes * (classes - 1) // 2, outputs),)
        and support.shape == values.shape[1:]
        and _native.all_finite(values)
        and _native.all_finite(intercepts)
    )
    if not agree:
        return None
    return Coefficients(support.astype(np.uint32), counts.astype(np.uint32), values, intercepts)


def all_weights(estimator: Any) -> Matrix:
    """Every pair's weights, for a linear kernel."""
    own, pairs = estimator._weights, estimator._weighted_pairs
    if pairs is None:
        return own
    terms = _pairs.by_pair(_matrix.to_dense(estimator.dual_coef_), estimator.n_support_)
    terms.data[np.repeat(np.isin(np.arange(terms.shape[0]), pairs), np.diff(terms.indptr))] = 0
    weights = terms @ estimator.support_vectors_
    if sp.issparse(weights):
        places = np.ones(len(pairs)), (pairs, np.arange(len(pairs)))
        return _matrix.to_csr(weights + sp.csr_array(places, (terms.shape[0], len(pairs))) @ own)
    weights[pairs] = own.toarray()
    return weights


def decide(scores: Floats, output: Output) -> Floats:
    """The output for pair scores that are already known."""
    out = output.allocate(*scores.shape)
    _native.decide(scores, output, out)
    return out


def _checked(estimator: Any, kind: _samples.Kind) -> tuple[Coefficients, Any]:
    """The coefficients, and the samples that their `support` numbers."""
    vectors, model = estimator.support_vectors_, coefficients_of(vars(estimator))
    if model is not None and estimator._is_precomputed():
        if model.support.max(initial=0) < estimator.n_features_in_:
            return model, np.empty((0, 0))
    elif model is not None and _samples.count(vectors) == (size := len(model.support)):
        vectors = _samples.validate(vectors, kind) if size else vectors
        if kind != "vectors" or not size or vectors.shape[1] == estimator.n_features_in_:
            return model._replace(support=np.arange(size, dtype=np.uint32)), vectors
    raise ValueError(
        f"The internal representation of {type(estimator).__name__} was altered: its fitted "
        "attributes are not finite, or do not agree with each other. Fit it again."
    )


def _dense(weights: Matrix) -> Floats | None:
    """A row for each feature, unless that is too large."""
    if sp.issparse(weights):
        if weights.shape[0] * weights.shape[1] > max(_MOST_DENSE_WEIGHTS, 4 * weights.nnz):
            return None
        weights = _matrix.validate(weights)
    return np.require(_matrix.to_dense(weights).T, np.float64, ["C", "A"])
