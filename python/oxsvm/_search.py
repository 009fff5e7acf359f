"""Cross-validated search over C, gamma and epsilon, sharing kernel values and solutions."""

import copy
import inspect
import itertools
import warnings
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend
from scipy.stats import rankdata
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv

from . import _grid, _native, _resolve, _samples, _targets
from ._estimator import Estimator, fit_method
from ._gram import Gram
from ._kernel import BaseKernel
from ._kernel_svm import KernelSVM, TrainingSet, sign
from ._model import Output, allocate
from ._report import progress, warn_unless_converged
from ._types import Floats

_Self = TypeVar("_Self", bound="SearchCV")


class Fold(NamedTuple):
    model: Any
    """An estimator that knows the fold's classes."""
    training: TrainingSet
    X: Any
    """The held-out samples, with their targets and weights."""
    y: Any
    weights: Floats | None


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
    def fit(self: _Self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> _Self:
        """Search the grid, then fit the best parameters on all samples.

        Parameters
        ----------
        X, y, sample_weight
            As for the plain estimator. The weights also count in the scores.
        groups : array-like of shape (n_samples,), optional
            Passed to the splitter, such as `GroupKFold`.

        Returns
        -------
        self
        """
        self._forget_fit()
        template = self._template()
        kernel = _resolve.kernel_of(template)
        samples = template._validate_training_samples(X, kernel)
        weights = _targets.sample_weights(sample_weight, _samples.count(samples))
        targets = template._encode_targets(y, len(weights))
        scorer = check_scoring(template, self.scoring)
        weighted = sample_weight is not None and _takes_weights(scorer)
        # A user's scorer may read a frame's columns by name.
        shown = X if callable(self.scoring) and hasattr(X, "columns") else samples
        folds = list(self._folds(template, shown, targets, weights, groups, weighted))
        axes = _grid.axes(self, kernel, samples, targets, weights)

        scores = self._search(kernel, samples, weights, folds, axes)
        self._tabulate(axes, scores)
        _grid.warn_of_edges(axes, scores.mean(axis=-1), self.best_params_)
        best = self._template().set_params(**self.best_params_, verbose=self.verbose)
        self.best_estimator_ = best.fit(X, y, sample_weight)
        for name in {"classes_", "n_iter_", "n_features_in_", "feature_names_in_"} & vars(
            best
        ).keys():
            setattr(self, name, getattr(best, name))
        return self

    def _folds(
        self,
        template: Any,
        samples: Any,
        targets: Any,
        weights: Floats,
        groups: Any,
        weighted: bool,
    ) -> Iterator[Fold]:
        y = targets.classes[targets.codes] if is_classifier(self) else targets
        numbers = np.arange(len(y))
        for train, test in check_cv(self.cv, y, classifier=is_classifier(self)).split(
            samples, y, groups
        ):
            model, test = copy.copy(template), numbers[test]
            if is_classifier(self) and self.scoring in (None, "accuracy"):
                model.probability = False
            own = _targets.sample_weights(
                weights * np.bincount(numbers[train], minlength=len(y)), len(y)
            )
            training = model._training_set(targets, own)._replace(held_out=test.astype(np.uint32))
            if not len(test):
                raise ValueError("cv gave a split with no test samples.")
            if weighted and not weights[test].any():
                raise ValueError("cv gave a split whose test samples all have zero weight.")
            yield Fold(
                model,
                training,
                _samples.take(samples, test),
                y[test],
                weights[test] if weighted else None,
            )

    def _search(
        self, kernel: BaseKernel, samples: Any, weights: Floats, folds: list[Fold], axes: _grid.Axes
    ) -> Floats:
        """The scores, by each of the `axes` and then by fold."""
        if not folds:
            raise ValueError("cv gave no splits.")
        gammas, path = axes.get("gamma", [None]), _grid.path(axes)
        scores = np.empty((len(path), len(gammas), len(folds)))
        kernels = [
            _resolve.resolve(kernel, gamma, samples, weights, self.n_jobs) for gamma in gammas
        ]
        cells = [
            [params | ({} if gamma is None else {"gamma": gamma}) for _, params in path]
            for gamma in gammas
        ]
        backend, _ = get_active_backend()
        with progress(self, rounds=len(gammas)) as report:
            # On this machine the folds share their kernel values. A cluster gains more from tasks.
            if "dask" in type(backend).__name__.lower():
                tasks = (
                    delayed(self._run)(*job, samples, [fold], (None, None, None))
                    for job in zip(kernels, cells, strict=True)
                    for fold in folds
                )
                results = Parallel(n_jobs=self.n_jobs or -1)(tasks)
            else:
                scratch = _native.Scratch()
                results = [
                    self._run(*job, samples, folds, (self.n_jobs, None, report(i)), scratch)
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
        control: Any,
        scratch: _native.Scratch | None = None,
    ) -> tuple[Floats, list[tuple[float, str]]]:
        """The score of each fold in each cell, and the gap and stop of any fit that fell short."""
        gram, solver = Gram(kernel, samples), folds[0].model
        gram.probe_functions()
        path = [_with(solver, cell)._formulation() for cell in cells]
        models = solver._solve(gram, [fold.training for fold in folds], path, control, scratch)
        scores = [
            [self._score(fold, *pair, kernel, samples) for pair in zip(own, cells, strict=True)]
            for fold, own in zip(folds, models, strict=True)
        ]
        fits = itertools.chain.from_iterable(models)
        return np.array(scores), [(m["gap"], m["stop"]) for m in fits if m["stop"] != "converged"]

    def _score(
        self,
        fold: Fold,
        fitted: dict[str, Any],
        params: dict[str, float],
        kernel: BaseKernel,
        samples: Any,
    ) -> float:
        classes = len(fitted["counts"])
        known = np.ascontiguousarray(sign(classes) * fitted["held_out"].reshape(-1, len(fold.y)).T)
        if (score := self._quick_score(fold, known)) is not None:
            return score
        model = _with(fold.model, params)
        model._adopt(fitted, kernel, samples)
        compute = model._evaluate

        def evaluate(X: Any, output: Output, sigmoids: Floats | None = None) -> Floats:
            return (
                decide(known, output, classes, sigmoids)
                if X is fold.X
                else compute(X, output, sigmoids)
            )

        model._evaluate = evaluate
        options = {} if fold.weights is None else {"sample_weight": fold.weights}
        score = float(check_scoring(model, self.scoring)(model, fold.X, fold.y, **options))
        del model._evaluate
        return score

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
            warnings.warn("Some scores are NaN, and rank last.", UserWarning, stacklevel=4)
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

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The score of `best_estimator_`, by `scoring`."""
        best, options = (
            self._best(),
            {} if sample_weight is None else {"sample_weight": sample_weight},
        )
        return float(check_scoring(best, self.scoring)(best, X, y, **options))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._kind(kernel=self.kernel).__sklearn_tags__().input_tags
        return tags


def _takes_weights(scorer: Any) -> bool:
    """Warns if not, as `GridSearchCV` does. `make_scorer` hides its metric's signature."""
    parameters = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters.values()
    if any(p.name == "sample_weight" or p.kind == p.VAR_KEYWORD for p in parameters):
        return True
    message = f"The scoring {scorer} takes no sample_weight, so the scores are unweighted."
    warnings.warn(message, UserWarning, stacklevel=4)
    return False


def _with(model: Any, params: dict[str, float]) -> Any:
    """A shallow copy with other parameters, at a fraction of the cost of `set_params`."""
    twin = copy.copy(model)
    vars(twin).update(params)
    return twin


def decide(scores: Floats, output: Output, classes: int, sigmoids: Floats | None = None) -> Floats:
    out = allocate(len(scores), output, classes)
    _native.decide(scores, (output, classes, sigmoids), out)
    return out
