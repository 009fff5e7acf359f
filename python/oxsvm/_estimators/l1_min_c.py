"""Where an L1 path starts."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from .._validation import matrix as _matrix
from .._validation import targets as _targets
from .._validation.parameters import FLAG, POSITIVE, one_of


def l1_min_c(
    X: Any,
    y: Any,
    *,
    loss: str = "squared_hinge",
    fit_intercept: bool = True,
    intercept_scaling: float = 1.0,
) -> float:
    """The largest C at which an L1-penalised classifier is still all zeros.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    loss : "squared_hinge" or "log", default="squared_hinge"
        The loss of `LinearSVC`, or that of logistic regression.
    fit_intercept : bool, default=True
    intercept_scaling : float, default=1.0
        As for `LinearSVC`, but finite.
    """
    one_of("squared_hinge", "log").check(loss, "loss", "l1_min_c")
    FLAG.check(fit_intercept, "fit_intercept", "l1_min_c")
    POSITIVE.check(intercept_scaling, "intercept_scaling", "l1_min_c")
    X = _matrix.validate(X)
    codes = _targets.encode_labels(y, X.shape[0], "l1_min_c").codes
    members = sp.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
    sums, counts = _matrix.to_dense(members @ X), np.bincount(codes)
    # A class's sum less that of the rest.
    steepest = abs(2 * sums - sums.sum(axis=0)).max()
    if fit_intercept:
        steepest = max(steepest, intercept_scaling * abs(2 * counts - len(codes)).max())
    if steepest == 0:
        raise ValueError(
            "Ill-posed l1_min_c calculation: L1 selects no weight at any C for this data."
        )
    return float((0.5 if loss == "squared_hinge" else 2.0) / steepest)
