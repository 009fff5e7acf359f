"""LinearSVC and LinearSVR."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin

from .._boundary.control import Budget
from .._boundary.records import LinearProblem, LinearState, Split, Stop
from .._boundary.types import Floats, Matrix
from .._storage import public
from .._validation import matrix as _matrix
from .._validation import outputs as _outputs
from .._validation import targets as _targets
from .._validation.parameters import COUNT, FLAG, POSITIVE, ParameterError, Rule, one_of
from .docs import document
from .linear_calibration import fit_sigmoids, random_splits
from .linear_svm import LinearSVM
from .probability import CERTAIN, Probabilities, wants_probability, with_label_tags

_RULES = {"C": POSITIVE, "max_iter": COUNT, "dual": FLAG | one_of("auto")}
LINEAR_PARAMETERS = {
    "dual": ('"auto" or bool', "Checked as in scikit-learn. The solver is chosen by the data."),
    "tol": ("float", "Stop when the objective is surely within this share of its minimum."),
    "fit_intercept": ("bool", "Whether the model has a constant term."),
    "intercept_scaling": (
        "float",
        "The intercept is penalised as the weight of a column of this value. `np.inf` frees it.",
    ),
    "max_iter": ("int", "The most Newton steps and batches of epochs, for each class."),
}
CLASSIFIER_PARAMETERS = LINEAR_PARAMETERS | {
    "penalty": ('"l2" or "l1"', 'The norm of the weights. "l1" makes many of them zero.'),
    "multi_class": ('"ovr" or "crammer_singer"', "One against the rest, or one joint problem."),
}
REGRESSOR_PARAMETERS = LINEAR_PARAMETERS | {
    "loss": (
        '"epsilon_insensitive" or "squared_epsilon_insensitive"',
        "Whether the error beyond `epsilon` is paid for linearly or squared.",
    ),
    "random_state": ("int, RandomState or None", "Unused: every fit is repeatable."),
}
_ATTRIBUTES = {
    "coef_": ("ndarray", "The weights. They may be edited or replaced."),
    "intercept_": ("ndarray or float", "0.0 without `fit_intercept`."),
    "duality_gap_": ("float", "How far the objective may be from its minimum, as a share of it."),
    "n_iter_": ("int", "The most iterations that any class took."),
}


@public
@document(
    {
        "classes_": (
            "ndarray",
            "The sorted classes that had weight, or the numbers of y's columns.",
        ),
        **_ATTRIBUTES,
        "probA_, probB_": (
            "ndarray",
            "Each score's Platt parameters. Empty without `probability`.",
        ),
    },
    **CLASSIFIER_PARAMETERS,
)
class LinearSVC(Probabilities, ClassifierMixin, LinearSVM):
    """Linear support vector classification, of one class among several or of several labels.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from oxsvm import LinearSVC
    >>> X, y = load_iris(return_X_y=True)
    >>> LinearSVC().fit(X, y).predict(X[[0, 50, 100]]).tolist()
    [0, 1, 2]
    """

    penalty: str
    multi_class: str
    class_weight: Any
    _rules: ClassVar[dict[str, Rule]] = _RULES | {
        "penalty": one_of("l1", "l2"),
        "multi_class": one_of("ovr", "crammer_singer"),
    }

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: bool | int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        probability: bool = False,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def _check_combination(self) -> None:
        if self.multi_class == "crammer_singer":
            if self.fit_intercept and self.intercept_scaling == math.inf:
                raise ParameterError(
                    "multi_class='crammer_singer' needs a finite intercept_scaling."
                )
        elif self.penalty == "l1" and self.loss == "hinge":
            raise self._refuse("l1", "the L1 penalty needs loss='squared_hinge'")
        elif self.dual != "auto" and (self.penalty == "l1" if self.dual else self.loss == "hinge"):
            raise self._refuse(self.penalty, f"this needs dual='auto' or dual={not self.dual}")

    def _encode_targets(self, y: Any, rows: int) -> Any:
        return _outputs.class_targets(y, rows, type(self).__name__)

    def _problem(self, targets: Any, weights: Floats) -> LinearProblem:
        self._check_combination()
        joint, squared = self.multi_class == "crammer_singer", self.loss == "squared_hinge"
        if isinstance(targets, _outputs.LabelMatrix):
            if joint:
                raise ParameterError(
                    "multi_class='crammer_singer' takes one class a row, but y has several labels."
                )
            self.classes_, self._output_dtype = np.arange(targets.ones.shape[1]), targets.dtype
            indicator = _outputs.indicator(targets, weights, self.class_weight)
            rows = np.flatnonzero(weights).astype(np.uint32)
            return LinearProblem(
                self.penalty, squared, rows, weights, len(self.classes_), indicator
            )
        classes = _targets.weigh_classes(targets, weights, self.class_weight)
        _targets.require_two_classes(count := len(classes.labels))
        self.classes_ = classes.labels
        return LinearProblem(
            "crammer_singer" if joint else self.penalty,
            squared,
            np.flatnonzero(classes.weights).astype(np.uint32),
            classes.weights,
            count if joint or count > 2 else 1,
            _outputs.against_the_rest(classes.members[count == 2 :]),
            np.searchsorted(classes.labels, targets.classes).astype(np.uint32)[targets.codes],
        )

    def _merged(self, weights: Floats) -> Floats:
        is_pair = weights.shape[1] == 2 and not self._output_dtype
        return weights[:, 1:] - weights[:, :1] if is_pair else weights

    def _calibrates(self) -> bool:
        return wants_probability(self)

    def _calibrate(
        self,
        X: Matrix,
        problem: LinearProblem,
        state: LinearState,
        weights: Floats,
        splits: Sequence[Split],
        budget: Budget,
    ) -> Stop:
        self.probA_ = self.probB_ = np.empty(0)
        if not self._calibrates():
            return "converged"
        splits = splits or random_splits(problem.rows, problem.labels, self._seed())
        sigmoids, stop = fit_sigmoids(self, X, problem, state, weights, splits, budget)
        if self._output_dtype and problem.indicator:
            constants = _outputs.constants(problem.indicator, problem.costs)
            sigmoids[constants != 0] = CERTAIN
        self.probA_, self.probB_ = sigmoids.T.copy()
        return stop

    def _probabilities(self, X: Any) -> Floats:
        each = self._sigmoids(self._scores(X))
        if self._output_dtype:
            return each
        return (
            np.hstack([1 - each, each])
            if each.shape[1] == 1
            else each / each.sum(axis=1, keepdims=True)
        )

    def decision_function(self, X: Any) -> Floats:
        """A score for each class or label; for two classes, one that is positive for the later."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> NDArray[Any]:
        """The class of each sample, or its 0 or 1 for each label."""
        return self._labels(self._scores(X))

    def _labels(self, scores: Floats) -> NDArray[Any]:
        if self._output_dtype:
            return (scores > 0).astype(self._output_dtype)
        winners = (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(1)
        labels: NDArray[Any] = self.classes_[winners]
        return labels

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags if self.multi_class == "crammer_singer" else with_label_tags(tags)

    def sparsify(self) -> LinearSVC:
        """Store `coef_` as CSR, which saves memory after an L1 fit."""
        self._check_fitted()
        self.coef_ = _matrix.to_csr(self.coef_)
        return self

    def densify(self) -> LinearSVC:
        """Store `coef_` as an array again."""
        self._check_fitted()
        self.coef_ = np.asfortranarray(_matrix.to_dense(self.coef_))
        return self


@public
@document(_ATTRIBUTES, **REGRESSOR_PARAMETERS)
class LinearSVR(RegressorMixin, LinearSVM):
    """Linear support vector regression. Its intercept is free of the penalty by default.

    Examples
    --------
    >>> import numpy as np
    >>> from oxsvm import LinearSVR
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> LinearSVR().fit(X, 2 * X[:, 0] + 1).coef_.round(2).tolist()
    [2.0]
    """

    epsilon: float
    _rules: ClassVar[dict[str, Rule]] = _RULES | {
        "loss": one_of("epsilon_insensitive", "squared_epsilon_insensitive")
    }

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = math.inf,
        dual: bool | str = "auto",
        verbose: bool | int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def _encode_targets(self, y: Any, rows: int) -> Floats:
        return _outputs.number_targets(y, rows, type(self).__name__)

    def _problem(self, targets: Floats, weights: Floats) -> LinearProblem:
        squared = self.loss != "epsilon_insensitive"
        if not squared and not self.dual:
            raise self._refuse("l2", "this needs dual='auto' or dual=True")
        self._output_dtype = "float64" if targets.ndim == 2 else None
        rows = np.flatnonzero(weights).astype(np.uint32)
        return LinearProblem(
            "regression", squared, rows, weights, targets[0].size, targets=targets.ravel("F")
        )

    def predict(self, X: Any) -> Floats:
        """The predicted target of each sample, with a column for each output."""
        scores = self._scores(X)
        return scores if self._output_dtype else scores[:, 0]
