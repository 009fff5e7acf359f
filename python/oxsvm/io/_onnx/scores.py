"""The part of a graph that gives each pair's or output's score.

It computes in float64: the SVM operators of `ai.onnx.ml` hold only float32, which changes the
scores of any model with a large C.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ..._estimators.linear_svm import LinearSVM
from ..._kernels.objects import Constant, Power, Product, Scaled, Sum
from ..._validation import matrix as _matrix
from .graph import Graph

# Below this share of nonzeros, a product is faster entry by entry.
_DENSE_SHARE = 0.02


def scores(graph: Graph, model: Any, X: str) -> str:
    if isinstance(model, LinearSVM):
        weights = model.coef_ if sp.issparse(model.coef_) else np.atleast_2d(model.coef_)
        return graph("Add", _dots(graph, X, weights), np.array(model.intercept_, dtype=np.float64))
    weights, weighted, pairs = model._weights, model._weighted_pairs, len(model.intercept_)
    if weights is not None and weighted is None:
        return graph("Add", _dots(graph, X, weights), model.intercept_)
    if not len(model.support_):
        return graph("Add", graph("Mul", graph.take(X, [0]), 0.0), model.intercept_)
    sums = _pair_sums(graph, model, kernel(graph, model.kernel_, X, model.support_vectors_))
    if weights is not None and len(weighted):
        places = np.arange(pairs)
        places[weighted] = pairs + np.arange(len(weighted))
        sums = graph.take(graph("Concat", sums, _dots(graph, X, weights), axis=1), places)
    return graph("Add", sums, model.intercept_)


def _pair_sums(graph: Graph, model: Any, values: str) -> str:
    coefficients, counts = _matrix.to_dense(model.dual_coef_), model.n_support_
    if (classes := len(counts)) <= 2:
        return graph("MatMul", values, coefficients.T)
    # Each class's support vectors give their half of each of its pairs.
    ends, halves = np.cumsum(counts), []
    for start, end in zip(ends - counts, ends, strict=True):
        own = graph("Slice", values, [int(start)], [int(max(end, start))], [1])
        halves.append(
            graph("MatMul", own, coefficients[:, start:end].T)
            if end > start
            else graph("MatMul", graph.take(values, [0]), np.zeros((1, classes - 1)))
        )
    joined, (first, second) = graph("Concat", *halves, axis=1), np.triu_indices(classes, 1)
    places = first * (classes - 1) + second - 1, second * (classes - 1) + first
    return graph("Add", *(graph.take(joined, own) for own in places))


def _dots(graph: Graph, X: str, vectors: Any) -> str:
    """The product of each row with each of the `vectors`."""
    if not sp.issparse(vectors):
        return graph("MatMul", X, graph.numbers(vectors.T))
    vectors = sp.csr_array(vectors)
    used = np.unique(np.r_[0, vectors.indices])
    if vectors.nnz >= _DENSE_SHARE * len(used) * vectors.shape[0] or not vectors.nnz:
        return _dots(graph, graph.take(X, used), vectors[:, used].toarray())
    # Rows of like length are padded to one length, and summed together.
    lengths, parts = np.diff(vectors.indptr), []
    widths = (2 ** (np.ceil(2 * np.log2(lengths.clip(min=1))) / 2)).astype(int).clip(min=lengths)
    widths = np.maximum(widths, 1)
    for width in np.unique(widths):
        own = vectors[widths == width]
        stored = np.arange(width) < np.diff(own.indptr)[:, None]
        columns, values = np.zeros(stored.shape, int), np.zeros(stored.shape)
        columns[stored], values[stored] = own.indices, own.data
        terms = graph("Mul", graph.take(X, columns), graph.numbers(values))
        parts.append(graph.total(terms, 2, keep=False))
    order = np.argsort(widths, kind="stable")
    return graph.take(graph("Concat", *parts, axis=1), np.argsort(order))


def kernel(graph: Graph, given: Any, X: str, vectors: Any) -> str:
    if isinstance(given, Constant):
        return graph.constant(float(given.constant))
    if isinstance(given, (Scaled, Power)):
        inner = kernel(graph, given.kernel, X, vectors)
        if isinstance(given, Power):
            return graph("Pow", inner, float(given.exponent))
        return graph("Mul", inner, float(given.scale))
    if isinstance(given, (Sum, Product)):
        parts = (kernel(graph, part, X, vectors) for part in (given.k1, given.k2))
        return graph("Add" if isinstance(given, Sum) else "Mul", *parts)
    if given._standard in (None, "precomputed"):
        raise ValueError(
            f"ONNX cannot hold the kernel {given!r}. It takes linear, poly, rbf and sigmoid on all "
            "columns, and their sums, products and powers."
        )
    values = {name: float(value) for name, value in given.values().items()}
    gamma = values.get("gamma", 1.0)
    if given.name == "rbf":
        return graph("Exp", graph("Mul", _square_distances(graph, X, vectors), -gamma))
    dots = graph("Add", graph("Mul", _dots(graph, X, vectors), gamma), values.get("coef0", 0.0))
    if given.name == "sigmoid":
        return graph("Tanh", dots)
    return graph("Pow", dots, values["degree"]) if given.name == "poly" else dots


def _square_distances(graph: Graph, X: str, vectors: Any) -> str:
    if sp.issparse(vectors):
        vectors = sp.csr_array(vectors, dtype=np.float64)
        dots = _dots(graph, X, vectors)
    else:
        # Distances keep their digits if they are taken near the origin.
        centre = np.median(vectors, axis=0).astype(np.float64)
        X, centred = (
            graph("Sub", X, centre),
            graph("Sub", graph.numbers(vectors.T), centre[:, None]),
        )
        dots, vectors = graph("MatMul", X, centred), vectors - centre
    others = graph("Sub", (vectors * vectors).sum(axis=1), graph("Add", dots, dots))
    return graph("Add", others, graph.total(graph("Mul", X, X), 1))
