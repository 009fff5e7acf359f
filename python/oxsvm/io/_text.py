"""LIBSVM's model file: a header of keywords, "SV", then one line for each support vector."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._boundary.types import Floats
from .._validation.matrix import MOST_ROWS_OR_COLUMNS

SVM_TYPES = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
KERNEL_PARAMETERS = {
    "linear": (),
    "polynomial": ("degree", "gamma", "coef0"),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
    "precomputed": (),
}
_WORDS = {"svm_type": SVM_TYPES, "kernel_type": tuple(KERNEL_PARAMETERS)}
_KEYWORDS = {key.lower(): key for key in ("probA", "probB", "SV")}
_COUNTS = ("degree", "nr_class", "total_sv", "nr_sv")
_REALS = ("gamma", "coef0", "rho", "probA", "probB", "prob_density_marks")


@dataclass
class ModelFile:
    header: dict[str, list[Any]]
    coefficients: Floats
    """A row for each other class, and a column for each support vector."""
    vectors: Any
    """CSR, whose columns are the file's own indices."""
    lines: list[int] = field(default_factory=list)
    """The line that each support vector was read from."""


class LineError(ValueError):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


def format_lines(model: ModelFile) -> Iterator[str]:
    for key, values in model.header.items():
        yield " ".join([key, *map(str, values)]) + "\n"
    yield "SV\n"
    vectors = model.vectors
    for row, coefficients in enumerate(model.coefficients.T.tolist()):
        span = slice(*vectors.indptr[row : row + 2])
        entries = zip(vectors.indices[span].tolist(), vectors.data[span].tolist(), strict=True)
        yield " ".join([*map(str, coefficients), *(f"{j}:{x}" for j, x in entries)]) + " \n"


def parse(lines: Iterable[str]) -> ModelFile:
    """Allocates only for what has been read, whatever the header claims."""
    rows = _split(lines)
    header, last = _parse_header(rows)
    width, total = header["nr_class"][0] - 1, header["total_sv"][0]
    numbers: list[int] = []
    coefficients, indices, values, starts = [], [], [], [0]
    for last, words in rows:
        if len(numbers) == total:
            raise LineError(last, f"total_sv is {total}, but there are more support vectors.")
        if len(words) < width or any(":" in word for word in words[:width]):
            raise LineError(last, f"a support vector must start with {width} coefficients.")
        coefficients.append([_real(word, last) for word in words[:width]])
        for word in words[width:]:
            index, colon, value = word.partition(":")
            if not colon:
                raise LineError(last, f"expected index:value, found {word[:30]!r}.")
            indices.append(_integer(index, last, least=0))
            values.append(_real(value, last))
            if len(indices) > starts[-1] + 1 and indices[-1] <= indices[-2]:
                raise LineError(last, f"index {index} does not follow {indices[-2]} in order.")
        starts.append(len(indices))
        numbers.append(last)
    if len(numbers) < total:
        raise LineError(
            last, f"the file is truncated: it has {len(numbers)} of {total} support vectors."
        )
    parts = np.array(values), np.array(indices, dtype=np.int64), np.array(starts)
    vectors = sp.csr_array(parts, shape=(total, max(indices, default=0) + 1))
    return ModelFile(header, np.reshape(coefficients, (total, width)).T, vectors, numbers)


def _split(lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(lines, 1):
        if words := line.split():
            yield number, words


def _parse_header(rows: Iterator[tuple[int, list[str]]]) -> tuple[dict[str, list[Any]], int]:
    header: dict[str, list[Any]] = {}
    places: dict[str, int] = {}
    number = 1
    for number, (written, *words) in rows:
        key = _KEYWORDS.get(written.lower(), written.lower())
        if key == "SV" and not words:
            _check_header(header, places, number)
            return header, number
        if key in header:
            raise LineError(number, f"{key} is given twice.")
        places[key] = number
        if key in _WORDS:
            if len(words) != 1 or words[0].lower() not in _WORDS[key]:
                raise LineError(number, f"{key} must be one of {', '.join(_WORDS[key])}.")
            header[key] = [words[0].lower()]
        elif key in _REALS:
            header[key] = [_real(word, number) for word in words]
        elif key in (*_COUNTS, "label"):
            header[key] = [
                _integer(word, number, 0 if key in _COUNTS else -(2**31)) for word in words
            ]
        else:
            hint = " This is a LIBLINEAR model." if key == "solver_type" else ""
            raise LineError(number, f"{written[:30]!r} is not a keyword of a LIBSVM model.{hint}")
    raise LineError(number, "the file is truncated: it ends before the line 'SV'.")


def _check_header(header: dict[str, list[Any]], places: dict[str, int], end: int) -> None:
    def require(key: str, count: int = 1) -> list[Any]:
        if key not in header:
            raise LineError(end, f"the header lacks {key}.")
        if len(header[key]) != count:
            raise LineError(places[key], f"{key} has {len(header[key])} values, not {count}.")
        return header[key]

    [svm_type], [kernel], [classes], [total] = map(
        require, ("svm_type", "kernel_type", "nr_class", "total_sv")
    )
    for key in KERNEL_PARAMETERS[kernel]:
        if require(key)[0] < 0 and key == "gamma":
            raise LineError(places[key], "gamma is negative.")
    classifies = svm_type.endswith("svc")
    if classes < 2 or (classes > 2 and not classifies):
        raise LineError(places["nr_class"], f"nr_class cannot be {classes} for {svm_type}.")
    pairs = classes * (classes - 1) // 2
    require("rho", pairs)
    if not classifies:
        return
    if len(set(require("label", classes))) < classes:
        raise LineError(places["label"], "a label is repeated.")
    if sum(require("nr_sv", classes)) != total:
        raise LineError(places["nr_sv"], f"nr_sv does not add up to total_sv, {total}.")
    if "probA" in header or "probB" in header:
        require("probA", pairs)
        require("probB", pairs)


def _real(word: str, line: int) -> float:
    try:
        value = float(word)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise LineError(line, f"{word[:30]!r} is not a finite number.")
    return value


def _integer(word: str, line: int, least: int) -> int:
    value = _real(word, line)
    if not (value.is_integer() and least <= value <= MOST_ROWS_OR_COLUMNS):
        raise LineError(
            line, f"{word[:30]!r} is not an integer from {least} to {MOST_ROWS_OR_COLUMNS}."
        )
    return int(value)
