"""Calls a Python block function, and checks that it is one."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _native
from .._boundary.control import Budget
from .._boundary.types import Floats, Numbers
from .._validation import samples as _samples
from .._validation.matrix import MOST_ASYMMETRY, to_dense

_CONTRACT = (
    "A kernel function takes two collections of samples, A and B, and returns the len(A) x len(B) "
    "values, each depending on its own two samples alone."
)
_PROBE_ROWS = 7
# Under a time limit: how long one call of a function should take, and the most overrun.
_CALL_SECONDS = 0.1
_GRACE_SECONDS = 0.3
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


def within(budget: Budget, block: Block) -> Block:
    """The same blocks, from calls that are short enough to keep to the budget's deadline."""
    if (deadline := budget.deadline) is None:
        return block
    most = 64.0

    def in_pieces(rows: Numbers, columns: Numbers) -> Floats:
        nonlocal most
        if len(rows) * len(columns) > max(most, 1):
            if len(rows) > len(columns):
                return np.vstack([in_pieces(half, columns) for half in np.array_split(rows, 2)])
            return np.hstack([in_pieces(rows, half) for half in np.array_split(columns, 2)])
        if (began := time.monotonic()) > deadline + _GRACE_SECONDS:
            raise _native.OutOfTime
        values = block(rows, columns)
        most = values.size * _CALL_SECONDS / max(time.monotonic() - began, 1e-6)
        return values

    return in_pieces


def probe(function: Callable[[Any, Any], Any], samples: Any, block: Block) -> None:
    """Compares a small rectangular block with a slice of a square one."""
    count = _samples.count(samples)
    # A block as tall as the samples are wide would let a wrong product through.
    size = _PROBE_ROWS + (getattr(samples, "shape", ())[1:] == (_PROBE_ROWS,))
    rows = np.linspace(0, count - 1, min(count, size)).astype(np.uint32)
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
    if (asymmetry := abs(square - square.T).max()) > 3 * MOST_ASYMMETRY * abs(square).max():
        raise ValueError(
            f"The kernel function is not symmetric: f(a, b) and f(b, a) differ by {asymmetry:.3g}. "
            "Return their mean."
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
