"""Platt scaling for a linear classifier: a sigmoid for each score, fitted to held-out rows."""

from collections.abc import Sequence

import numpy as np

from .. import _native
from .._boundary.control import Budget
from .._boundary.records import LinearProblem, LinearState, Split, Stop
from .._boundary.types import Floats, Matrix, Numbers
from .linear_svm import LinearSVM, linear_scores

_FOLDS = 5


def random_splits(rows: Numbers, labels: Numbers, seed: int) -> list[Split]:
    """Folds that keep the shares of the `labels`, if there are any."""
    rows = np.random.default_rng(seed).permutation(rows)
    rows = rows[np.argsort(labels[rows], kind="stable")] if len(labels) else rows
    order = np.argsort(rows)
    rows, folds = rows[order], order % _FOLDS
    return [Split(rows[folds != k], rows[folds == k]) for k in range(min(_FOLDS, len(rows)))]


def fit_sigmoids(
    model: LinearSVM,
    X: Matrix,
    problem: LinearProblem,
    state: LinearState,
    weights: Floats,
    splits: Sequence[Split],
    budget: Budget,
) -> tuple[Floats, Stop]:
    """Platt's a and b for each score. `weights` says how many observations each row stands for."""

    def scores(state: LinearState, rows: Numbers) -> Floats:
        own = model._merged(state.weights)
        return linear_scores(X[rows], own[:-1], own[-1], model.n_jobs)

    assert problem.indicator is not None
    count = len(weights)
    costs = [problem.costs * np.bincount(split.train, minlength=count) for split in splits]
    tests = [split.test[problem.costs[split.test] > 0] for split in splits]
    used = [i for i in range(len(splits)) if costs[i].any() and len(tests[i])]
    folds = [
        problem._replace(rows=np.flatnonzero(costs[i]).astype(np.uint32), costs=costs[i])
        for i in used
    ]
    states = [LinearState(state.weights.copy(), state.duals.copy()) for _ in used]
    stops = [stop for *_, stop in model._solve(X, folds, states, budget.control())] if used else []
    rows = np.concatenate([problem.rows[:0], *(tests[i] for i in used)])
    trained, frequencies = (
        scores(state, problem.rows),
        weights / min(weights[problem.rows].mean(), 1),
    )
    held_out = np.vstack([trained[:0], *map(scores, states, (tests[i] for i in used), strict=True)])
    shares, sigmoids = frequencies[rows] / np.bincount(rows, minlength=count)[rows], []
    for output in range(trained.shape[1]):
        signs = problem.indicator.signs(output, count)
        fewest = min(np.count_nonzero(signs[rows] == sign) for sign in (1, -1))
        sigmoid = (0.0, 0.0)
        if fewest > 1 and "max_time" not in stops:
            sigmoid = _native.fit_sigmoid(held_out[:, output].copy(), signs[rows], shares)
        # A few held-out scores may point the wrong way by chance, as for the kernel models.
        if sigmoid[0] == 0 and (fewest < _FOLDS or "max_time" in stops):
            own = trained[:, output].copy(), signs[problem.rows], frequencies[problem.rows]
            sigmoid = _native.fit_sigmoid(*own)
        sigmoids.append(sigmoid)
    return np.array(sigmoids), "max_time" if "max_time" in stops else "converged"
