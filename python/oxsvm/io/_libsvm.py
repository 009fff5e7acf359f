"""Estimators to and from LIBSVM's model.

LIBSVM orders classes as it met them, a positive score always favours the earlier one, and it
stores minus the intercept.
"""

import contextlib
import io
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.sparse as sp

from .._estimators.classifiers import SVC, NuSVC
from .._estimators.nested import Nested
from .._estimators.one_class import OneClassSVM
from .._estimators.regressors import SVR, NuSVR
from .._estimators.report import warn
from .._kernels.objects import Kernel
from .._model import pairs as _pairs
from .._model.pairs import sign
from .._validation import matrix as _matrix
from .._validation.parameters import FLAG, NONE, integer, one_of
from ._expansion import adopt, expansion
from ._text import KERNEL_PARAMETERS, SVM_TYPES, LineError, ModelFile, format_lines, parse

_ESTIMATORS: dict[str, Any] = dict(
    zip(SVM_TYPES, (SVC, NuSVC, OneClassSVM, SVR, NuSVR), strict=True)
)
_WIDTH = NONE | integer("a positive integer", lambda n: 0 < n <= _matrix.MOST_ROWS_OR_COLUMNS)


type Place = str | os.PathLike[str] | IO[Any]


def save_libsvm(model: Any, path: Place) -> None:
    """Write a fitted kernel model as LIBSVM's `svm-predict` reads it, to a path or a file object.

    The kernel must be a standard one, and a classifier's labels integers. Feature j has index
    j + 1. If saving fails, a regular file already at `path` is left whole.
    """
    lines = format_lines(_to_file(Nested.of(model)))
    if not isinstance(path, (str, os.PathLike)):
        with _as_text(path, "ascii") as file:
            file.writelines(lines)
    elif os.path.exists(path) and not os.path.isfile(path):
        with open(path, "w", encoding="ascii", newline="\n") as file:
            file.writelines(lines)
    else:
        _replace(Path(path).resolve(), lines)


@contextlib.contextmanager
def _as_text(file: IO[Any], encoding: str) -> Iterator[IO[str]]:
    """The caller's file object, which stays open."""
    if hasattr(file, "encoding"):
        yield file
        return
    text = io.TextIOWrapper(file, encoding, errors="replace")
    try:
        yield text
    finally:
        text.detach()


def _replace(target: Path, lines: Iterable[str]) -> None:
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "x", encoding="ascii", newline="\n") as file:
            file.writelines(lines)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def load_libsvm(
    path: Place, n_features: int | None = None, *, zero_based: bool | str = "auto"
) -> Any:
    """Read a LIBSVM model as a fitted SVC, NuSVC, SVR, NuSVR or OneClassSVM.

    It predicts on dense and sparse input. C, nu and epsilon are not in the file, and keep their
    defaults.

    Parameters
    ----------
    path : str, path or file object
    n_features : int, optional
        The columns of X. The default is up to the last index in the file, which is right for a
        file from `save_libsvm`, and too few for another whose support vectors end in zeros.
    zero_based : bool or "auto", default="auto"
        Whether the first column has index 0, not 1. "auto" tells by the first or the last column's
        index, and refuses a file that has neither.
    """
    _WIDTH.check(n_features, "n_features", "load_libsvm")
    (FLAG | one_of("auto")).check(zero_based, "zero_based", "load_libsvm")
    name = getattr(path, "name", "The model")
    with contextlib.ExitStack() as stack:
        if isinstance(path, (str, os.PathLike)):
            name, path = os.fspath(path), stack.enter_context(open(path, "rb"))
        lines = list(stack.enter_context(_as_text(path, "utf-8-sig")))
    # A number cut short is still a number, so only the line's end shows that it is whole.
    unended = bool(lines and lines[-1].strip() and not lines[-1].endswith("\n"))
    try:
        model = _from_file(parse(lines), n_features, zero_based)
    except LineError as error:
        hint = " It has no final newline: perhaps the file is truncated." * unended
        raise ValueError(f"{name}, {error}{hint}") from None
    if unended:
        warn(f"{name} does not end with a newline, so its last line may be truncated.")
    return model


def _to_file(nested: Nested) -> ModelFile:
    model = nested.svm("save_libsvm")
    if nested.steps:
        raise ValueError(
            f"A LIBSVM model cannot hold the step {type(nested.steps[0]).__name__}. Save the last "
            "step alone, and give it transformed rows."
        )
    svm_type = next((name for name, kind in _ESTIMATORS.items() if isinstance(model, kind)), None)
    if svm_type is None:
        raise ValueError(
            f"A LIBSVM model holds one of the five kernel estimators, not {type(model).__name__}."
        )
    model._model()
    if model._output_dtype:
        raise ValueError("A LIBSVM model cannot hold several outputs. Fit and save each alone.")
    if model.kernel_._standard is None:
        raise ValueError(f"A LIBSVM model cannot hold the kernel {model.kernel_!r}.")
    if getattr(model, "break_ties", False) and len(model.classes_) > 2:
        raise ValueError("A LIBSVM model cannot hold break_ties=True. Set it to False to save.")
    kernel = model.kernel_.name.replace("poly", "polynomial")
    coefficients, counts, vectors = _expansion(model)
    factor = sign(len(counts))
    header: dict[str, Any] = {"svm_type": [svm_type], "kernel_type": [kernel]}
    header |= {key: [model.kernel_.values()[key]] for key in KERNEL_PARAMETERS[kernel]}
    header |= {
        "nr_class": [max(len(counts), 2)],
        "total_sv": [counts.sum()],
        "rho": -factor * model.intercept_,
    }
    file = ModelFile(header, factor * coefficients, _with_width(vectors, model.n_features_in_))
    if len(counts) == 1:
        return file
    header["label"] = _integer_labels(model.classes_)
    if len(model.probA_):
        header |= {"probA": model.probA_, "probB": model.probB_}
    header["nr_sv"] = counts
    return _reorder(file, getattr(model, "_tie_order", np.arange(len(counts))))


def _expansion(model: Any) -> tuple[Any, Any, Any]:
    """Coefficients, counts by class, and vectors by the file's indices, that score as the model."""
    coefficients, counts, vectors = expansion(model)
    if model._is_precomputed():
        vectors = sp.csr_array(model.support_[:, None] + 1.0)
    else:
        vectors = sp.csr_array(vectors, dtype=np.float64)
        parts = vectors.data, vectors.indices.astype(np.int64) + 1, vectors.indptr
        vectors = sp.csr_array(parts, shape=(vectors.shape[0], vectors.shape[1] + 1))
    if counts.sum() == 0:
        # A vector that counts for nothing carries the width.
        coefficients, counts = np.zeros((len(coefficients), 1)), np.eye(len(counts), dtype=int)[0]
        vectors = sp.csr_array([[float(model._is_precomputed())]])
    return coefficients, counts, vectors


def _with_width(vectors: Any, width: int) -> Any:
    """Gives the first vector the last column's index, which shows the width and the numbering."""
    data, indices, starts = vectors.data, vectors.indices, vectors.indptr
    if width not in indices[: starts[1]]:
        data, indices = np.insert(data, starts[1], 0), np.insert(indices, starts[1], width)
        starts = starts + (np.arange(len(starts)) > 0)
    return sp.csr_array((data, indices, starts), shape=(vectors.shape[0], width + 1))


def _integer_labels(labels: Any) -> list[int]:
    whole = all(
        not isinstance(v, (str, bytes)) and abs(v) < 2**31 and v == int(v) for v in labels.tolist()
    )
    if not whole:
        raise ValueError(
            f"A LIBSVM model's labels are 32-bit integers, not {labels[:3].tolist()}. Fit on "
            "encoded labels, from LabelEncoder for example."
        )
    return [int(label) for label in labels]


def _reorder(file: ModelFile, order: Any) -> ModelFile:
    """The same classifier with class `order[i]` in place i."""
    header, counts = dict(file.header), np.asarray(file.header["nr_sv"])
    ends = np.cumsum(counts)
    rows = np.concatenate([np.arange(ends[i] - counts[i], ends[i]) for i in order])
    table = _pairs.by_opponent(file.coefficients, counts)[rows][:, order]
    owners = np.repeat(np.arange(len(order)), counts[order])
    table *= np.sign(np.arange(len(order)) - owners[:, None]) * np.sign(order - order[owners, None])
    upper = np.triu_indices(len(order), 1)
    # Swapping a pair negates its score and swaps its probabilities.
    for key, swapped in (("rho", -1), ("probA", 1), ("probB", -1)):
        if key in header:
            square = np.zeros((len(order), len(order)))
            square[upper] = header[key]
            header[key] = (square + swapped * square.T)[np.ix_(order, order)][upper].tolist()
    header["label"], header["nr_sv"] = [header["label"][i] for i in order], counts[order].tolist()
    return ModelFile(header, _pairs.from_opponents(table, counts[order]), file.vectors[rows])


def _columns(file: ModelFile, n_features: int | None, zero_based: bool | str) -> tuple[Any, int]:
    """Each entry's column in X, and the width of X."""
    vectors, last = file.vectors, int(file.vectors.indices.max(initial=0))
    if file.header["kernel_type"] == ["precomputed"]:
        # Any other entry is a zero that gives the width.
        named = np.diff(np.r_[0, np.cumsum(vectors.indices == 0)][vectors.indptr])
        if (named != 1).any() or vectors.data[vectors.indices > 0].any():
            raise LineError(file.lines[np.argmax(named != 1)], "expected only 0:row.")
        columns = np.where(vectors.indices == 0, vectors.data, vectors.indices) - 1
    else:
        if zero_based == "auto":
            zero_based = bool((vectors.indices == 0).any())
            if not zero_based and 0 < last < (n_features or 0):
                raise ValueError(
                    f"The file uses neither index 0 nor index {n_features}, so its columns may be "
                    "numbered from 0 or from 1. Pass zero_based=False for LIBSVM's usual "
                    "numbering, or True for data that dump_svmlight_file wrote with its defaults."
                )
        columns = vectors.indices - (not zero_based)
    width = n_features or min(int(columns.max(initial=0)) + 1, _matrix.MOST_ROWS_OR_COLUMNS)
    wrong = (columns < 0) | (columns >= width) | (columns % 1 != 0)
    if wrong.any():
        line = file.lines[np.searchsorted(vectors.indptr, wrong.argmax(), side="right") - 1]
        raise LineError(
            line, f"column {columns[wrong][0]:g} is not among the n_features={width} columns."
        )
    return columns.astype(np.int32), width


def _from_file(file: ModelFile, n_features: int | None, zero_based: bool | str) -> Any:
    header, (columns, width) = file.header, _columns(file, n_features, zero_based)
    name = header["kernel_type"][0].replace("polynomial", "poly")
    params = {key: header[key][0] for key in KERNEL_PARAMETERS[header["kernel_type"][0]]}
    model = _ESTIMATORS[header["svm_type"][0]](kernel=name, **params)
    total = header["total_sv"][0]
    parts = file.vectors.data, columns, file.vectors.indptr
    file.vectors = sp.csr_array(parts, shape=(total, width))
    file.vectors.eliminate_zeros()
    counts = np.array([total])
    if isinstance(model, (SVC, NuSVC)):
        order = np.argsort(header["label"])
        file = _reorder(file, order)
        header, counts = file.header, np.array(file.header["nr_sv"])
        model.classes_, model.class_weight_ = np.array(header["label"]), np.ones(len(order))
        model._tie_order, model.probability = np.argsort(order), "probA" in header
    model.n_features_in_ = width
    vectors = file.vectors.indices if name == "precomputed" else file.vectors
    # A regressor's file may have a probA, which is the scale of its errors.
    sigmoids = [header.get(key, []) if len(counts) > 1 else [] for key in ("probA", "probB")]
    kernel, intercepts = Kernel(name, **params), -np.array(header["rho"])
    adopt(model, kernel, vectors, counts, file.coefficients, intercepts, sigmoids)
    return model
