"""Slow, independent answers: an interior-point QP solver, and the textbook duals on top of it."""

from itertools import combinations

import numpy as np
import pytest
from samples import dense
from scipy.spatial.distance import cdist

# For Crammer-Singer, scikit-learn reads an iteration count for each class from a buffer that holds
# one, and so warns at random. If it really failed, the coefficients would differ.
STRAY_WARNING = pytest.mark.filterwarnings("ignore:Liblinear failed to converge")


def kernel_matrix(A, B, kernel="rbf", gamma=1.0, coef0=0.0, degree=3):
    A, B = dense(A), dense(B)
    if kernel == "rbf":
        return np.exp(-gamma * cdist(A, B, "sqeuclidean"))
    if kernel == "linear":
        return A @ B.T
    inner = gamma * A @ B.T + coef0
    return inner**degree if kernel == "poly" else np.tanh(inner)


def solve_qp(Q, c, A, b, upper):
    """Minimises x'Qx/2 + c'x with Ax = b and 0 <= x <= upper. Returns x and the multipliers."""
    A, b = np.reshape(A, (-1, len(c))), np.atleast_1d(b)
    upper = np.broadcast_to(upper, len(c))
    capped = np.isfinite(upper)
    x, dual = np.where(capped, upper / 2, 1.0), np.zeros(len(b))
    room, low, high = np.where(capped, upper / 2, 1.0), np.ones(len(c)), capped * 1.0
    for _ in range(300):
        mean = (x @ low + room @ high) / (len(c) + capped.sum())
        gradient = Q @ x + c + A.T @ dual
        if mean < 1e-13 and abs(gradient - low + high).max() < 1e-7:
            return x, dual
        target = 0.2 * mean
        system = np.block([[Q + np.diag(low / x + high / room), A.T], [A, np.zeros((len(b),) * 2)]])
        step = np.linalg.solve(
            system, np.r_[target / x - capped * target / room - gradient, b - A @ x]
        )
        dx = step[: len(c)]
        steps = (
            dx,
            -dx * capped,
            (target - low * dx) / x - low,
            capped * (target + high * dx) / room - high,
        )
        values = x, room, low, high
        length = min(
            0.95 * (v[d < 0] / -d[d < 0]).min(initial=1 / 0.95)
            for v, d in zip(values, steps, strict=True)
        )
        x, room, low, high = (v + length * d for v, d in zip(values, steps, strict=True))
        dual = dual + length * step[len(c) :]
    raise AssertionError("the reference solver did not converge")


def reference_scores(model, K, y, weights):
    """The training scores of a binary, regression or one-class model with Gram matrix K."""
    name, n = type(model).__name__, len(K)
    if name == "OneClassSVM":
        alpha, [b] = solve_qp(K, np.zeros(n), np.ones(n), model.nu * weights.sum(), weights)
        return K @ alpha + b
    if name.endswith("SVC"):
        s = np.where(y == y.max(), 1.0, -1.0)
        Q = K * np.outer(s, s)
        if name == "NuSVC":
            sums = [0, model.nu * weights.sum()]
            alpha, [b, margin] = solve_qp(Q, np.zeros(n), [s, np.ones(n)], sums, weights)
            return (K @ (s * alpha) + b) / -margin
        upper = model.C * weights
        if model.loss == "squared_hinge":
            Q, upper = Q + np.diag(0.5 / upper), np.inf
        alpha, [b] = solve_qp(Q, -np.ones(n), s, 0, upper)
        return K @ (s * alpha) + b
    s, upper = np.repeat([1.0, -1.0], n), np.tile(model.C * weights, 2)
    Q, linear = np.block([[K, -K], [-K, K]]), -s * np.tile(y, 2)
    if name == "SVR":
        alpha, [b] = solve_qp(Q, linear + model.epsilon, s, 0, upper)
    else:
        alpha, [b, _] = solve_qp(
            Q, linear, [s, np.ones(2 * n)], [0, model.nu * upper.sum() / 2], upper
        )
    return K @ (alpha[:n] - alpha[n:]) + b


def gram_of(model, X):
    """The kernel between all of X and the support vectors."""
    values = model.kernel_.values()
    return kernel_matrix(X, X[model.support_], model.kernel_.name, **values)


def kkt_gap(model, X, y, K=None):
    """The largest violation of optimality in an SVC or SVR, from its public attributes alone.

    `K` is the kernel between X and the support vectors. A linear kernel's model is its `coef_`.
    """
    coef, is_linear = dense(model.dual_coef_), K is None and model.kernel == "linear"
    K = gram_of(model, X) if K is None and not is_linear else K

    def product(pair, beta):
        if not is_linear:
            return K @ beta
        binary = len(getattr(model, "classes_", ())) == 2
        return (-1 if binary else 1) * (X @ dense(model.coef_)[pair] + model.intercept_[pair])

    def gap(beta, gradient, low, high, kink=0.0):
        rise = np.where(beta < high, gradient - np.where(beta < 0, -kink, kink), -np.inf)
        fall = np.where(beta > low, gradient - np.where(beta > 0, kink, -kink), np.inf)
        assert (low <= beta).all() and (beta <= high).all()  # noqa: PT018
        assert abs(beta.sum()) <= 1e-9 * abs(beta).sum()
        return max(rise.max() - fall.min(), 0.0)

    beta = np.zeros(len(y))
    if not hasattr(model, "classes_"):
        beta[model.support_] = coef[0]
        return gap(beta, y - product(0, coef[0]), -model.C, model.C, model.epsilon)
    gaps = []
    for i, j in combinations(range(len(model.classes_)), 2):
        s = (y == model.classes_[i]) * 1.0 - (y == model.classes_[j])
        beta[model.support_] = s[model.support_] * abs(
            np.where(s[model.support_] > 0, coef[j - 1], coef[i])
        )
        gradient, pair = s - product(len(gaps), beta[model.support_]), s != 0
        gaps.append(
            gap(
                beta[pair],
                gradient[pair],
                model.C * s[pair].clip(max=0),
                model.C * s[pair].clip(min=0),
            )
        )
    return max(gaps)


def dual_objective(model, X, y):
    """Of a binary SVC or an SVR."""
    beta = dense(model.dual_coef_)[0]
    quadratic = beta @ gram_of(model, X)[model.support_] @ beta / 2
    if hasattr(model, "classes_"):
        return abs(beta).sum() - quadratic
    return beta @ y[model.support_] - model.epsilon * abs(beta).sum() - quadratic
