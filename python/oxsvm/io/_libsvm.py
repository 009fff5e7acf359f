"""Estimators to and from LIBSVM's model.

LIBSVM orders classes as it met them, a positive score always favours the earlier one, and it
stores minus the intercept.
"""

import os
import shutil
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from .. import _matrix, _pairs
from .._classifiers import SVC, NuSVC
from .._definition import STANDARD
from .._kernel import Kernel
from .._kernel_svm import sign
from .._one_class import OneClassSVM
from .._parameters import FLAG, NONE, integer, one_of
from .._regressors import SVR, NuSVR
from ._text import KERNEL_PARAMETERS, SVM_TYPES, LineError, ModelFile, format_lines, parse

_ESTIMATORS: dict[str, Any] = dict(
    zip(SVM_TYPES, (SVC, NuSVC, OneClassSVM, SVR, NuSVR), strict=True)
)
_WIDTH = NONE | integer("a positive integer", lambda n: 0 < n <= _matrix.MOST_ROWS_OR_COLUMNS)


def save_libsvm(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted kernel model as LIBSVM's `svm-predict` reads it.

    The kernel must be a standard one, and a classifier's labels integers. Feature j has index
    j + 1. If saving fails, a file already at `path` is left whole.
    """
    lines = format_lines(_to_file(getattr(model, "best_estimator_", model)))
    target = Path(path).resolve()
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
    path: str | os.PathLike[str], n_features: int | None = None, *, zero_based: bool | str = "auto"
) -> Any:
    """Read a LIBSVM model as a fitted SVC, NuSVC, SVR, NuSVR or OneClassSVM.

    It predicts on dense and sparse input. C, nu and epsilon are not in the file, and keep their
    defaults.

    Parameters
    ----------
    path : str or path
    n_features : int, optional
        The columns of X. The default is as many as the support vectors use, which is too few if
        they are all zero in the last ones.
    zero_based : bool or "auto", default="auto"
        Whether the first column has index 0, not 1. "auto" means: if that index occurs.
    """
    _WIDTH.check(n_features, "n_features", "load_libsvm")
    (FLAG | one_of("auto")).check(zero_based, "zero_based", "load_libsvm")
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return _from_file(parse(file), n_features, zero_based)
    except LineError as error:
        raise ValueError(f"{os.fspath(path)}, {error}") from None


def _to_file(model: Any) -> ModelFile:
    svm_type = next((name for name, kind in _ESTIMATORS.items() if isinstance(model, kind)), None)
    if svm_type is None:
        raise ValueError(
            f"A LIBSVM model holds one of the five kernel estimators, not {type(model).__name__}."
        )
    model._model()
    if getattr(model.kernel_, "name", None) not in STANDARD:
        raise ValueError(f"A LIBSVM model cannot hold the kernel {model.kernel_!r}.")
    kernel = model.kernel_.name.replace("poly", "polynomial")
    factor, counts = sign(len(model.n_support_)), model.n_support_
    header: dict[str, Any] = {"svm_type": [svm_type], "kernel_type": [kernel]}
    header |= {key: [model.kernel_.values()[key]] for key in KERNEL_PARAMETERS[kernel]}
    header |= {
        "nr_class": [max(len(counts), 2)],
        "total_sv": [counts.sum()],
        "rho": -factor * model.intercept_,
    }
    if kernel == "precomputed":
        vectors = sp.csr_array(model.support_[:, None] + 1)
    else:
        vectors = sp.csr_array(model.support_vectors_)
        vectors = sp.csr_array(
            (vectors.data, vectors.indices + 1, vectors.indptr),
            shape=(vectors.shape[0], vectors.shape[1] + 1),
        )
    file = ModelFile(header, factor * _matrix.to_dense(model.dual_coef_), vectors)
    if kernel == "linear":
        _check_expansion(model)
    if len(counts) == 1:
        return file
    header["label"] = _integer_labels(model.classes_)
    if len(model.probA_):
        header |= {"probA": model.probA_, "probB": model.probB_}
    header["nr_sv"] = counts
    return _reorder(file, getattr(model, "_tie_order", np.arange(len(counts))))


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


def _check_expansion(model: Any) -> None:
    """LIBSVM scores by the support vectors, whose terms cancel ruinously if features are huge."""
    vectors = model.support_vectors_
    if not vectors.shape[0]:
        return
    error = np.finfo(float).eps * abs(vectors).max() ** 2 * abs(model.dual_coef_).max()
    if error > 1e-4 * max(1.0, abs(model._evaluate(vectors[:100], "pairs")).std()):
        raise ValueError(
            "A LIBSVM model would change this linear model's predictions, because its features "
            f"reach {abs(vectors).max():.3g}. Scale them, and fit again."
        )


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
    vectors = file.vectors
    if file.header["kernel_type"] == ["precomputed"]:
        counts = np.diff(vectors.indptr)
        if (counts != 1).any():
            raise LineError(file.lines[np.argmax(counts != 1)], "expected only 0:row.")
        columns = vectors.data - 1
    else:
        first = 0 if ((vectors.indices == 0).any() if zero_based == "auto" else zero_based) else 1
        columns = vectors.indices - first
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
    file.vectors = sp.csr_array(
        (file.vectors.data, columns, file.vectors.indptr), shape=(total, width)
    )
    counts, sigmoids = np.array([total]), np.empty(0)
    if isinstance(model, (SVC, NuSVC)):
        order = np.argsort(header["label"])
        file = _reorder(file, order)
        header, counts = file.header, np.array(file.header["nr_sv"])
        model.classes_, model.class_weight_ = np.array(header["label"]), np.ones(len(order))
        model._tie_order, model.probability = np.argsort(order), "probA" in header
        sigmoids = np.column_stack([header.get("probA", []), header.get("probB", [])]).ravel()
    pairs, weights = len(header["rho"]), None
    if name == "linear":
        product = sp.csr_array(_pairs.by_pair(file.coefficients, counts).T) @ file.vectors
        weights = product.data, product.indices, product.indptr
    fitted = {
        "support": file.vectors.indices if name == "precomputed" else np.arange(total),
        "counts": counts,
        "coefficients": np.array(file.coefficients),
        "intercepts": -np.array(header["rho"]),
        "weights": weights,
        "sigmoids": sigmoids,
        "margins": np.full(pairs, np.nan),
        "updates": np.zeros(pairs),
        "gap": np.nan,
        "stop": "converged",
    }
    model.n_features_in_ = width
    samples = np.broadcast_to(0.0, (total, width)) if name == "precomputed" else file.vectors
    model._adopt(fitted, Kernel(name, **params), samples)
    return model
