"""Exact interventional Shapley values."""

import importlib
import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.special import roots_legendre

from .. import _native
from .._boundary.control import Budget
from .._boundary.records import ProductKernel, Quadrature
from .._boundary.types import Floats
from .._estimators.linear_svm import LinearSVM
from .._estimators.nested import Nested
from .._model import pairs as _pairs
from .._validation import matrix as _matrix
from ._columns import sources

# What quadrature may add to a value, for each unit of the coefficients' summed sizes.
_ERROR = 1e-13
# Values that are held at a time for each support vector apart, and rows in a call.
_MOST_VALUES = 1 << 22
_MOST_ROWS = 16


@dataclass(frozen=True)
class ShapleyValues:
    """What `shapley` gives. A model with several scores adds a last axis.

    Attributes
    ----------
    values : ndarray of shape (n_samples, n_features[, n_scores])
    base_values : ndarray of shape (n_samples[, n_scores])
        The background's mean score. With a row's values, it adds up to the row's score.
    data : ndarray of shape (n_samples, n_features)
    feature_names : list of str
    output_names : list of str or None
        The scores' names, if there are several.

    Examples
    --------
    >>> from oxsvm import SVR, explain
    >>> model = SVR(kernel="linear", C=9, epsilon=0).fit([[0, 0], [1, 0], [0, 1]], [0, 2, 3])
    >>> explain.shapley(model, [[1, 1]], background=[[0, 0]]).values.round(2).tolist()
    [[2.0, 3.0]]
    """

    values: Floats
    base_values: Floats
    data: Any
    feature_names: list[str]
    output_names: list[str] | None

    def to_shap(self) -> Any:
        """The same as a `shap.Explanation`, for that package's plots."""
        return importlib.import_module("shap").Explanation(**vars(self))


def shapley(model: Any, X: Any, background: Any) -> ShapleyValues:
    """Split each row's score among its columns: exactly what `shap.KernelExplainer` estimates.

    The score is `decision_function`, each pair's for several classes, or `predict` for regression.

    Parameters
    ----------
    model : estimator, search or Pipeline
        With an RBF, Laplacian or linear kernel, after steps that treat each column alone.
    X : array-like, frame or sparse matrix
        The rows to explain.
    background : the same
        Rows whose values stand in for a column that is left out. Time grows with their number.
    """
    nested = Nested.of(model)
    svm = nested.svm("shapley")
    is_linear = isinstance(svm, LinearSVM) or svm.kernel_._standard == "linear"
    if not is_linear and svm.kernel_._standard != "rbf" and not _is_laplacian(svm.kernel_):
        raise ValueError(
            f"shapley is exact for RBF, Laplacian and linear kernels, not {svm.kernel_!r}. "
            "shap.KernelExplainer estimates the same values for any model."
        )
    first = (*nested.steps, svm)[0]
    fitted = getattr(first, "feature_names_in_", None)
    names = getattr(X, "columns", fitted)
    columns = np.arange(getattr(first, "n_features_in_", 0))
    for step in nested.steps:
        columns = sources(step, columns)
    rows, others = (_matrix.validate(nested.transform(own), svm) for own in (X, background))
    if is_linear:
        weights = np.atleast_2d(_matrix.to_dense(svm.coef_)).T
        mean = np.ravel(others.astype(np.float64).mean(axis=0))
        found, base = (_dense(rows) - mean)[:, :, None] * weights, mean @ weights + svm.intercept_
    else:
        found = _of_product_kernel(svm, _dense(rows), _dense(others))
        base = svm._model().scores(others, svm.n_jobs).mean(axis=0)
    data = np.array(_matrix.to_dense(X))
    if fitted is not None:
        # A ColumnTransformer takes a frame's columns in any order.
        places = {name: j for j, name in enumerate(names)}  # type: ignore[arg-type]
        columns = np.array([places.get(fitted[j], j) for j in columns])
    values = np.zeros((*data.shape, len(base)))
    values[:, columns], bases = found, np.tile(base, (len(found), 1))
    names = [f"x{j}" for j in range(data.shape[1])] if names is None else list(map(str, names))
    if len(base) == 1:
        return ShapleyValues(values[:, :, 0], bases[:, 0], data, names, None)
    return ShapleyValues(values, bases, data, names, _score_names(svm, len(base)))


def _is_laplacian(kernel: Any) -> bool:
    return getattr(kernel, "name", "") == "laplacian" and kernel.bundled and kernel.columns is None


def _dense(matrix: Any) -> Floats:
    return np.ascontiguousarray(_matrix.to_dense(matrix), dtype=np.float64)


def _score_names(svm: Any, count: int) -> list[str]:
    names = list(map(str, getattr(svm, "classes_", range(count))))
    if isinstance(svm, LinearSVM) or svm._output_dtype:
        return names
    return [
        f"{names[i]} against {names[j]}" for i, j in np.transpose(np.triu_indices(len(names), 1))
    ]


def _of_product_kernel(svm: Any, rows: Floats, background: Floats) -> Floats:
    vectors, (count, width) = _dense(svm.support_vectors_), rows.shape
    terms = _pairs.by_pair(_matrix.to_dense(svm.dual_coef_), svm.n_support_)
    values = np.zeros((count, width, terms.shape[0]))
    if not len(vectors):
        return values
    # The factors of two rows differ by no more than the rows' exponents add up to.
    power, centre = 2 if svm.kernel_.name == "rbf" else 1, vectors.mean(axis=0)
    with np.errstate(over="ignore"):
        radius = max(
            np.linalg.norm(own - centre, power, 1).max() for own in (vectors, rows, background)
        )
        spread = np.fmin(width, 2 * svm.gamma_ * (2 * radius) ** power)
    rules = [_quadrature(1, width)]
    while rules[-1].reach < spread:
        rules.append(_quadrature(min(len(rules[-1].nodes) * 9 // 8 + 1, (width + 1) // 2), width))
    kernel = ProductKernel(svm.gamma_, power == 2, vectors, background, rules)
    height = min(max(_MOST_VALUES // vectors.size, 1), _MOST_ROWS)
    for top in range(0, count, height):
        out = np.empty((len(vectors), (some := rows[top : top + height]).size))
        _native.shapley(kernel, some, out, Budget(svm.n_jobs).control())
        values[top : top + height] = (terms @ out).T.reshape(len(some), width, -1)
    return values


@cache
def _quadrature(count: int, width: int) -> Quadrature:
    """Gauss-Legendre's. It is exact with a node for every two columns.

    With fewer, the error is at most 32/15 M / ((r^2 - 1) r^(2 count - 2)), where M bounds the
    integrand on the Bernstein ellipse of size r (Trefethen, 2008). That ellipse strays
    (r - 1/r) / 4 from [0, 1], so M is at most the exponential of this times the factors' spread.
    """
    nodes, weights = roots_legendre(count)
    r = 1 + np.logspace(-3, 8, 200)
    room = math.log(_ERROR * 15 / 32) + np.log(r * r - 1) + (2 * count - 2) * np.log(r)
    reach = math.inf if 2 * count >= width else max(float(np.max(room * 4 / (r - 1 / r))), 0)
    return Quadrature(reach, ((nodes + 1) / 2).tolist(), (weights / 2).tolist())
