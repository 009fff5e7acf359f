"""The kinds of sample that kernels take: vectors, strings, or anything at all."""

import copy
from collections.abc import Mapping, Set
from typing import Any, Literal, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.utils import _safe_indexing

from . import _matrix

Kind: TypeAlias = Literal["vectors", "strings", "objects"]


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


def keep(samples: Any, rows: NDArray[Any], kind: Kind) -> Any:
    """A copy of some samples that shares nothing that could change with the caller's."""
    taken = take(samples, rows)
    if kind == "vectors":
        taken = taken.astype(np.float64, copy=False)
        return _matrix.to_csr(taken) if sp.issparse(taken) else taken
    return taken if kind == "strings" else copy.deepcopy(taken)


def to_symbols(strings: NDArray[Any]) -> tuple[NDArray[np.uint32], NDArray[np.uint64]]:
    """The code points or bytes of all strings end to end, and where each string starts."""
    starts = np.zeros(len(strings) + 1, dtype=np.uint64)
    np.cumsum([len(string) for string in strings], out=starts[1:], dtype=np.uint64)
    if len(strings) and isinstance(strings[0], bytes):
        symbols: NDArray[Any] = np.frombuffer(b"".join(strings), dtype=np.uint8)
    else:
        symbols = np.frombuffer("".join(strings).encode("utf-32-le", "surrogatepass"), dtype="<u4")
    return symbols.astype(np.uint32), starts
