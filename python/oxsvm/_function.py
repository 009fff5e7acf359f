"""Calls a Python block function, and checks that it is one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import _samples
from ._matrix import to_dense
from ._types import Floats, Numbers

_CONTRACT = (
    "A kernel function takes two collections of samples, A and B, and returns the len(A) x len(B) "
    "values, each depending on its own two samples alone."
)
_PROBE_ROWS = 7
Block = Callable[[Numbers, Numbers], Floats]


def block_source(function: Callable[[Any, Any], Any], queries: Any, reference: Any) -> Block:
    """Blocks by sample number, checked for shape and finiteness."""

    def block(rows: Numbers, columns: Numbers) -> Floats:
        result = function(_samples.take(queries, rows), _samples.take(reference, columns))
        values, shape = to_dense(result), (len(rows), len(columns))
        if values.shape != shape:
            hint = " Is it written for one pair of samples?" if values.ndim < 2 else ""
            raise ValueError(
                f"The kernel function returned shape {values.shape} where {shape} was "
                f"expected.{hint} {_CONTRACT}"
            )
        if values.dtype.kind not in "biuf":
            raise ValueError(f"The kernel function returned {values.dtype}, not real numbers.")
        if not np.isfinite(values).all():
            row, column = np.argwhere(~np.isfinite(values))[0]
            raise ValueError(
                f"The kernel function returned NaN or infinity ({values[row, column]}) for samples "
                f"{rows[row]} and {columns[column]}."
            )
        return np.require(values, np.float64, ["C", "A"])

    return block


def probe(function: Callable[[Any, Any], Any], samples: Any) -> None:
    """Compares a small rectangular block with a slice of a square one."""
    count = _samples.count(samples)
    # A block as tall as the samples are wide would let a wrong product through.
    size = _PROBE_ROWS + (getattr(samples, "shape", ())[1:] == (_PROBE_ROWS,))
    rows = np.linspace(0, count - 1, min(count, size)).astype(np.uint32)
    block = block_source(function, samples, samples)
    try:
        square = block(rows, rows)
    except (AttributeError, TypeError, ValueError) as error:
        if _works_on_one_pair(function, samples):
            raise ValueError(
                f"The kernel function is written for one pair of samples. {_CONTRACT}"
            ) from error
        raise
    left, right = slice(len(rows) // 2, None), slice(0, max(1, len(rows) // 2 - 1))
    try:
        rectangle = block(rows[left], rows[right])
    except (AssertionError, IndexError, ValueError) as error:
        if _succeeds(lambda: block(rows, rows)) and not _succeeds(
            lambda: block(rows[left], rows[right])
        ):
            raise ValueError(
                f"The kernel function works on a square block, but not on a rectangular one "
                f"({error}). {_CONTRACT}"
            ) from error
        raise
    # The margin is for functions that work in single precision.
    if abs(rectangle - square[left, right]).max() > 1e-4 * abs(square).max():
        raise ValueError(
            "The kernel function's values depend on the block that it is given. It may assume a "
            f"square call, or set a bandwidth from its arguments. {_CONTRACT}"
        )


def _works_on_one_pair(function: Callable[[Any, Any], Any], samples: Any) -> bool:
    one = _samples.take(samples, np.zeros(1, dtype=np.intp))
    sample = (one if isinstance(one, list) else to_dense(one))[0]
    try:
        return np.ndim(function(sample, sample)) == 0
    except Exception:
        return False


def _succeeds(call: Callable[[], object]) -> bool:
    try:
        call()
    except Exception:
        return False
    return True
