"""SVCCV, SVRCV, LinearSVCCV and LinearSVRCV."""

import math
from typing import Any, ClassVar

from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from .._estimators.classifiers import SVC
from .._estimators.docs import document
from .._estimators.linear import CLASSIFIER_PARAMETERS, REGRESSOR_PARAMETERS, LinearSVC, LinearSVR
from .._estimators.probability import has_probability
from .._estimators.regressors import SVR
from .._storage import public
from .._validation.parameters import Rule
from .base import SearchCV
from .kernel import KernelSearch
from .linear import LinearSearch

_PARAMETERS = {
    "Cs": (
        "list, int or None",
        "The values of C, or how many to space over the default range. With None, that range also "
        "grows past an edge that holds the best cell, up to three times.",
    ),
    "gammas": ("list, int or None", 'The same for gamma, whose default range is about "scale".'),
    "epsilons": (
        "list or None",
        "None starts with 0, 0.1 and 0.4 times the standard deviation of y.",
    ),
    "kernel_grid": ("dict or None", 'Values for parameters of the kernel, as in `{"k": [3, 5]}`.'),
    "preprocessor": (
        "transformer or None",
        "Fitted inside each fold, once for the whole grid, and part of the refitted model.",
    ),
    "cv": ("int, splitter, iterable or None", "As in `GridSearchCV`. None is five folds."),
    "scoring": ("str, callable or None", "As in `GridSearchCV`. None is the model's `score`."),
    "max_time": (
        "float or None",
        "Seconds for the search and the refit. Unfinished cells score NaN, with a warning.",
    ),
}
_ATTRIBUTES = {
    "best_estimator_": (
        "estimator",
        'Fitted on all samples. With a preprocessor, a Pipeline of "preprocessor" and "svm".',
    ),
    "best_params_": ("dict", "The first of the best cells."),
    "best_score_": ("float", "Its mean score."),
    "best_index_": ("int", "Its index in `cv_results_`."),
    "held_out_scores_": (
        "ndarray",
        "Its out-of-fold decision values, or predictions for regression. A row that is tested "
        "several times has their mean. It has NaN if no fold that knows every class tests it.",
    ),
    "cv_results_": ("dict", "Parameters and scores as in `GridSearchCV`, for `pandas.DataFrame`."),
    "n_splits_": ("int", "The number of folds."),
    "coef_": ("ndarray or CSR", "The best model's weights, if it is linear."),
}


class ClassifierSearch(ClassifierMixin, SearchCV):
    score = SearchCV.score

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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags = self._template().__sklearn_tags__().classifier_tags
        return tags


@public
@document(_ATTRIBUTES, **_PARAMETERS)
class SVCCV(ClassifierSearch, KernelSearch):
    """`SVC` with C and gamma chosen by cross-validation. The default grid follows the data.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from oxsvm import SVCCV
    >>> X, y = load_iris(return_X_y=True)
    >>> SVCCV().fit(X, y).best_score_ > 0.95
    True
    """

    _kind = SVC

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        kernel_grid: Any = None,
        preprocessor: Any = None,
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
        max_time: float | None = None,
        verbose: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())


@public
@document(_ATTRIBUTES, **_PARAMETERS)
class SVRCV(RegressorMixin, KernelSearch):
    """`SVR` with C, gamma and epsilon chosen by cross-validation, on a grid to suit the data.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from oxsvm import SVRCV
    >>> X, y = load_iris(return_X_y=True)
    >>> SVRCV().fit(X[:, :3], X[:, 3]).score(X[:, :3], X[:, 3]) > 0.9
    True
    """

    _kind = SVR
    score = SearchCV.score

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        epsilons: Any = None,
        kernel_grid: Any = None,
        preprocessor: Any = None,
        cv: Any = None,
        scoring: Any = None,
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        tol: float = 1e-3,
        cache_size: float | str = "auto",
        max_iter: int = -1,
        max_time: float | None = None,
        verbose: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())


@public
@document(_ATTRIBUTES, **CLASSIFIER_PARAMETERS | _PARAMETERS)
class LinearSVCCV(ClassifierSearch, LinearSearch):
    """`LinearSVC` with C chosen by cross-validation, along a warm-started path.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from oxsvm import LinearSVCCV
    >>> X, y = load_iris(return_X_y=True)
    >>> LinearSVCCV(Cs=[0.001, 1, 1000]).fit(X, y).predict(X[[0, 100]]).tolist()
    [0, 2]
    """

    _kind = LinearSVC

    def __init__(
        self,
        *,
        Cs: Any = None,
        preprocessor: Any = None,
        cv: Any = None,
        scoring: Any = None,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        probability: bool = False,
        random_state: Any = None,
        tol: float = 1e-4,
        max_iter: int = 1000,
        max_time: float | None = None,
        verbose: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())


@public
@document(_ATTRIBUTES, **REGRESSOR_PARAMETERS | _PARAMETERS)
class LinearSVRCV(RegressorMixin, LinearSearch):
    """`LinearSVR` with C and epsilon chosen by cross-validation, along a warm-started path.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from oxsvm import LinearSVRCV
    >>> X, y = load_iris(return_X_y=True)
    >>> LinearSVRCV().fit(X[:, :3], X[:, 3]).coef_.shape
    (3,)
    """

    _kind = LinearSVR
    _rules: ClassVar[dict[str, Rule]] = LinearSearch._rules | {"loss": LinearSVR._rules["loss"]}
    score = SearchCV.score

    def __init__(
        self,
        *,
        Cs: Any = None,
        epsilons: Any = None,
        preprocessor: Any = None,
        cv: Any = None,
        scoring: Any = None,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = math.inf,
        tol: float = 1e-4,
        max_iter: int = 1000,
        max_time: float | None = None,
        verbose: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())
