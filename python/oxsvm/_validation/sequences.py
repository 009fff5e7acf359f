"""Strings and sequences of tokens: validated, and numbered for the string kernels."""

import itertools
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from .._boundary.records import Strings

type Sequences = NDArray[np.object_]
"""All `str`, all `bytes`, or all tuples of tokens."""

_TOKENS = (str, bytes, int, np.integer)
_LISTS = (list, tuple, np.ndarray)
# The kernels may hold a symbol's number in single precision.
_MOST_TOKENS = 2**24


def validate(X: Any, *, tokens: bool) -> Sequences:
    """Unless these must be `tokens`, a table of one column holds a sample in each cell."""
    if sp.issparse(X):
        raise ValueError("A string kernel takes strings, but X is a sparse matrix of numbers.")
    is_frame = hasattr(X, "columns")
    array = np.asarray(X.to_list() if hasattr(X, "to_list") else X, dtype=object)
    if array.ndim == 2 and array.shape[1] == 1 and (is_frame or not tokens):
        array = array[:, 0]
    if array.ndim not in (1, 2) or (array.ndim == 2 and is_frame):
        raise ValueError(
            f"A string kernel takes one string a sample, but X has shape {array.shape}. Name its "
            "column, as in Kernel('spectrum').on('sequence')."
        )
    if tokens or (len(array) and isinstance(array[0], _LISTS)):
        return _token_tuples(array)
    kind = bytes if len(array) and isinstance(array[0], bytes) else str
    for row, value in enumerate(array):
        if isinstance(value, kind):
            continue
        if isinstance(value, (str, bytes)):
            raise ValueError(f"X mixes str and bytes, first at row {row}. Decode the bytes.")
        raise _bad_row(row, value, "strings")
    return array


def _bad_row(row: int, value: Any, wanted: str) -> ValueError:
    if value is None or str(value) in ("nan", "<NA>"):
        empty = "''" if wanted == "strings" else "[]"
        return ValueError(f"X has a missing value ({value}) at row {row}. Drop it, or use {empty}.")
    return ValueError(
        f"A string kernel takes {wanted}, but row {row} of X is {value!r:.40}, of type "
        f"{type(value).__name__}."
    )


def _token_tuples(rows: NDArray[Any]) -> Sequences:
    tuples = np.empty(len(rows), dtype=object)
    for row, value in enumerate(rows):
        if not isinstance(value, _LISTS):
            raise _bad_row(row, value, "lists of tokens, once its first sample is one")
        tuples[row] = tuple(value.tolist() if isinstance(value, np.ndarray) else value)
        if not all(issubclass(kind, _TOKENS) for kind in set(map(type, tuples[row]))):
            raise ValueError(
                f"A string kernel takes strings, or lists of words or integers, but row {row} of X "
                f"is {tuples[row]!r:.40}. For numeric features use a numeric kernel such as 'rbf'."
            )
    return tuples


def are_tokens(sequences: Sequences) -> bool:
    return len(sequences) > 0 and isinstance(sequences[0], tuple)


def number_tokens(sequences: Sequences, known: dict[Any, int]) -> dict[Any, int]:
    """Numbers for the tokens that are not `known`, following on from those."""
    if not are_tokens(sequences):
        return {}
    distinct = dict.fromkeys(itertools.chain.from_iterable(sequences))
    new = dict(
        zip(itertools.filterfalse(known.__contains__, distinct), itertools.count(len(known)))
    )
    if len(known) + len(new) > _MOST_TOKENS:
        raise ValueError(f"A string kernel takes at most {_MOST_TOKENS} distinct tokens.")
    return new


def _kinds(tokens: dict[Any, int]) -> set[tuple[bool, bool]]:
    return {(issubclass(kind, str), issubclass(kind, bytes)) for kind in set(map(type, tokens))}


def to_symbols(sequences: Sequences, vocabulary: dict[Any, int]) -> Strings:
    """`vocabulary` numbers the reference samples' tokens, if they have any."""
    starts = np.zeros(len(sequences) + 1, dtype=np.uint64)
    np.cumsum([len(sequence) for sequence in sequences], out=starts[1:], dtype=np.uint64)
    if are_tokens(sequences):
        new, tokens = number_tokens(sequences, vocabulary), itertools.chain.from_iterable(sequences)
        is_unseen = vocabulary.keys().isdisjoint(itertools.chain.from_iterable(sequences))
        if is_unseen and vocabulary and new and not _kinds(new) & _kinds(vocabulary):
            raise ValueError(
                f"The kernel's tokens are like {next(iter(vocabulary))!r}, so none like "
                f"{next(iter(new))!r} can match. Give them the same type."
            )
        numbers = (new[token] if token in new else vocabulary[token] for token in tokens)
        return Strings(np.fromiter(numbers, np.uint32, int(starts[-1])), starts)
    if len(sequences) and isinstance(sequences[0], bytes):
        symbols: NDArray[Any] = np.frombuffer(b"".join(sequences), dtype=np.uint8)
    else:
        symbols = np.frombuffer("".join(sequences).encode("utf-32-le", "surrogatepass"), "<u4")
    return Strings(symbols.astype(np.uint32), starts)
