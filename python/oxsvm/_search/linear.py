"""Searches for linear models. Each fold follows the path of C from its last solution."""

from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier

from .._boundary.control import Budget
from .._boundary.records import LinearProblem, LinearState, Split
from .._boundary.types import Floats, Matrix, Numbers, Report
from .._estimators.linear_svm import cold_state, linear_scores
from .._validation import matrix as _matrix
from .._validation.parameters import COUNT, NONE, POSITIVE, Rule, list_of
from . import grid as _grid
from .base import Path, Runner, SearchCV, with_params
from .folds import Batch, Fold, Folds
from .results import Outcome

# The ends of the default axis, as powers of 2 over the rows' variance, and how many values.
_C_RANGE = -6, 6, 7
_PROBE_ROWS = 256


class LinearSearch(SearchCV):
    Cs: Any
    loss: str
    _rules: ClassVar[dict[str, Rule]] = _grid.RULES | {
        "Cs": NONE | _grid.COUNT | list_of(POSITIVE),
        "max_iter": COUNT,
    }

    def _validate(self, template: Any, X: Any) -> Any:
        template._check_parameters()
        return _matrix.validate(X, template, reset=True, columns="distinct")

    def _training(
        self, model: Any, targets: Any, weights: Floats, test: Numbers, inner: list[Split]
    ) -> LinearProblem:
        problem: LinearProblem = model._problem(targets, weights)
        return problem

    def _plan(self, data: Folds) -> tuple[dict[str, list[Any]], Runner]:
        scale = 1.0 if is_classifier(self) else _grid.target_scale(data.targets, data.weights)
        if np.ndim(self.Cs):
            axes = {"C": list(map(float, self.Cs))}
        else:
            unit = (1.0 if self.loss.startswith("squared") else scale) / _variance(
                data.samples, data.weights
            )
            axes = {"C": _grid.spaced(unit, *_C_RANGE, self.Cs)}
        if hasattr(self, "epsilons"):
            axes["epsilon"] = _grid.epsilons(self.epsilons, scale)
        return axes, LinearRunner(self)

    def _predictions(self, model: Any, scores: Floats) -> Any:
        return model._labels(scores)


class LinearRunner(Runner):
    def __init__(self, search: LinearSearch) -> None:
        self.search = search

    def run(
        self, path: Path, batch: Batch, budget: Budget, report: Report | None
    ) -> Iterator[Outcome]:
        X, folds = batch
        problems, tests = [fold.training for fold in folds], [X[fold.test] for fold in folds]
        states = [cold_state(X, problem, keeps_duals=True) for problem in problems]
        for step, (cell, params) in enumerate(path.cells.items()):
            tell = report and partial(_tell, report, step, len(path.cells))
            outcomes = with_params(folds[0].model, params)._solve(
                X, problems, states, budget.logged_control(tell)
            )
            for fold, test, state, (_, gap, stop) in zip(
                folds, tests, states, outcomes, strict=True
            ):
                weights = fold.model._merged(state.weights)
                scores = linear_scores(test, weights[:-1], weights[-1], budget.n_jobs)
                score = self.search._score(
                    fold, scores, partial(_model, fold, params, X, state, budget), test
                )
                yield Outcome(cell, fold.number, score, scores, gap, stop)
            if any(stop == "max_time" for *_, stop in outcomes):
                return


def _tell(report: Report, step: int, steps: int, solved: int, problems: int, *rest: Any) -> None:
    report(step * problems + solved, steps * problems, *rest)


def _model(
    fold: Fold, params: dict[str, Any], X: Matrix, state: LinearState, budget: Budget, _: Any
) -> Any:
    model = with_params(fold.model, params)
    model._adopt(X, state.weights.copy())
    model._calibrate(X, fold.training, state, fold.weights, fold.splits, budget)
    return model


def _variance(X: Matrix, weights: Floats) -> float:
    """The rows' mean squared distance from their mean, to the nearest power of 2."""
    rows = np.flatnonzero(weights)
    some = X[rows[:: max(1, len(rows) // _PROBE_ROWS)]].astype(np.float64)
    if sp.issparse(some):
        some = some[:, np.unique(some.indices)]
        variance = some.multiply(some).sum() / some.shape[0] - np.square(some.mean(axis=0)).sum()
    else:
        variance = some.var(axis=0).sum()
    return float(2 ** np.round(np.log2(variance))) if variance > 0 else 1.0
