"""Cross-validated search over C, gamma and epsilon, sharing kernel values and solutions."""

import copy
import itertools
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend
from scipy.stats import rankdata
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import indexable

from .._boundary.control import Budget
from .._boundary.records import Control, Fitted, Split, Stop, TrainingSet
from .._boundary.types import Floats, Numbers
from .._estimators.base import Estimator, fit_method
from .._estimators.kernel_parameter import kernel_of
from .._estimators.kernel_svm import KernelSVM, KnownScores, solve
from .._estimators.report import progress, warn, warn_unless_converged
from .._kernels.gram import Gram, all_rows
from .._kernels.objects import BaseKernel
from .._kernels.resolve import LocalData, resolve
from .._model.pairs import sign
from .._validation import samples as _samples
from .._validation import targets as _targets
from . import grid as _grid
from . import scoring as _scoring

_Self = TypeVar("_Self", bound="SearchCV")


class Fold(NamedTuple):
    model: Any
    """An estimator that knows the fold's classes."""
    training: TrainingSet
    X: Any
    """The held-out samples, with their targets and the scorer's keyword arguments."""
    y: Any
    metadata: dict[str, Any]


class SearchCV(Estimator):
    kernel: Any
    cv: Any
    scoring: Any
    verbose: bool | int
    n_jobs: int | None
    _kind: ClassVar[type[KernelSVM]]
    _fitted_by = "best_estimator_"
    _rules = _grid.RULES

    def _quick_score(self, fold: Fold, scores: Floats) -> float | None:
        """The default score, without the checks of scikit-learn's metrics, which cost as much as
        a warm-started fit. None for any other."""
        raise NotImplementedError

    def _template(self) -> Any:
        shared = self._kind._all_rules().keys() & self.get_params(deep=False).keys()
        return self._kind(**{name: getattr(self, name) for name in shared - {"verbose"}})

    @fit_method
    def fit(
        self: _Self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> _Self:
        """Search the grid, then fit the best parameters on all samples.

        Parameters
        ----------
        X, y, sample_weight
            As for the plain estimator. The weights also count in the scores.
        groups : array-like of shape (n_samples,), optional
            Passed to the splitter, such as `GroupKFold`.
        **params
            With metadata routing, whatever the scorer requests.

        Returns
        -------
        self
        """
        template = self._template()
        kernel = kernel_of(template)
        samples = template._validate_training_samples(X, kernel)
        weights = _targets.sample_weights(sample_weight, _samples.count(samples))
        targets = template._encode_targets(y, len(weights))
        labels = targets.classes[targets.codes] if is_classifier(self) else targets
        # A user's splitter and scorer get the containers that the user gave.
        given = indexable(X, y, groups)
        splitter, rows = (
            check_cv(self.cv, labels, classifier=is_classifier(self)),
            all_rows(samples),
        )
        splits = [Split(rows[train], rows[test]) for train, test in splitter.split(*given)]
        is_series = hasattr(sample_weight, "iloc")
        own_weights = sample_weight.clip(lower=0) if is_series else weights
        metadata = _scoring.metadata(
            self, "fit", None if sample_weight is None else own_weights, params
        )
        shown = given[:2] if callable(self.scoring) else (samples, labels)
        in_order = [Split(np.sort(split.train), np.unique(split.test)) for split in splits]
        # Random folds within a fold would split its groups.
        inner = in_order if groups is not None else []
        folds = [
            self._fold(template, split, targets, weights, inner)._replace(
                X=_samples.take(shown[0], split.test),
                y=_samples.take(shown[1], split.test),
                metadata={k: _rows_of(v, split.test, len(rows)) for k, v in metadata.items()},
            )
            for split in splits
        ]
        if any(not np.any(fold.metadata.get("sample_weight", 1)) for fold in folds):
            raise ValueError("cv gave a split whose test samples all have zero weight.")
        data = LocalData(samples, weights, self.n_jobs)
        axes = _grid.axes(self, kernel, data, targets)

        scores = self._search(kernel, data, folds, axes)
        self._tabulate(axes, scores)
        _grid.warn_of_edges(axes, scores.mean(axis=-1), self.best_params_)
        best = self._template().set_params(**self.best_params_, verbose=self.verbose)
        self.best_estimator_ = best._fit(X, y, sample_weight, in_order)
        for name in ("classes_", "n_iter_", "n_features_in_", "feature_names_in_"):
            if hasattr(best, name):
                setattr(self, name, getattr(best, name))
        return self

    def _fold(
        self, template: Any, split: Split, targets: Any, weights: Floats, inner: list[Split]
    ) -> Fold:
        """Without its held-out samples."""
        if not len(split.test):
            raise ValueError("cv gave a split with no test samples.")
        model = copy.copy(template)
        if is_classifier(self) and self.scoring in (None, "accuracy"):
            model.probability = False
        copies = np.bincount(split.train, minlength=len(weights))
        training = model._training_set(
            targets, _targets.sample_weights(weights * copies, len(copies))
        )
        training = training._replace(held_out=split.test, calibration=model._calibration(inner))
        return Fold(model, training, None, None, {})

    def _search(
        self, kernel: BaseKernel, data: LocalData, folds: list[Fold], axes: _grid.Axes
    ) -> Floats:
        """The scores, by each of the `axes` and then by fold."""
        if not folds:
            raise ValueError("cv gave no splits.")
        gammas, path = axes.get("gamma", [None]), _grid.path(axes)
        scores = np.empty((len(path), len(gammas), len(folds)))
        kernels = [resolve(kernel, gamma, data) for gamma in gammas]
        samples, budget = data.samples, Budget(self.n_jobs)
        cells = [
            [params | ({} if gamma is None else {"gamma": gamma}) for _, params in path]
            for gamma in gammas
        ]
        backend, _ = get_active_backend()
        with progress(self, rounds=len(gammas)) as report:
            # On this machine the folds share their kernel values. A cluster gains more from tasks.
            if "dask" in type(backend).__name__.lower():
                tasks = (
                    delayed(self._run)(*job, samples, [fold], None)
                    for job in zip(kernels, cells, strict=True)
                    for fold in folds
                )
                results = Parallel(n_jobs=self.n_jobs or -1)(tasks)
            else:
                results = [
                    self._run(*job, samples, folds, budget.logged_control(report(i)))
                    for i, job in enumerate(zip(kernels, cells, strict=True))
                ]
        found = np.concatenate([result[0] for result in results]).reshape(
            len(gammas), len(folds), -1
        )
        scores[[index for index, _ in path]] = found.transpose(2, 0, 1)
        shortfalls = [shortfall for result in results for shortfall in result[1]]
        gap, stop = max(shortfalls, default=(0.0, "converged"))
        warn_unless_converged(self, stop, gap, None)
        return scores.reshape(*map(len, axes.values()), len(folds))

    def _run(
        self,
        kernel: BaseKernel,
        cells: list[dict[str, float]],
        samples: Any,
        folds: list[Fold],
        control: Control | None,
    ) -> tuple[Floats, list[tuple[float, Stop]]]:
        """The score of each fold in each cell, and the gap and stop of any fit that fell short."""
        gram, solver = Gram(kernel, samples).probed().own(centred=True), folds[0].model
        path = [_with(solver, cell)._formulation() for cell in cells]
        sets = [fold.training for fold in folds]
        options = solver._options(len(sets[0].weights), convex=kernel.is_psd)
        models = solve(gram, sets, path, options, control or Budget().logged_control())
        scores = [
            [self._score(fold, *pair, kernel, samples) for pair in zip(own, cells, strict=True)]
            for fold, own in zip(folds, models, strict=True)
        ]
        fits = itertools.chain.from_iterable(models)
        return np.array(scores), [(fit.gap, fit.stop) for fit in fits if fit.stop != "converged"]

    def _score(
        self,
        fold: Fold,
        fitted: Fitted,
        params: dict[str, float],
        kernel: BaseKernel,
        samples: Any,
    ) -> float:
        by_pair = fitted.held_out.reshape(len(fitted.intercepts), -1)
        known = np.ascontiguousarray(sign(len(fitted.counts)) * by_pair.T)
        if (score := self._quick_score(fold, known)) is not None:
            return score
        model = _with(fold.model, params)
        model._adopt(fitted, kernel, samples)
        model._known = KnownScores(fold.X, known)
        return float(check_scoring(model, self.scoring)(model, fold.X, fold.y, **fold.metadata))

    def _tabulate(self, axes: _grid.Axes, scores: Floats) -> None:
        """Sets `cv_results_` and the best of them, in the order and form of `GridSearchCV`."""
        params = [
            dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())
        ]
        scores = scores.reshape(len(params), -1)
        means = scores.mean(axis=1)
        if np.isnan(means).all():
            raise ValueError("Every score is NaN. The folds may be too small for this scoring.")
        if np.isnan(means).any():
            warn("Some scores are NaN, and rank last.")
        ranks = rankdata(-np.nan_to_num(means, nan=-np.inf), method="min").astype(np.int32)
        self.cv_results_ = {
            **{f"param_{name}": np.array([cell[name] for cell in params]) for name in axes},
            "params": params,
            **{f"split{i}_test_score": split.copy() for i, split in enumerate(scores.T)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=1),
            "rank_test_score": ranks,
        }
        self.best_index_, self.n_splits_ = int(ranks.argmin()), scores.shape[1]
        self.best_params_, self.best_score_ = (
            params[self.best_index_],
            float(means[self.best_index_]),
        )

    def _best(self) -> Any:
        self._check_fitted()
        return self.best_estimator_

    def predict(self, X: Any) -> Any:
        """The predictions of `best_estimator_`."""
        return self._best().predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """The score of `best_estimator_`, by `scoring`."""
        best, metadata = self._best(), _scoring.metadata(self, "score", sample_weight, params)
        return float(check_scoring(best, self.scoring)(best, X, y, **metadata))

    def get_metadata_routing(self) -> Any:
        """What `fit` and `score` take for themselves, and pass on to the scorer."""
        return _scoring.router(self) or super().get_metadata_routing()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._kind(kernel=self.kernel).__sklearn_tags__().input_tags
        return tags


def _rows_of(value: Any, rows: Numbers, count: int) -> Any:
    """Metadata with an entry for each sample is split as the samples are."""
    by_row = np.ndim(value) > 0 and _samples.count(value) == count
    return _samples.take(value, rows) if by_row else value


def _with(model: Any, params: dict[str, float]) -> Any:
    """A shallow copy with other parameters, at a fraction of the cost of `set_params`."""
    twin = copy.copy(model)
    vars(twin).update(params)
    return twin
