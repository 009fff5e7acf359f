"""Targets with a column for each of several outputs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .._boundary.records import Indicator
from .._boundary.types import Floats, Numbers
from . import matrix as _matrix
from . import targets as _targets


class LabelMatrix(NamedTuple):
    ones: Any
    """In CSC form, with nothing else stored."""
    dtype: str


def _table(y: Any, rows: int) -> Any:
    """`y` as an array or a sparse matrix, if it has several columns."""
    if y is None or getattr(y, "ndim", 2) != 2:
        return None
    table = y if sp.issparse(y) else np.asarray(y)
    if table.ndim != 2 or table.shape[1] < 2:
        return None
    _targets.require_length(table.shape[0], rows)
    return table


def class_targets(y: Any, rows: int, owner: str) -> _targets.Labels | LabelMatrix:
    if (table := _table(y, rows)) is None:
        return _targets.encode_labels(y, rows, owner)
    if sp.issparse(table):
        table = _matrix.arrange(y)
    values = table.data if sp.issparse(table) else table
    valid = (
        np.frompyfunc(_is_bit, 1, 1)(values)
        if values.dtype == object
        else (values == 0) | (values == 1)
    )
    if not valid.all():
        raise ValueError(
            f"y has {table.shape[1]} columns, so each must be a label of 0 or 1, but it holds "
            f"{values.flat[np.argmin(valid)]}. Encode lists of labels with MultiLabelBinarizer, "
            "or fit columns of several classes with MultiOutputClassifier."
        )
    dtype = y.dtype if sp.issparse(y) else table.dtype
    return LabelMatrix(sp.csc_array(table != 0), str(dtype) if dtype.kind in "biuf" else "int64")


def _is_bit(value: Any) -> bool:
    return isinstance(value, (int, float, np.number, np.bool_)) and value in (0, 1)


def number_targets(y: Any, rows: int, owner: str) -> Floats:
    """A vector, or a matrix whose columns each lie together."""
    if (table := _table(y, rows)) is None:
        return _targets.regression_targets(y, rows, owner)
    return np.asfortranarray(_targets.finite(_matrix.to_dense(table), "y"))


def values(targets: Any) -> Any:
    """Encoded targets as the array or sparse matrix that they stand for."""
    if isinstance(targets, LabelMatrix):
        return targets.ones.tocsr().astype(targets.dtype)
    return targets.classes[targets.codes] if isinstance(targets, _targets.Labels) else targets


def against_the_rest(members: list[Numbers]) -> Indicator:
    starts = np.cumsum([0, *map(len, members)], dtype=np.uintp)
    return Indicator(starts, np.concatenate(members), np.ones((len(members), 2)))


def indicator(labels: LabelMatrix, weights: Floats, class_weight: Any) -> Indicator:
    """`class_weight` acts on each column as it would on that alone, or lists one for each."""
    ones, count = labels.ones, labels.ones.shape[1]
    found = Indicator(
        ones.indptr.astype(np.uintp), ones.indices.astype(np.uint32), np.ones((count, 2))
    )
    each = class_weight if isinstance(class_weight, list) else [class_weight] * count
    if len(each) != count:
        raise ValueError(f"class_weight lists {len(each)} dicts, but y has {count} columns.")
    for output, own in enumerate(each):
        if isinstance(own, (str, Mapping)):
            column = _targets.Labels(
                np.arange(2), (found.signs(output, len(weights)) > 0).astype(np.intp)
            )
            found.factors[output] = _targets.class_factors(own, column, weights)
    return found


def constants(labels: Indicator, weights: Floats) -> Floats:
    """For each label: 1 or -1 if all its rows of any weight are 1 or 0, and otherwise 0."""
    totals = np.r_[0, np.cumsum(weights[labels.rows] > 0)]
    ones = np.diff(totals[labels.starts])
    has_zeros, has_ones = (np.c_[np.count_nonzero(weights) - ones, ones] * labels.factors > 0).T
    signs: Floats = np.where(has_ones, 1.0 - has_zeros, -1.0)
    return signs
