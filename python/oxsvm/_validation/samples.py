"""The kinds of sample that kernels take: vectors, sequences, tables, or anything at all."""

import copy
import sys
from collections.abc import Mapping, Set
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import validate_data

from . import matrix as _matrix
from . import sequences as _sequences

type Kind = Literal["vectors", "strings", "tokens", "table", "objects"]
"""Strings may turn out to be tokens. A table has columns for each part of a kernel."""


def validate(X: Any, kind: Kind, estimator: Any = None, *, reset: bool = False) -> Any:
    """`X` in the one form that kernels of this `kind` are given."""
    if kind == "vectors":
        return _matrix.validate(X, estimator, reset=reset)
    if isinstance(X, (str, bytes)):
        raise ValueError("X is one string, but must be a collection of samples. Pass [X].")
    if isinstance(X, (Mapping, Set)) or not (sp.issparse(X) or hasattr(X, "__len__")):
        raise ValueError(f"X must be a sequence of samples, not {type(X).__name__}.")
    is_text = kind in ("strings", "tokens")
    samples = _sequences.validate(X, tokens=kind == "tokens") if is_text else _objects(X)
    if count(samples) == 0:
        raise ValueError("X has 0 samples, while a minimum of 1 is required.")
    if kind == "table":
        samples = samples if hasattr(samples, "shape") else np.array(samples, dtype=object)
        if len(samples.shape) != 2:
            raise ValueError(
                f"A kernel on columns takes a frame or a 2-D array, not shape {samples.shape}."
            )
    if estimator is not None and len(getattr(samples, "shape", ())) == 2:
        validate_data(estimator, samples, reset=reset, skip_check_array=True)
    return samples


def select(table: Any, columns: Any, kind: Kind) -> Any:
    """Some columns of a table, as samples of this `kind`. One column may hold a vector a row."""
    for name in columns if isinstance(columns, list) else [columns]:
        if isinstance(name, str) and not hasattr(table, "columns"):
            raise ValueError(
                "Names need a frame, but this is an array. After a transformer, call its "
                "set_output(transform='pandas')."
            )
        if isinstance(name, str) and name not in table.columns:
            raise ValueError(f"There is no column {name!r} among {list(table.columns)!r:.200}.")
    part = _safe_indexing(table, columns, axis=1)
    names = (str(dtype).lower() for dtype in dtypes(part))
    if kind == "vectors" and any(name.startswith(("date", "time", "duration")) for name in names):
        raise ValueError("Dates and durations have no one unit. Turn them into days, say.")
    if kind == "vectors" and len(part.shape) == 1 and not sp.issparse(part):
        part = np.asarray(part)
        part = np.array(part.tolist()) if part.dtype == object else part
        part = part.reshape(len(part), -1)
    return validate(part.reshape(-1, 1) if sp.issparse(part) and part.ndim == 1 else part, kind)


def dtypes(samples: Any) -> list[Any]:
    is_frame = hasattr(samples, "columns")
    return list(samples.dtypes) if is_frame else [getattr(samples, "dtype", None)]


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
    return taken if kind in ("strings", "tokens") else copy.deepcopy(taken)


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
