"""Cross-validated search: what the kernel models' and the linear models' have in common."""

import copy
from collections.abc import Iterable
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend
from sklearn.base import ClassifierMixin
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline

from .._boundary.control import Budget
from .._boundary.records import Split
from .._boundary.types import Floats, Numbers, Report
from .._estimators.base import Estimator, fit_method
from .._estimators.report import progress, warn_unless_converged
from . import grid as _grid
from . import scoring as _scoring
from .folds import Batch, Fold, Folds
from .grid import Cell, Grid
from .results import Outcome, Results

# The share of `max_time` that the folds may take. The rest is for the refit.
_SEARCH_SHARE = 0.8


class Path(NamedTuple):
    """Cells with the same kernel, in the order to solve them in, and their parameters."""

    kernel: Cell
    cells: dict[Cell, dict[str, Any]]


class Runner:
    """Solves paths for one search."""

    def run(
        self, path: Path, batch: Batch, budget: Budget, report: Report | None
    ) -> Iterable[Outcome]:
        raise NotImplementedError

    def implied(self, params: dict[str, Any]) -> dict[str, Any]:
        """The estimator's other parameters that follow from a cell's."""
        return {}

    def keep_only(self, kernel: Cell | None) -> None:
        """Hears which kernel is the best so far."""

    def refit(self, model: Any, params: dict[str, Any], kernel: Cell, *arguments: Any) -> Any:
        """`arguments` are X, y, the weights and the splits."""
        return model.set_params(**params)._fit(*arguments)


class SearchCV(Estimator):
    cv: Any
    scoring: Any
    preprocessor: Any
    max_time: float | None
    verbose: bool | int
    n_jobs: int | None
    _kind: ClassVar[type[Estimator]]
    _fitted_by = "best_estimator_"
    _rules = _grid.RULES

    def _validate(self, template: Any, X: Any) -> Any:
        raise NotImplementedError

    def _training(
        self, model: Any, targets: Any, weights: Floats, test: Numbers, inner: list[Split]
    ) -> Any:
        """What the core solves for a fold. Also tells `model` its classes."""
        raise NotImplementedError

    def _plan(self, data: Folds) -> tuple[dict[str, list[Any]], Runner]:
        """The axes of the grid, and what solves its paths."""
        raise NotImplementedError

    def _predictions(self, model: Any, scores: Floats) -> Any:
        """A classifier's, from the solver's scores."""
        raise NotImplementedError

    def _decision_values(self, model: Any, scores: Floats) -> Floats:
        """The same for `decision_function`, with a column even for two classes."""
        return scores

    def _template(self) -> Any:
        shared = self._kind._all_rules().keys() & self.get_params(deep=False).keys()
        return self._kind(**{name: getattr(self, name) for name in shared - {"verbose"}})

    @fit_method
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Search the grid, then fit the best parameters on all samples.

        Parameters
        ----------
        X, y, sample_weight
            As for the plain estimator. The weights also count in the scores, but do not reach the
            preprocessor.
        groups : array-like of shape (n_samples,), optional
            Passed to the splitter, such as `GroupKFold`.
        **params
            With metadata routing, whatever the scorer requests.

        Returns
        -------
        self
        """
        whole = Budget.starting_now(self.n_jobs, self.max_time)
        budget = Budget.starting_now(self.n_jobs, self.max_time and _SEARCH_SHARE * self.max_time)
        data = Folds(self, X, y, sample_weight, groups, params)
        axes, runner = self._plan(data)
        grid, results = Grid(axes, self), Results(len(data.splits))
        # A grid that may grow needs every fold's preprocessed samples again.
        batches = list(data.batches()) if grid.growths else data.batches()
        models = self._search(grid, batches, runner, results, budget)
        while not results.cut_short and results.winners() and grid.grow(results.winners()):
            self._search(grid, batches, runner, results, budget)
        if results.shortfall:
            gap, stop = results.shortfall
            warn_unless_converged(self, "max_time" if results.cut_short else stop, gap, None)
        self.cv_results_, self.n_splits_ = results.table(grid), len(data.splits)
        self.best_index_ = int(self.cv_results_["rank_test_score"].argmin())
        params = self.cv_results_["params"][self.best_index_]
        self.best_params_ = params | runner.implied(params)
        self.best_score_ = float(self.cv_results_["mean_test_score"][self.best_index_])
        if not results.cut_short:
            grid.warn_of_edges(results.winners())
        cell, left = grid.cells()[self.best_index_], whole.seconds_left()
        svm = self._template().set_params(verbose=self.verbose, max_time=left and max(left, 1e-9))
        runner.refit(
            svm,
            params,
            grid.kernel_of(cell),
            data.features,
            y,
            sample_weight,
            data.in_order,
        )
        self.best_estimator_ = _after(data.preprocessor, svm.set_params(max_time=self.max_time))
        self.held_out_scores_ = self._gather(svm, data, models, results.held_out[cell])
        self.n_iter_ = svm.n_iter_
        for name in ("classes_", "n_features_in_", "feature_names_in_"):
            if hasattr(self.best_estimator_, name):
                setattr(self, name, getattr(self.best_estimator_, name))
        return self

    def _search(
        self, grid: Grid, batches: Iterable[Batch], runner: Runner, results: Results, budget: Budget
    ) -> list[Any]:
        """Scores the cells that have no result yet. Returns each fold's model."""
        paths = [
            Path(grid.kernel_of(cells[0]), {cell: grid.params(cell) for cell in cells})
            for cells in grid.paths(cell for cell in grid.cells() if cell not in results.scores)
        ]
        rounds, models = len(paths) * (1 if self.preprocessor is None else results.folds), []
        with progress(self, rounds) as report:
            for done, batch in enumerate(batches):
                models += [fold.model for fold in batch.folds]
                # On this machine the folds share their work. A cluster gains more from tasks.
                if "dask" in type(get_active_backend()[0]).__name__.lower():
                    alone = [Batch(batch.samples, [fold]) for fold in batch.folds]
                    tasks = (
                        delayed(_run_apart)(runner, path, one, budget.seconds_left())
                        for path in paths
                        for one in alone
                    )
                    for outcomes in Parallel(n_jobs=self.n_jobs or -1)(tasks):
                        results.add(outcomes)
                    continue
                for step, path in enumerate(paths):
                    # After the time limit, one path is finished so that there is a result.
                    if step and results.cut_short:
                        break
                    results.add(runner.run(path, batch, budget, report(done * len(paths) + step)))
                    runner.keep_only(next(map(grid.kernel_of, sorted(results.winners())), None))
        return models

    def _score(self, fold: Fold, scores: Floats, fitted: Any, X: Any) -> float:
        """`fitted(X)` gives the fold's model. A named scorer is given `X` for the held-out rows."""
        if (score := self._default_score(fold, scores)) is not None:
            return score
        X = fold.X() if callable(self.scoring) else X
        model = fitted(X)
        model = _after(fold.preprocessor, model) if callable(self.scoring) else model
        return float(check_scoring(model, self.scoring)(model, X, fold.y, **fold.metadata))

    def _default_score(self, fold: Fold, scores: Floats) -> float | None:
        """Without the checks of scikit-learn's metrics, which cost as much as a warm start."""
        mean = partial(np.average, axis=0, weights=fold.metadata.get("sample_weight"))
        if self.scoring not in (None, "accuracy" if isinstance(self, ClassifierMixin) else "r2"):
            return None
        if isinstance(self, ClassifierMixin):
            right = self._predictions(fold.model, scores) == fold.y
            return float(mean(right.reshape(len(right), -1).all(axis=1)))
        y = fold.y.reshape(scores.shape)
        variance = mean((y - mean(y)) ** 2)
        return float(np.mean(1 - mean((y - scores) ** 2) / variance)) if variance.all() else None

    def _gather(
        self, svm: Any, data: Folds, models: list[Any], held_out: dict[int, Floats]
    ) -> Floats:
        """Each row's mean over the folds that test it and know every class. NaN if none does."""
        scores = np.zeros(
            (1, len(svm.margin_ if hasattr(svm, "margin_") else np.atleast_2d(svm.coef_)))
        )
        width = self._decision_values(svm, scores).shape[1]
        totals, counts = np.zeros((len(data.weights), width)), np.zeros((len(data.weights), 1))
        for number, scores in held_out.items():
            if np.array_equal(
                getattr(models[number], "classes_", ()), getattr(svm, "classes_", ())
            ):
                np.add.at(totals, data.splits[number].test, self._decision_values(svm, scores))
                np.add.at(counts, data.splits[number].test, 1)
        totals /= np.where(counts > 0, counts, np.nan)
        return totals[:, 0] if width == 1 else totals

    def _best(self) -> Any:
        self._check_fitted()
        return self.best_estimator_

    def _svm(self) -> Any:
        best = self._best()
        return best[-1] if isinstance(best, Pipeline) else best

    @property
    def coef_(self) -> Any:
        """That of the best model, if it is linear. Its columns are the preprocessor's."""
        return self._svm().coef_

    @property
    def intercept_(self) -> Any:
        """That of the best model."""
        return self._svm().intercept_

    def predict(self, X: Any) -> Any:
        """The predictions of `best_estimator_`."""
        return self._best().predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """The score of `best_estimator_`, by `scoring`."""
        best, metadata = self._best(), _scoring.metadata(self, "score", sample_weight, params)
        if self.scoring is None and isinstance(best, Pipeline):
            best, X = best[-1], best[0].transform(X)
        return float(check_scoring(best, self.scoring)(best, X, y, **metadata))

    def get_metadata_routing(self) -> Any:
        """What `fit` and `score` take for themselves, and pass on to the scorer."""
        return _scoring.router(self) or super().get_metadata_routing()

    def __sklearn_tags__(self) -> Any:
        tags, own = super().__sklearn_tags__(), self._template().__sklearn_tags__()
        tags.input_tags, tags.target_tags = own.input_tags, own.target_tags
        return tags


def _after(preprocessor: Any, svm: Any) -> Any:
    return svm if preprocessor is None else Pipeline([("preprocessor", preprocessor), ("svm", svm)])


def _run_apart(runner: Runner, path: Path, batch: Batch, seconds: float | None) -> list[Outcome]:
    return list(runner.run(path, batch, Budget.starting_now(None, seconds), None))


def with_params(model: Any, params: dict[str, Any]) -> Any:
    """A shallow copy with other parameters, at a fraction of the cost of `set_params`."""
    twin = copy.copy(model)
    vars(twin).update(params)
    return twin
