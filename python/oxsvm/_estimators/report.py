"""Tells the user how a fit is going, and why one fell short."""

import inspect
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

from .._boundary.types import Report

# A column this many times wider than the typical one swamps it in any dot product.
_LOPSIDED = 100.0
# The share of a large kernel fit that passes before its gap begins to fall.
_SETTLING = 0.7
# The same for computing a Gram matrix, in a fit that stores one.
_STORING = 0.7


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warns at the line that called into this package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("oxsvm."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def progress(estimator: Any, rounds: int = 1) -> Iterator[Callable[[int], Report | None]]:
    """Shows a bar if the estimator is verbose. Gives the function to report to in each round."""
    if not estimator.verbose:
        yield lambda _: None
        return
    from tqdm.auto import tqdm

    form = "{l_bar}{bar}| {elapsed}{postfix}"
    with tqdm(desc=type(estimator).__name__, total=rounds, bar_format=form, miniters=0) as bar:

        def report(done: int, solved: int, count: int, gap: float, *shares: float | None) -> None:
            settled, stored = shares
            current = _share(gap, estimator.tol, settled) * (solved < count)
            share = (solved + current) / max(count, 1)
            share = share if stored is None else _STORING * stored + (1 - _STORING) * share
            bar.set_postfix_str(f"gap={gap:.2e}, tol={estimator.tol:g}", refresh=False)
            bar.update(max(done + share - bar.n, 0))

        yield lambda done: partial(report, done)
        # Tasks on a cluster report nothing.
        bar.update(0 if bar.postfix else rounds)


def _share(gap: float, tol: float, settled: float | None) -> float:
    """Roughly how far one solve has come. The gap falls geometrically, from about 1."""
    closed = math.log(gap) / math.log(tol) if 0 < gap < 1 and tol < 1 else 0.0
    closed = 0.99 * min(closed, 1)
    return closed if settled is None else _SETTLING * settled + (1 - _SETTLING) * closed


def warn_unless_converged(estimator: Any, stop: str, gap: float, X: Any) -> None:
    """`X` is the training matrix, or None if the samples are not features."""
    if stop == "converged":
        return
    shortfall = f"with a gap of {gap:.3g}, where tol={estimator.tol:g}"
    if stop == "stalled":
        message = (
            f"The solver cannot converge, and stopped {shortfall}. {stall_advice(estimator, X)}"
        )
    else:
        if gap == math.inf:
            shortfall = "before it could measure the gap"
        elif gap <= estimator.tol:
            shortfall = "before the probabilities were calibrated"
        message = f"Solver terminated early ({stop}={getattr(estimator, stop)}) {shortfall}. "
        has_c = hasattr(estimator, "C") or hasattr(estimator, "Cs")
        message += scale_advice(X) or f"Raise {stop}{', or lower C' * has_c}."
    warn(message, ConvergenceWarning)


def stall_advice(estimator: Any, X: Any) -> str:
    advice = scale_advice(X) or _general_advice(estimator)
    if getattr(estimator, "C", 0) == math.inf:
        advice += " With C=inf there is no solution unless the data are separable: use a finite C."
    return advice


def _general_advice(estimator: Any) -> str:
    if estimator.tol < 1e-9:
        return "Rounding error is probably larger than tol: raise it."
    return (
        "The problem's scale is probably beyond float64: scale the features, or lower C, gamma "
        "or degree."
    )


def scale_advice(X: Any) -> str:
    if X is None:
        return ""
    sample = X[:: max(1, X.shape[0] // 1000)]
    if sp.issparse(sample):
        columns = np.unique(sample.indices)
        sizes = np.zeros(len(columns))
        np.maximum.at(sizes, np.searchsorted(columns, sample.indices), abs(sample.data))
    else:
        columns, sizes = np.arange(X.shape[1]), abs(sample).max(axis=0)
    if not sizes.any():
        return ""
    typical = min(np.quantile(sizes[sizes > 0], 0.5, method="lower"), _LOPSIDED)
    if sizes.max() < _LOPSIDED * typical:
        return ""
    return (
        f"The likely cause is column {columns[sizes.argmax()]}, whose values reach "
        f"{sizes.max():.3g}: scale the features, with StandardScaler for example."
    )
