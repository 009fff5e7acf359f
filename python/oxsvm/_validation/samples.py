"""The kinds of sample that kernels take: vectors, strings, or anything at all."""

import copy
import sys
from collections.abc import Mapping, Set
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import validate_data

from .._boundary.records import Strings
from . import matrix as _matrix

type Kind = Literal["vectors", "strings", "objects"]


def validate(X: Any, kind: Kind, estimator: Any = None, *, reset: bool = False) -> Any:
    """`X` in the one form that kernels of this `kind` are given."""
    if kind == "vectors":
        return _matrix.validate(X, estimator, reset=reset)
    if isinstance(X, (str, bytes)):
        raise ValueError("X is one string, but must be a collection of samples. Pass [X].")
    if isinstance(X, (Mapping, Set)) or not (sp.issparse(X) or hasattr(X, "__len__")):
        raise ValueError(f"X must be a sequence of samples, not {type(X).__name__}.")
    samples = _strings(X) if kind == "strings" else _objects(X)
    if count(samples) == 0:
        raise ValueError("X has 0 samples, while a minimum of 1 is required.")
    if kind == "objects" and estimator is not None and len(getattr(samples, "shape", ())) == 2:
        validate_data(estimator, samples, reset=reset, skip_check_array=True)
    return samples


def _strings(X: Any) -> NDArray[np.object_]:
    if sp.issparse(X):
        raise ValueError("A string kernel takes strings, but X is a sparse matrix of numbers.")
    array = np.asarray(X, dtype=object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(
            f"A string kernel takes one string a sample, but X has shape {array.shape}. For "
            "numeric features use a numeric kernel such as 'rbf'."
        )
    kind = bytes if len(array) and isinstance(array[0], bytes) else str
    for row, value in enumerate(array):
        if isinstance(value, kind):
            continue
        if isinstance(value, (str, bytes)):
            raise ValueError(f"X mixes str and bytes, first at row {row}. Decode the bytes.")
        if value is None or str(value) in ("nan", "<NA>"):
            raise ValueError(f"X has a missing value ({value}) at row {row}. Drop it, or use ''.")
        raise ValueError(
            f"A string kernel takes strings, but row {row} of X is {value!r:.40}, of type "
            f"{type(value).__name__}."
        )
    return array


def _objects(X: Any) -> Any:
    """Leaves samples as they are, except that a table written as lists becomes an array."""
    if sp.issparse(X):
        return _matrix.validate(X)
    if hasattr(X, "shape"):
        return X
    rows = list(X)
    if all(isinstance(row, (list, np.ndarray)) for row in rows):
        try:
            array = np.asarray(rows)
        except ValueError:
            return rows
        if array.dtype.kind in "biuf":
            return array
    return rows


def count(samples: Any) -> int:
    return int(samples.shape[0]) if hasattr(samples, "shape") else len(samples)


def take(samples: Any, rows: NDArray[Any]) -> Any:
    if isinstance(samples, np.ndarray) or sp.issparse(samples):
        return samples[rows]
    return _safe_indexing(samples, rows.astype(np.intp))


def stack(first: Any, second: Any) -> Any:
    """Two sets of validated samples as one."""
    if sp.issparse(first) or sp.issparse(second):
        return sp.vstack([first, second], format="csr")
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.concatenate([first, second])
    library = sys.modules[type(first).__module__.partition(".")[0]]
    return library.concat([first, second]) if hasattr(first, "head") else [*first, *second]


def keep(samples: Any, rows: NDArray[Any], kind: Kind) -> Any:
    """A copy of some samples that shares nothing that could change with the caller's."""
    taken = take(samples, rows)
    if kind == "vectors":
        return _matrix.to_csr(taken) if sp.issparse(taken) else taken
    return taken if kind == "strings" else copy.deepcopy(taken)


def to_symbols(strings: NDArray[Any]) -> Strings:
    starts = np.zeros(len(strings) + 1, dtype=np.uint64)
    np.cumsum([len(string) for string in strings], out=starts[1:], dtype=np.uint64)
    if len(strings) and isinstance(strings[0], bytes):
        symbols: NDArray[Any] = np.frombuffer(b"".join(strings), dtype=np.uint8)
    else:
        symbols = np.frombuffer("".join(strings).encode("utf-32-le", "surrogatepass"), dtype="<u4")
    return Strings(symbols.astype(np.uint32), starts)


def without_unused_names(samples: Any, *, values: bool) -> Any:
    """A copy of some rows of a table, less the labels of the other rows that it still lists.

    Those are in its index and, with `values`, in its categorical columns.
    """
    if hasattr(samples, "remove_unused_levels"):
        levels = map(samples.get_level_values, range(samples.nlevels))
        return samples.from_arrays([without_unused_names(level, values=True) for level in levels])
    if hasattr(samples, "remove_unused_categories"):
        return samples.remove_unused_categories() if values else samples
    if hasattr(samples, "set_axis"):
        samples = samples.set_axis(without_unused_names(samples.index, values=True))
        if values and samples.ndim == 1 and hasattr(samples, "cat"):
            return samples.cat.remove_unused_categories()
        for place in range(samples.shape[1] if values and samples.ndim == 2 else 0):
            if hasattr(column := samples.iloc[:, place], "cat"):
                samples.isetitem(place, column.cat.remove_unused_categories())
    elif values and (polars := sys.modules.get("polars")):
        if isinstance(samples, polars.DataFrame):
            return polars.DataFrame([without_unused_names(c, values=True) for c in samples])
        if isinstance(samples, polars.Series) and samples.dtype == polars.Enum:
            used = samples.drop_nulls().unique().sort().cast(str)
            return samples.cast(str).cast(polars.Enum(used))
    return samples
