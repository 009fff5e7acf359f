"""A kernel model as the plain sum over vectors that LIBSVM and scikit-learn hold."""

from typing import Any

import numpy as np

from .._boundary.records import Fitted
from .._estimators.kernel_svm import has_few_weights
from .._kernels.objects import Kernel
from .._model import pairs as _pairs
from .._validation import matrix as _matrix

# An export may move a score by this share of the margin, or of the predictions' spread.
_MOST_ERROR = 1e-6


def expansion(model: Any) -> tuple[Any, Any, Any]:
    """Coefficients, counts by class, and vectors that score as the model does."""
    coefficients, counts = _matrix.to_dense(model.dual_coef_), model.n_support_
    if model.kernel_._standard != "linear" or _agrees(model, coefficients):
        return coefficients, counts, model.support_vectors_
    # Each pair's weights serve as one vector, of its earlier class.
    first, second = np.triu_indices(len(counts), int(len(counts) > 1))
    coefficients = np.zeros((len(coefficients), len(first)))
    coefficients[np.maximum(second - 1, 0), np.arange(len(first))] = 1
    return coefficients, np.bincount(first, minlength=len(counts)), model.coef_


def _agrees(model: Any, coefficients: Any) -> bool:
    """Whether LIBSVM's sum over a linear kernel's support vectors gives the model's scores."""
    vectors = model.support_vectors_
    if not vectors.shape[0]:
        return True
    rows = _matrix.validate(vectors[:: max(1, vectors.shape[0] // 32)])
    terms, values = _pairs.by_pair(coefficients, model.n_support_), model.kernel_(vectors, rows)
    exact = model._model().scores(rows, model.n_jobs)
    error = abs((terms @ values).T + model.intercept_ - exact).max()
    # LIBSVM adds in another order, and may round worse.
    error += np.finfo(float).eps * (abs(terms) @ abs(values)).max()
    return bool(error <= _MOST_ERROR * (1 if hasattr(model, "classes_") else np.ptp(exact) or 1))


def adopt(
    model: Any,
    kernel: Kernel,
    vectors: Any,
    counts: Any,
    coefficients: Any,
    intercepts: Any,
    sigmoids: Any,
) -> None:
    """Makes `model` this sum, given in LIBSVM's signs.

    For a precomputed kernel, the `vectors` are the numbers of training rows.
    """
    pairs, is_precomputed = len(intercepts), kernel.name == "precomputed"
    fitted = Fitted(
        support=vectors if is_precomputed else np.arange(sum(counts)),
        counts=np.array(counts),
        coefficients=np.array(coefficients, dtype=np.float64),
        intercepts=np.array(intercepts, dtype=np.float64),
        margins=np.full(pairs, np.nan),
        updates=np.zeros(pairs),
        sigmoids=np.column_stack(sigmoids).ravel(),
    )
    if kernel.name == "linear" and has_few_weights(vectors, pairs):
        weights = _matrix.to_csr(_pairs.by_pair(fitted.coefficients, fitted.counts) @ vectors)
        parts = weights.data, weights.indices, weights.indptr
        fitted = fitted._replace(weighted=np.arange(pairs, dtype=np.uint32), weights=parts)
    if is_precomputed:
        vectors = np.broadcast_to(0.0, (len(vectors), model.n_features_in_))
    model._adopt(fitted, kernel, vectors)
