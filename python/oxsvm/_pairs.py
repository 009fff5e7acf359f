"""Converts between scikit-learn's layout of class pairs and one that is easy to rearrange."""

import numpy as np
from numpy.typing import NDArray

from ._types import Floats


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


def by_pair(coefficients: Floats, counts: NDArray[np.integer]) -> Floats:
    """For each support vector, its coefficient in each pair (0, 1), (0, 2), ..., (1, 2), ..."""
    if len(counts) == 1:
        return coefficients.T
    table, owners = by_opponent(coefficients, counts), np.repeat(np.arange(len(counts)), counts)
    first, second = np.triu_indices(len(counts), 1)
    pairs: Floats = table[:, second] * (owners[:, None] == first) + table[:, first] * (
        owners[:, None] == second
    )
    return pairs


def signs(classes: int) -> Floats:
    """For each pair and class: 1 for the pair's earlier class, -1 for its later, else 0."""
    first, second = np.triu_indices(classes, 1)
    identity = np.eye(classes)
    difference: Floats = identity[first] - identity[second]
    return difference
