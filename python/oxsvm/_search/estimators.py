"""SVCCV and SVRCV."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from .._boundary.records import Output
from .._boundary.types import Floats
from .._estimators.classifiers import SVC, has_probability
from .._estimators.docs import document
from .._estimators.regressors import SVR
from .._model.packed import decide
from .._storage import public
from .base import Fold, SearchCV

_PARAMETERS = {
    "Cs": ("list, int or None", "The values of C, or how many to space over the default range."),
    "gammas": ("list, int or None", 'The same for gamma, whose default range is about "scale".'),
    "epsilons": ("list or None", "None is 0, 0.1 and 0.4 times the standard deviation of y."),
    "cv": ("int, splitter, iterable or None", "As in `GridSearchCV`. None is five folds."),
    "scoring": ("str, callable or None", "As in `GridSearchCV`. None is the model's `score`."),
}
_ATTRIBUTES = {
    "best_estimator_": ("SVC or SVR", "Fitted on all samples with the best parameters."),
    "best_params_": ("dict", "The first of the best cells."),
    "best_score_": ("float", "Its mean score."),
    "best_index_": ("int", "Its index in `cv_results_`."),
    "cv_results_": ("dict", "Parameters and scores as in `GridSearchCV`, for `pandas.DataFrame`."),
    "n_splits_": ("int", "The number of folds."),
}


@public
@document(_ATTRIBUTES, **_PARAMETERS)
class SVCCV(ClassifierMixin, SearchCV):
    """`SVC` with C and gamma chosen by cross-validation. The default grid follows the data."""

    _kind = SVC
    score = SearchCV.score

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        cv: Any = None,
        scoring: Any = None,
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        loss: str = "hinge",
        class_weight: Any = None,
        probability: bool = False,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        tol: float = 1e-3,
        cache_size: float | str = "auto",
        max_iter: int = -1,
        verbose: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def _quick_score(self, fold: Fold, scores: Floats) -> float | None:
        classes = fold.model.classes_
        if self.scoring not in (None, "accuracy") or fold.model.break_ties:
            return None
        winners = (
            scores >= 0 if len(classes) == 2 else decide(scores, Output("winner", len(classes)))
        )
        right = classes[winners[:, 0].astype(np.intp)] == fold.y
        return float(np.average(right, weights=fold.metadata.get("sample_weight")))

    def decision_function(self, X: Any) -> Any:
        """The scores of `best_estimator_`."""
        return self._best().decision_function(X)

    @available_if(has_probability)
    def predict_proba(self, X: Any) -> Any:
        """The probabilities of `best_estimator_`. Needs `probability=True`."""
        return self._best().predict_proba(X)

    @available_if(has_probability)
    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        return self._best().predict_log_proba(X)


@public
@document(_ATTRIBUTES, **_PARAMETERS)
class SVRCV(RegressorMixin, SearchCV):
    """`SVR` with C, gamma and epsilon chosen by cross-validation, on a grid to suit the data."""

    _kind = SVR
    score = SearchCV.score

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        epsilons: Any = None,
        cv: Any = None,
        scoring: Any = None,
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        tol: float = 1e-3,
        cache_size: float | str = "auto",
        max_iter: int = -1,
        verbose: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def _quick_score(self, fold: Fold, scores: Floats) -> float | None:
        if self.scoring not in (None, "r2"):
            return None
        mean = partial(np.average, weights=fold.metadata.get("sample_weight"))
        variance = mean((fold.y - mean(fold.y)) ** 2)
        return float(1 - mean((fold.y - scores[:, 0]) ** 2) / variance) if variance else None
