"""What LinearSVC and LinearSVR share: the way from `fit` to the core, and back."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from .. import _native
from .._boundary.control import Budget
from .._boundary.records import (
    Control,
    LinearOptions,
    LinearProblem,
    LinearState,
    Output,
    Split,
    Stop,
)
from .._boundary.types import Floats, Matrix
from .._validation import matrix as _matrix
from .._validation import outputs as _outputs
from .._validation import targets as _targets
from .._validation.parameters import SHARED, ParameterError
from .base import Estimator, fit_method
from .report import progress, warn_unless_converged


class LinearSVM(Estimator):
    C: float
    loss: str
    dual: bool | str
    tol: float
    fit_intercept: bool
    intercept_scaling: float
    max_iter: int
    max_time: float | None
    warm_start: bool
    n_jobs: int | None
    coef_: Any
    intercept_: Any

    def _encode_targets(self, y: Any, rows: int) -> Any:
        raise NotImplementedError

    def _problem(self, targets: Any, weights: Floats) -> LinearProblem:
        """With costs for a C of 1. Also sets the fitted attributes that describe the targets."""
        raise NotImplementedError

    def _merged(self, weights: Floats) -> Floats:
        """The solver's weights, with a column for each score."""
        return weights

    def _calibrates(self) -> bool:
        return False

    def _calibrate(
        self,
        X: Matrix,
        problem: LinearProblem,
        state: LinearState,
        weights: Floats,
        splits: Sequence[Split],
        budget: Budget,
    ) -> Stop:
        """Sets the fitted attributes of the probabilities."""
        return "converged"

    @fit_method
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            `LinearSVC` takes a 0/1 column for each label, dense or sparse, and `LinearSVR` a column
            for each output. Each is fitted as it would be alone.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of k is the row repeated k times. A row of zero or negative weight is left out.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, weights: Any, splits: Sequence[Split] = ()) -> Self:
        """`splits` are for the probabilities."""
        budget, classes = (
            Budget.starting_now(self.n_jobs, self.max_time),
            vars(self).get("classes_", ()),
        )
        X = _matrix.validate(X, self, reset=True, columns="distinct")
        weights = _targets.sample_weights(weights, X.shape[0])
        problem = self._problem(self._encode_targets(y, len(weights)), weights)
        state = cold_state(X, problem, keeps_duals=self.warm_start or self._calibrates())
        if self.warm_start and np.array_equal(classes, vars(self).get("classes_", ())):
            self._resume(state)
        with progress(self) as report:
            [outcome] = self._solve(X, [problem], [state], budget.logged_control(report(0)))
        self.n_iter_, self.duality_gap_, stop = outcome
        self._adopt(X, state.weights)
        self._cache = [state.duals] if self.warm_start else []
        calibration_stop = self._calibrate(X, problem, state, weights, splits, budget)
        warn_unless_converged(
            self, calibration_stop if stop == "converged" else stop, self.duality_gap_, X
        )
        return self

    def _resume(self, state: LinearState) -> None:
        """Fills `state` from the last fit, if that had the same shape."""
        coef = np.atleast_2d(_matrix.to_dense(vars(self).get("coef_", ()))).T
        if coef.shape != state.weights[:-1].shape or not np.isfinite(
            coef.sum() + np.sum(self.intercept_)
        ):
            return
        state.weights[:-1], state.weights[-1] = coef, self.intercept_
        for duals in vars(self).get("_cache", ()):
            if len(duals) == len(state.duals):
                state.duals[:, : duals.shape[1]] = duals[:, : state.duals.shape[1]]

    def _solve(
        self, X: Matrix, problems: list[LinearProblem], states: list[LinearState], control: Control
    ) -> list[tuple[int, float, Stop]]:
        """Takes each state to its problem's optimum. Gives its iterations, gap and stop."""
        scaling = self.intercept_scaling if self.fit_intercept else None
        options = LinearOptions(scaling, self.tol, min(int(self.max_iter), 2**63))
        epsilon = getattr(self, "epsilon", 0.0)
        problems = [p._replace(costs=self.C * p.costs, epsilon=epsilon) for p in problems]
        outcomes = _native.fit_linear(_matrix.to_native(X), problems, states, options, control)
        for problem, state in zip(problems, states, strict=True):
            if self._output_dtype and problem.indicator:
                constants = _outputs.constants(problem.indicator, problem.costs)
                state.weights[:, constants != 0] = 0
                state.weights[-1] += constants
        return outcomes

    def _adopt(self, X: Matrix, weights: Floats) -> None:
        weights, regression = self._merged(weights), "classes_" not in vars(self)
        self.coef_ = weights[:-1, 0] if regression and not self._output_dtype else weights[:-1].T
        self.intercept_ = weights[-1].copy() if self.fit_intercept or weights[-1].any() else 0.0
        self._cancellation = _cancellation(X, weights, regression=regression)

    def _refuse(self, penalty: str, reason: str) -> ParameterError:
        return ParameterError(
            f"Unsupported set of arguments: {reason}. Parameters: penalty={penalty!r}, "
            f"loss={self.loss!r}, dual={self.dual!r}"
        )

    def _scores(self, X: Any) -> Floats:
        self._check_fitted()
        if self.n_jobs is not None:
            SHARED["n_jobs"].check(self.n_jobs, "n_jobs", type(self).__name__)
        X, coef = _matrix.arrange(X, self, columns="any"), self.coef_
        if type(coef) is not np.ndarray and sp.issparse(coef):
            _matrix.require_finite(X, self)
            scores: Floats = _matrix.to_dense(X @ _matrix.validate(coef).T) + self.intercept_
            return scores
        weights = np.ascontiguousarray(np.transpose(coef), dtype=np.float64)
        weights = weights.reshape(len(weights), -1)
        intercepts = np.zeros(weights.shape[1])
        intercepts += self.intercept_
        try:
            return linear_scores(X, weights, intercepts, self.n_jobs)
        except ValueError:
            # A NaN or an infinity in X always reaches a score, so X needs no pass of its own.
            _matrix.require_finite(X, self)
            raise

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags


def cold_state(X: Matrix, problem: LinearProblem, *, keeps_duals: bool) -> LinearState:
    duals = np.zeros((problem.outputs if keeps_duals else 0, X.shape[0]))
    return LinearState(np.zeros((X.shape[1] + 1, problem.outputs)), duals)


def linear_scores(X: Matrix, weights: Floats, intercepts: Floats, n_jobs: int | None) -> Floats:
    out, control = np.empty((X.shape[0], len(intercepts))), Budget(n_jobs).control()
    _native.linear_scores(_matrix.to_native(X), weights, intercepts, Output(), out, control)
    return out


def _cancellation(X: Any, model: Floats, *, regression: bool) -> float:
    """How many times larger the terms of a score are than its scale, on a few rows.

    The model keeps no data, and this is what tells whether float32 inputs would change it.
    """
    rows = range(0, X.shape[0], max(1, X.shape[0] // 16))
    if sp.issparse(X):
        spans = [slice(X.indptr[i], X.indptr[i + 1]) for i in rows]
        pairs = [(X.data[span][None], model[X.indices[span]]) for span in spans]
    else:
        pairs = [(X[:: rows.step], model[:-1])]
    with np.errstate(all="ignore"):
        sizes = np.vstack([abs(x) @ abs(w) for x, w in pairs]).max(axis=0) + abs(model[-1])
        if regression:
            ranges = np.ptp(np.vstack([x @ w for x, w in pairs]), axis=0)
            sizes = np.divide(sizes, ranges, out=np.ones(len(sizes)), where=ranges > 0)
        return float(sizes.max())
