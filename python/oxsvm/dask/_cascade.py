"""What the workers do in a distributed fit. Nothing here knows about Dask."""

import time
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier

from .._boundary.types import Floats
from .._kernels.resolve import LocalData
from .._model import pairs as _pairs
from .._validation import matrix as _matrix
from .._validation import samples as _samples
from .._validation import targets as _targets

# Rows of each class that a shard sends if it cannot be solved alone.
_SEED_ROWS = 20


class Rows(NamedTuple):
    """Some samples. For a classifier, `y` holds indices into all the classes."""

    numbers: NDArray[np.int64]
    X: Any
    y: NDArray[Any]
    weights: Floats
    coefficients: Floats
    """Against each class, as `_pairs.by_opponent` gives them."""

    def take(self, rows: NDArray[Any]) -> Rows:
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Rows._make(part[rows] for part in self)

    def size(self) -> int:
        """In bytes."""
        X = self.X
        stored = (
            sum(map(len, X))
            if X.dtype == object
            else X.data.nbytes + (X.indices.nbytes if sp.issparse(X) else 0)
        )
        return int(stored + sum(part.nbytes for part in self if part is not X))


def join(parts: list[Rows]) -> Rows:
    """In the order of their numbers."""
    stacked = (
        sp.vstack(f, format="csr") if sp.issparse(f[0]) else np.concatenate(f)
        for f in zip(*parts, strict=True)
    )
    rows = Rows(*stacked)
    return rows.take(np.argsort(rows.numbers))


def as_rows(chunk: Any) -> Any:
    """A sparse chunk of any format, SciPy's or not, as CSR."""
    return chunk.tocsr() if hasattr(chunk, "tocsr") else chunk


def validate_shard(
    X: Any, y: Any, weights: Any, first: int, estimator: Any, kind: _samples.Kind
) -> Rows:
    """The rows of positive weight. A classifier's `y` still holds labels."""
    X = _samples.validate(as_rows(X), kind)
    count = _samples.count(X)
    weights = np.ones(count) if weights is None else _targets.finite(weights, "sample_weight")
    y = estimator._encode_targets(y, count)
    y = y.classes[y.codes] if is_classifier(estimator) else y
    rows = Rows(first + np.arange(count), X, y, weights, np.empty((count, 0)))
    return rows if (weights > 0).all() else rows.take(weights > 0)


def label_weights(shard: Rows, classifies: bool) -> tuple[Any, Floats]:
    """The shard's labels, and the total weight of each."""
    labels, codes = np.unique(shard.y if classifies else 0 * shard.y, return_inverse=True)
    return labels, np.bincount(codes, shard.weights).astype(np.float64)


def moments(shard: Rows) -> tuple[float, float, float]:
    """The shard's weight, and the mean and variance of its entries."""
    pooled = LocalData(shard.X, shard.weights, None).moments if len(shard.y) else (0.0, 0.0)
    return float(shard.weights.sum()), *pooled


def has_tokens(shard: Rows) -> bool:
    return LocalData(shard.X, shard.weights, None).has_tokens


def symbols(shard: Rows) -> Counter[Any]:
    return LocalData(shard.X, shard.weights, None).symbols


def encode(shard: Rows, classes: Any, factors: Floats) -> Rows:
    """Numbers the labels by `classes`, and folds each class's factor into the weights."""
    shard = shard._replace(coefficients=np.zeros((len(shard.y), len(factors))))
    if classes is None:
        return shard
    codes = np.searchsorted(classes, shard.y)
    shard = shard._replace(y=codes, weights=shard.weights * factors[codes])
    return shard if shard.weights.all() else shard.take(shard.weights > 0)


def solve(estimator: Any, rows: Rows, *, quiet: bool = False) -> tuple[Any, Rows]:
    """A fitted copy, started from the rows' coefficients, and the rows with its own."""
    model, classifies = clone(estimator).set_params(warm_start=True), is_classifier(estimator)
    codes = rows.y if classifies else np.zeros(len(rows.y), dtype=np.intp)
    present, counts = np.unique(codes, return_counts=True)
    factor = _pairs.sign(len(present))
    if rows.coefficients.any():
        model.support_, model.n_support_ = np.argsort(codes, kind="stable"), counts
        model.dual_coef_ = factor * _pairs.from_opponents(
            rows.coefficients[model.support_][:, present], counts
        )
        model.intercept_ = np.zeros(max(len(present) * (len(present) - 1) // 2, 1))
        vars(model).update({"classes_": present} if classifies else {})
    model._fit(rows.X, rows.y, rows.weights, quiet=quiet)
    coefficients = np.zeros_like(rows.coefficients)
    found = _pairs.by_opponent(factor * _matrix.to_dense(model.dual_coef_), model.n_support_)
    coefficients[np.ix_(model.support_, present)] = found
    return model, rows._replace(coefficients=coefficients)


def first_candidates(shard: Rows, estimator: Any, deadline: float | None) -> Rows:
    """The shard's own support vectors, and a few rows of each class in case it has none.

    `deadline` is by the wall clock.
    """
    codes = shard.y if is_classifier(estimator) else np.zeros(len(shard.y))
    classes = np.unique(codes)
    seconds = deadline and deadline - time.time()
    if len(classes) > is_classifier(estimator) and (seconds is None or seconds > 0):
        # Only the last solve has to converge.
        shard = solve(clone(estimator).set_params(max_time=seconds), shard, quiet=True)[1]
    chosen: Any = shard.coefficients.any(axis=1)
    for rows in (np.flatnonzero(codes == code) for code in classes):
        if not chosen[rows].any():
            chosen[rows[:: max(1, len(rows) // _SEED_ROWS)]] = True
    return shard.take(chosen)


def violators(
    shard: Rows, model: Any, held: NDArray[np.int64], threshold: float, most: int
) -> tuple[Rows, float]:
    """Up to `most` rows not yet `held` that violate the model's margin, and the worst violation."""
    violation = np.full(len(shard.y), -np.inf)
    batch = max(1, 2**22 // len(model.intercept_))
    for rows in (slice(start, start + batch) for start in range(0, len(shard.y), batch)):
        scores = model._evaluate(shard.X[rows])
        if is_classifier(model):
            sides = _pairs.sides(shard.y[rows], model.classes_)
            violation[rows] = 1 - _pairs.least_margins(scores, sides)
        else:
            violation[rows] = abs(shard.y[rows] - scores[:, 0]) - model.epsilon
    violation[np.isin(shard.numbers, held)] = -np.inf
    found = np.flatnonzero(violation > threshold)
    if len(found) > most:
        # Evenly by rank: the worst alone would be near-duplicates of each other.
        found = found[np.argsort(-violation[found])][
            np.linspace(0, len(found) - 1, most).astype(int)
        ]
    return shard.take(found), float(violation.max(initial=0.0))
