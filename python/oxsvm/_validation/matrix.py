"""Numeric input: validated once, then borrowed by the core. The caller's data is never changed."""

import sys
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from sklearn import config_context, get_config
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.validation import validate_data

from .. import _native
from .._boundary.control import Budget
from .._boundary.records import Csr, NativeMatrix
from .._boundary.types import Matrix

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
# Samples and columns are numbered in 32 bits, and `support_` is signed.
MOST_ROWS_OR_COLUMNS = 2**31 - 1
# The asymmetry that rounding in single precision can explain, relative to the values.
MOST_ASYMMETRY = 1e-4


type Columns = Literal["sorted", "distinct", "any"]
"""What is needed of each sparse row's columns. scikit-learn's vectorisers leave them unsorted, and
sorting takes a copy of X, and a third as long as a linear fit."""


def validate(
    X: Any, estimator: Any = None, *, reset: bool = False, columns: Columns = "sorted"
) -> Matrix:
    """The result of `arrange`, once it is known to be finite."""
    X = arrange(X, estimator, reset=reset, columns=columns)
    require_finite(X, estimator)
    return X


def arrange(
    X: Any, estimator: Any = None, *, reset: bool = False, columns: Columns = "sorted"
) -> Matrix:
    """`X` as a contiguous float array or CSR matrix, copied only if need be.

    With an `estimator`, its features are recorded if `reset`, and checked otherwise.
    """
    sparse = type(X) is not np.ndarray and sp.issparse(X)
    if sparse:
        X = _checked_csr(X, estimator, columns)
    if (values := _frame_values(X, estimator, reset)) is not None:
        X = values
    elif not _is_plain(X, sparse, estimator, reset):
        X = _convert(X, estimator, reset)
        sparse = sp.issparse(X)
        X = _checked_csr(X, estimator, columns) if sparse else X
    elif reset:
        estimator.n_features_in_ = X.shape[1]
    if max(X.shape) > MOST_ROWS_OR_COLUMNS:
        raise ValueError(f"X may have at most {MOST_ROWS_OR_COLUMNS} rows or columns: {X.shape}.")
    if not sparse and not (X.flags.forc and X.flags.aligned):
        X = np.array(X, order="C")
    return X


def validate_gram(K: Any, estimator: Any) -> Matrix:
    """A precomputed training matrix, by rows."""
    if sp.issparse(K):
        raise TypeError("Sparse precomputed kernels are not supported.")
    K = arrange(K, estimator, reset=True)
    if K.shape[0] != K.shape[1]:
        require_finite(K, estimator)
        raise ValueError(
            "Precomputed matrix must be a square matrix. Input is a "
            f"{K.shape[0]}x{K.shape[1]} matrix."
        )
    distance, i, j = _native.asymmetry(K, Budget(estimator.n_jobs).control())
    if distance > MOST_ASYMMETRY:
        require_finite(K, estimator)
        raise ValueError(
            f"A precomputed kernel must be symmetric, but K[{i}, {j}] is {K[i, j]:.6g} and "
            f"K[{j}, {i}] is {K[j, i]:.6g}. Fit on (K + K.T) / 2, and treat new rows alike."
        )
    return K.T if distance == 0 and not K.flags.c_contiguous else np.ascontiguousarray(K)


def require_finite(X: Matrix, estimator: Any) -> None:
    values = X if isinstance(X, np.ndarray) else _packed(X.data[: X.indptr[-1]])
    if not _native.all_finite(values):
        with config_context(assume_finite=False), np.errstate(all="ignore"):
            name = None if estimator is None else type(estimator).__name__
            assert_all_finite(values, estimator_name=name, input_name="X")


def _is_plain(X: Any, sparse: bool, estimator: Any, reset: bool) -> bool:
    """Whether scikit-learn's validation, which is most of a small call, would pass X unchanged."""
    if not (sparse or type(X) is np.ndarray) or X.dtype not in _FLOATS:
        return False
    if X.ndim != 2 or 0 in X.shape:
        return False
    known = vars(estimator) if estimator is not None else {}
    width = X.shape[1]
    return "feature_names_in_" not in known and (
        reset or known.get("n_features_in_", width) == width
    )


def _frame_values(X: Any, estimator: Any, reset: bool) -> Any:
    """Those of a pandas frame of plain numbers, which scikit-learn would check column by column."""
    if type(X) is not getattr(sys.modules.get("pandas"), "DataFrame", None) or 0 in X.shape:
        return None
    dtypes = set(X.dtypes.tolist())
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return None
    names = getattr(estimator, "feature_names_in_", None)
    is_known = not reset and names is not None and X.columns.tolist() == names.tolist()
    if estimator is not None and not is_known:
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    return X.to_numpy(np.float32 if np.result_type(*dtypes) == np.float32 else np.float64)


def _convert(X: Any, estimator: Any, reset: bool) -> Matrix:
    dtype = getattr(X, "dtype", None)
    small = isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.itemsize <= 2
    options = {
        "accept_sparse": "csr",
        "dtype": np.float32 if small else list(_FLOATS),
        "ensure_all_finite": False,
    }
    try:
        if estimator is None:
            X = check_array(X, input_name="X", **options)
        else:
            X = validate_data(estimator, X, reset=reset, **options)
    except ValueError as error:
        if "could not convert string" not in str(error):
            raise
        advice = (
            "Turn them into features first, with TfidfVectorizer or OneHotEncoder for example."
            if estimator is not None and not hasattr(estimator, "kernel")
            else "Encode them, or use a string kernel such as Kernel('spectrum')."
        )
        raise ValueError(
            f"X holds strings, but this model takes numbers ({error}). {advice}"
        ) from None
    # scikit-learn leaves a frame of sparse booleans as it is.
    return X if X.dtype in _FLOATS else X.astype(np.float32)


def _packed(array: Any) -> Any:
    return array if array.flags.c_contiguous and array.flags.aligned else np.array(array)


def _indices(array: Any) -> Any:
    return _packed(array if array.dtype in (np.int32, np.int64) else array.astype(np.int64))


def _checked_csr(X: Any, estimator: Any, columns: Columns) -> Matrix:
    """Checks the indices before SciPy's own routines, which trust them, can run."""
    if X.ndim != 2:
        return X
    if X.format == "coo":
        X = type(X)((X.data, (X.row, X.col)), shape=X.shape)
    elif X.format == "csc":
        _native.is_canonical(_indices(X.indices), _indices(X.indptr), X.data.size, X.shape[::-1])
    elif X.format == "bsr":
        X = X.copy()
        X.check_format()
    X = X.tocsr()
    if not _native.is_canonical(_indices(X.indices), _indices(X.indptr), X.data.size, X.shape):
        if X.dtype in _FLOATS and X.shape[1] <= MOST_ROWS_OR_COLUMNS:
            # Looking for repeats takes a number for each column.
            may_stay = columns == "distinct" and X.shape[1] <= X.data.size
            if columns == "any" or (may_stay and not _native.has_repeats(to_native(X))):
                return X
            control = Budget(getattr(estimator, "n_jobs", None)).control()
            if entries := _native.sorted_rows(to_native(X), control):
                return sp.csr_array((*entries, X.indptr), shape=X.shape)
        X = sp.csr_array((X.data, X.indices, X.indptr), shape=X.shape, copy=True)
        X.sum_duplicates()
    return X


def to_native(X: Matrix) -> NativeMatrix:
    """The form in which the core takes a validated matrix."""
    if isinstance(X, np.ndarray):
        return X
    return Csr(_packed(X.data), _indices(X.indices), _indices(X.indptr), X.shape)


def to_csr(source: Any, shape: tuple[int, int] | None = None) -> Matrix:
    """A CSR matrix of the class that scikit-learn is configured to return."""
    kind = sp.csr_array if get_config().get("sparse_interface") == "sparray" else sp.csr_matrix
    return kind(source, shape=shape)


def to_dense(array: Any) -> Any:
    return array.toarray() if sp.issparse(array) else np.asarray(array)


def explicit_csr(values: Any) -> Matrix:
    """CSR with its zeros stored, as scikit-learn's `dual_coef_` is after a sparse fit."""
    rows, width = values.shape
    columns = np.tile(np.arange(width, dtype=np.int32), rows)
    return to_csr((values.ravel(), columns, np.arange(rows + 1) * width), values.shape)
