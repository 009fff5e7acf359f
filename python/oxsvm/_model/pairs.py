"""Converts between scikit-learn's layout of class pairs and one that is easy to rearrange."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from .._boundary.types import Floats


def sign(classes: int) -> float:
    """In the core a positive score favours the earlier class; for two, scikit-learn's the later."""
    return -1.0 if classes == 2 else 1.0


def _others(owners: NDArray[np.intp], classes: int) -> NDArray[np.intp]:
    """The other class that each row of `dual_coef_` pairs each support vector with."""
    rows = np.arange(max(classes - 1, 1))[:, None]
    return np.minimum(rows + (rows >= owners), classes - 1)


def by_opponent(coefficients: Floats, counts: NDArray[np.integer]) -> Floats:
    """For each support vector, its coefficient against each class."""
    owners = np.repeat(np.arange(len(counts)), counts)
    table = np.zeros((len(owners), len(counts)))
    table[np.arange(len(owners)), _others(owners, len(counts))] = coefficients
    return table


def from_opponents(table: Floats, counts: NDArray[np.integer]) -> Floats:
    """The reverse of `by_opponent`."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return table[np.arange(len(owners)), _others(owners, len(counts))]


def by_pair(coefficients: Floats, counts: NDArray[np.integer]) -> Any:
    """A sparse row of coefficients for each output, or each pair (0, 1), (0, 2) and so on."""
    if len(counts) == 1:
        return sp.csr_array(coefficients)
    classes, (rows, vectors) = len(counts), np.nonzero(coefficients)
    own = np.repeat(np.arange(classes), counts)[vectors]
    first, second = np.minimum(own, rows), np.maximum(own, rows + (rows >= own))
    pairs = first * (2 * classes - first - 1) // 2 + second - first - 1
    shape = classes * (classes - 1) // 2, coefficients.shape[1]
    return sp.csr_array((coefficients[rows, vectors], (pairs, vectors)), shape=shape)


def least_margins(scores: Floats, sides: Floats) -> Floats:
    """Each row's lowest score in its own favour. `sides` is 1, -1, or 0 where it takes no part."""
    least: Floats = np.where(sides != 0, sides * scores, np.inf).min(axis=1)
    return least


def sides(labels: NDArray[Any], classes: NDArray[Any]) -> Floats:
    """For each label and pair, the sign of the scores that favour it, or 0."""
    first, second = np.triu_indices(len(classes), 1)
    member = (labels[:, None] == classes).astype(np.float64)
    signs: Floats = sign(len(classes)) * (member[:, first] - member[:, second])
    return signs


def signs(classes: int) -> Floats:
    """For each pair and class: 1 for the pair's earlier class, -1 for its later, else 0."""
    first, second = np.triu_indices(classes, 1)
    identity = np.eye(classes)
    difference: Floats = identity[first] - identity[second]
    return difference
