"""The quality of a fitted model, computed in float64 with NumPy, outside any solver."""

from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse as sp
from jobs import Job
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.utils import gen_batches

# A coefficient this close to a bound, relatively, is at it: peers round theirs to float32.
AT_BOUND = 1e-6


def dense(array: Any) -> np.ndarray:
    return np.asarray(array.toarray() if sp.issparse(array) else array, dtype=float)


def expansion(model: Any, job: Job, X: Any, beta: np.ndarray, gamma: float) -> np.ndarray:
    """K @ beta, a batch of rows at a time."""
    support = X[beta != 0]
    if job.plugin:
        return model.kernel(X, support) @ beta[beta != 0]
    if sp.issparse(X) and X.shape[1] < 1000:
        X, support = X.toarray(), support.toarray()
    options = {"gamma": gamma, "degree": model.degree, "coef0": model.coef0}
    blocks = (
        pairwise_kernels(X[rows], support, model.kernel, filter_params=True, **options)
        for rows in gen_batches(X.shape[0], 256)
    )
    return np.concatenate([block @ beta[beta != 0] for block in blocks])


def box_gap(
    gradient: np.ndarray, beta: np.ndarray, low: Any, high: Any, kink: float = 0.0
) -> float:
    slack = AT_BOUND * np.max(np.subtract(high, low))
    rise = np.where(beta < high - slack, gradient - np.where(beta < 0, -kink, kink), -np.inf)
    fall = np.where(beta > low + slack, gradient - np.where(beta > 0, kink, -kink), np.inf)
    return float(rise.max() - fall.min())


def scale_gamma(X: Any) -> float:
    X = X.astype(float)
    variance = X.multiply(X).mean() - X.mean() ** 2 if sp.issparse(X) else X.var()
    return float(1 / (X.shape[1] * variance))


def kkt_gap(model: Any, job: Job, X: Any, y: np.ndarray) -> float:
    """The largest violation of the optimality conditions, over all class pairs or a few outputs."""
    gamma = job.params.get("gamma")
    if gamma is None and not job.plugin:
        gamma = scale_gamma(X)
    coef = np.zeros((model.dual_coef_.shape[0], len(y)))
    coef[:, model.support_] = dense(model.dual_coef_)
    C = job.params.get("C", 1.0)
    if y.ndim == 2:
        gaps = []
        for beta, target in zip(coef[:3], y.T[:3].astype(float), strict=True):
            box = -C, C, getattr(model, "epsilon", 0)
            if job.estimator == "SVC":
                box, target = (C * (target - 1), C * target, 0), 2 * target - 1
            gaps.append(box_gap(target - expansion(model, job, X, beta, gamma), beta, *box))
        return max(gaps)
    if not job.estimator.endswith("SVC"):
        beta = coef[0]
        fitted = expansion(model, job, X, beta, gamma)
        if job.estimator == "OneClassSVM":
            return box_gap(-fitted, beta, 0, 1)
        if job.estimator == "SVR":
            return box_gap(y - fitted, beta, -C, C, model.epsilon)
        halves = ((beta.clip(min=0), 0, C), (beta.clip(max=0), -C, 0))
        return max(box_gap(y - fitted, *half) for half in halves)
    classes, gaps = np.unique(y), []
    for i, j in combinations(range(len(classes)), 2):
        rows = np.flatnonzero((y == classes[i]) | (y == classes[j]))
        first = y[rows] == classes[i]
        sign = np.where(first, 1.0, -1.0)
        beta = sign * abs(np.where(first, coef[j - 1, rows], coef[i, rows]))
        gradient = sign - expansion(model, job, X[rows], beta, gamma)
        if job.estimator == "NuSVC":
            C = abs(beta).max()
            gaps.append(box_gap(gradient[first], beta[first], 0, C))
            gaps.append(box_gap(gradient[~first], beta[~first], -C, 0))
        else:
            gaps.append(box_gap(gradient, beta, np.minimum(sign, 0) * C, np.maximum(sign, 0) * C))
    return max(gaps)


def primal_objective(model: Any, job: Job, X: Any, y: np.ndarray) -> float:
    """The objective of a linear model, summed over its classes."""
    if hasattr(model, "estimators_"):
        parts = zip(model.estimators_, y.T, strict=True)
        return sum(primal_objective(part, job, X, own) for part, own in parts if own.any())
    w, b = model.weights() if hasattr(model, "weights") else (model.coef_, model.intercept_)
    if y.ndim == 2:
        w, b, y = (values[y.any(axis=0)] for values in (w, b, y.T))
    w, b, C = np.atleast_2d(w), np.atleast_1d(b), job.params.get("C", 1.0)
    scores = X @ w.T + b
    penalised = np.c_[w, b / getattr(model, "intercept_scaling", 1.0)]
    l1 = job.params.get("penalty") == "l1"
    penalty = abs(penalised).sum() if l1 else (penalised**2).sum() / 2
    if job.estimator == "LinearSVR":
        return float(penalty + C * (abs(y - scores[:, 0]) ** (1 + ("loss" in job.params))).sum())
    member = y.T > 0 if y.ndim == 2 else y[:, None] == np.unique(y)[-len(w) :]
    if "multi_class" in job.params:
        return float(penalty + C * ((scores + ~member).max(axis=1) - scores[member]).sum())
    hinge = (1 - np.where(member, scores, -scores)).clip(min=0)
    return float(penalty + C * (hinge if job.params.get("loss") == "hinge" else hinge**2).sum())
