"""Labels, regression targets and weights."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from .._boundary.types import Floats, Numbers


def _vector(y: Any, rows: int, owner: str) -> NDArray[Any]:
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    vector: NDArray[Any] = y
    if type(y) is not np.ndarray or y.ndim != 1 or y.dtype.kind not in "biuf":
        vector = column_or_1d(
            y.toarray() if sp.issparse(y) and y.shape[1:] == (1,) else y, warn=True
        )
    require_length(len(vector), rows)
    return vector


def require_length(length: int, rows: int) -> None:
    if length != rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: [{rows}, {length}]"
        )


def finite(values: Any, name: str) -> Floats:
    plain = type(values) is np.ndarray and values.dtype.kind in "biuf"
    if not plain:
        values = check_array(
            values, ensure_2d=False, dtype=np.float64, ensure_all_finite=False, input_name=name
        )
    floats: Floats = np.array(values, dtype=np.float64)
    if not np.isfinite(floats).all():
        place = np.argwhere(~np.isfinite(np.atleast_1d(floats)))[0]
        kind = "NaN" if np.isnan(np.atleast_1d(floats)[*place]) else "infinity"
        raise ValueError(
            f"Input {name} contains {kind}, first at index {', '.join(map(str, place))}."
        )
    return floats


def regression_targets(y: Any, rows: int, owner: str) -> Floats:
    return finite(_vector(y, rows, owner), "y")


def sample_weights(weights: Any, rows: int) -> Floats:
    """A fresh array in which a row that is left out, as any of negative weight is, has zero."""
    if weights is None:
        return np.ones(rows)
    values = finite(np.full(rows, weights) if np.isscalar(weights) else weights, "sample_weight")
    if values.shape != (rows,):
        raise ValueError(f"sample_weight has shape {values.shape}, but X has {rows} samples.")
    if not (values > 0).any():
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    return np.maximum(values, 0, out=values)


class Labels(NamedTuple):
    classes: NDArray[Any]
    codes: NDArray[np.intp]
    """Each row's index in `classes`."""


def encode_labels(y: Any, rows: int, owner: str) -> Labels:
    vector = _vector(y, rows, owner)
    if vector.dtype.kind == "f":
        finite(vector, "y")
    if vector.dtype.kind in "OU" and (labels := _encode_names(vector)):
        return labels
    if vector.dtype.kind == "O" and (missing := [v for v in vector if _is_missing(v)]):
        raise ValueError(f"Input y contains NaN or a missing label: {missing[0]!r}.")
    whole = vector.dtype.kind in "biuf" and vector.dtype.itemsize <= 8
    if whole and float(vector.max()) - float(vector.min()) < rows and abs(float(vector[0])) < 2**52:
        # Counting is several times faster than sorting.
        offsets = vector.astype(np.intp)
        if vector.dtype.kind != "f" or (offsets == vector).all():
            least = offsets.min()
            offsets -= least
            present = np.bincount(offsets) > 0
            classes = (np.flatnonzero(present) + least).astype(vector.dtype)
            return Labels(classes, (np.cumsum(present) - 1)[offsets])
    check_classification_targets(vector)
    return Labels(*np.unique(vector, return_inverse=True))


def _encode_names(vector: NDArray[Any]) -> Labels | None:
    """Strings that mostly repeat. Hashing them is many times faster than sorting."""
    names = vector.tolist()
    if set(map(type, names)) != {str} or 2 * len(distinct := set(names)) > len(names):
        return None
    codes = {name: code for code, name in enumerate(sorted(distinct))}
    found = np.fromiter(map(codes.__getitem__, names), np.intp, len(names))
    return Labels(np.array(list(codes), vector.dtype), found)


def _is_missing(label: Any) -> bool:
    return not isinstance(label, str) and (label is None or str(label) in ("nan", "<NA>", "NaT"))


class Classes(NamedTuple):
    """The classes that carry weight."""

    labels: NDArray[Any]
    members: list[Numbers]
    factors: Floats
    """Each class's `class_weight`."""
    weights: Floats
    """Each row's sample weight times its class's factor."""


def class_factors(class_weight: Any, labels: Labels, weights: Floats) -> Floats:
    """Each class's factor. "balanced" counts rows by their weight."""
    if class_weight is None:
        return np.ones(len(labels.classes))
    if isinstance(class_weight, str):
        totals = np.bincount(labels.codes, weights, len(labels.classes))
        share = totals.sum() / np.count_nonzero(totals)
        balanced: Floats = np.divide(share, totals, out=np.zeros(len(totals)), where=totals > 0)
        return balanced
    if isinstance(class_weight, list):
        raise ValueError("class_weight may be a list only if y has a column for each label.")
    names = labels.classes.tolist()
    unweighted = [name for name in names if name not in class_weight]
    if unweighted and len(names) - len(unweighted) != len(class_weight):
        raise ValueError(f"The classes, {unweighted}, are not in class_weight")
    factors = finite([class_weight.get(name, 1.0) for name in names], "class_weight")
    if factors.ndim != 1 or (factors < 0).any():
        raise ValueError(f"class_weight must hold numbers of at least 0, got {class_weight!r}.")
    return factors


def weigh_classes(labels: Labels, weights: Floats, class_weight: Any) -> Classes:
    """Groups the rows of positive weight by class, leaving out any class that has none."""
    require_several_labels(labels)
    count = len(labels.classes)
    factors = class_factors(class_weight, labels, weights)
    if class_weight is not None:
        weights = weights * factors[labels.codes]
    # Narrow integers get a radix sort.
    keys = np.where(weights > 0, labels.codes, count).astype(np.min_scalar_type(count))
    order = np.argsort(keys, kind="stable").astype(np.uint32)
    sizes = np.bincount(keys, minlength=count)[:count]
    ends, kept = np.cumsum(sizes), np.flatnonzero(sizes)
    members = [order[ends[code] - sizes[code] : ends[code]] for code in kept]
    return Classes(labels.classes[kept], members, factors[kept], weights)


def require_several_labels(labels: Labels) -> None:
    if len(labels.classes) < 2:
        raise ValueError("The number of classes has to be greater than one; got 1 class")


def require_two_classes(count: int | np.integer[Any], consequence: str = "") -> None:
    if count < 2:
        raise ValueError(
            "Invalid input - all samples with positive weights belong to the same class"
            f"{consequence}."
        )
