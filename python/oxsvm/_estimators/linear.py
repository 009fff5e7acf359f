"""LinearSVC and LinearSVR."""

import math
from typing import Any, ClassVar, TypeVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin

from .. import _native
from .._boundary.control import Budget
from .._boundary.records import LinearOptions, LinearProblem, Output
from .._boundary.types import Floats
from .._storage import public
from .._validation import matrix as _matrix
from .._validation import targets as _targets
from .._validation.parameters import COUNT, FLAG, POSITIVE, SHARED, ParameterError, Rule, one_of
from .base import Estimator, fit_method
from .docs import document
from .report import progress, warn_unless_converged

_Self = TypeVar("_Self", bound="LinearSVM")
_RULES = {"C": POSITIVE, "max_iter": COUNT, "dual": FLAG | one_of("auto")}
_PARAMETERS = {
    "dual": ('"auto" or bool', "Checked as in scikit-learn. The solver is chosen by the data."),
    "tol": ("float", "Stop when the objective is surely within this share of its minimum."),
    "fit_intercept": ("bool", "Whether the model has a constant term."),
    "intercept_scaling": (
        "float",
        "The intercept is penalised as the weight of a column of this value. `np.inf` frees it.",
    ),
    "max_iter": ("int", "The most Newton steps and batches of epochs, for each class."),
    "random_state": ("int, RandomState or None", "Unused: every fit is repeatable."),
}
_ATTRIBUTES = {
    "coef_": ("ndarray", "The weights. They may be edited or replaced."),
    "intercept_": ("ndarray or float", "0.0 without `fit_intercept`."),
    "duality_gap_": ("float", "How far the objective may be from its minimum, as a share of it."),
    "n_iter_": ("int", "The most iterations that any class took."),
}


class LinearSVM(Estimator):
    C: float
    loss: str
    dual: bool | str
    tol: float
    fit_intercept: bool
    intercept_scaling: float
    max_iter: int
    max_time: float | None
    n_jobs: int | None
    coef_: Any
    intercept_: Any

    def _problem(self, y: Any, weights: Floats) -> LinearProblem:
        """Also sets the fitted attributes that describe the targets."""
        raise NotImplementedError

    def _shape(self, model: Floats) -> tuple[Floats, Floats]:
        """`coef_` and `intercept_`, from a row for each column and then one of intercepts."""
        raise NotImplementedError

    @fit_method
    def fit(self: _Self, X: Any, y: Any, sample_weight: Any = None) -> _Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            A weight of k is the row repeated k times. A row of zero or negative weight is left out.

        Returns
        -------
        self
        """
        budget = Budget.starting_now(self.n_jobs, self.max_time)
        X = _matrix.validate(X, self, reset=True)
        problem = self._problem(y, _targets.sample_weights(sample_weight, X.shape[0]))
        model = np.zeros((X.shape[1] + 1, problem.outputs))
        scaling = self.intercept_scaling if self.fit_intercept else None
        options = LinearOptions(scaling, self.tol, min(int(self.max_iter), 2**63))
        with progress(self) as report:
            control = budget.logged_control(report(0))
            outcome = _native.fit_linear(_matrix.to_native(X), problem, options, model, control)
        self.n_iter_, self.duality_gap_, stop = outcome
        self.coef_, intercept = self._shape(model)
        self.intercept_ = intercept.copy() if self.fit_intercept else 0.0
        self._cancellation = _cancellation(X, model, regression=problem.name == "regression")
        warn_unless_converged(self, stop, self.duality_gap_, X)
        return self

    def _refuse(self, penalty: str, reason: str) -> ParameterError:
        return ParameterError(
            f"Unsupported set of arguments: {reason}. Parameters: penalty={penalty!r}, "
            f"loss={self.loss!r}, dual={self.dual!r}"
        )

    def _scores(self, X: Any) -> Floats:
        self._check_fitted()
        if self.n_jobs is not None:
            SHARED["n_jobs"].check(self.n_jobs, "n_jobs", type(self).__name__)
        X, coef = _matrix.arrange(X, self), self.coef_
        if type(coef) is not np.ndarray and sp.issparse(coef):
            _matrix.require_finite(X, self)
            scores: Floats = _matrix.to_dense(X @ _matrix.validate(coef).T) + self.intercept_
            return scores
        weights = np.ascontiguousarray(np.transpose(coef), dtype=np.float64)
        weights = weights.reshape(len(weights), -1)
        intercepts = np.zeros(weights.shape[1])
        intercepts += self.intercept_
        out = np.empty((X.shape[0], len(intercepts)))
        control = Budget(self.n_jobs).control()
        try:
            _native.linear_scores(_matrix.to_native(X), weights, intercepts, Output(), out, control)
        except ValueError:
            # A NaN or an infinity in X always reaches a score, so X needs no pass of its own.
            _matrix.require_finite(X, self)
            raise
        return out

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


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
        size = max((abs(x) @ abs(w) + abs(model[-1])).max() for x, w in pairs)
        scale = (np.ptp([x @ w for x, w in pairs]) or size or 1.0) if regression else 1.0
        return float(size / scale)


@public
@document(
    {"classes_": ("ndarray", "The sorted labels of the classes that had weight."), **_ATTRIBUTES},
    penalty=('"l2" or "l1"', 'The norm of the weights. "l1" makes many of them zero.'),
    multi_class=('"ovr" or "crammer_singer"', "One against the rest, or one joint problem."),
    **_PARAMETERS,
)
class LinearSVC(ClassifierMixin, LinearSVM):
    """Linear support vector classification."""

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
        max_time: float | None = None,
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

    def _problem(self, y: Any, weights: Floats) -> LinearProblem:
        self._check_combination()
        labels = _targets.encode_labels(y, len(weights), type(self).__name__)
        classes = _targets.weigh_classes(labels, weights, self.class_weight)
        _targets.require_two_classes(count := len(classes.labels))
        self.classes_, joint = classes.labels, self.multi_class == "crammer_singer"
        return LinearProblem(
            "crammer_singer" if joint else self.penalty,
            self.loss == "squared_hinge",
            np.flatnonzero(classes.weights).astype(np.uint32),
            self.C * classes.weights,
            np.searchsorted(classes.labels, labels.classes).astype(np.uint32)[labels.codes],
            count if joint or count > 2 else 1,
        )

    def _shape(self, model: Floats) -> tuple[Floats, Floats]:
        if len(self.classes_) == model.shape[1] == 2:
            model = model[:, 1:] - model[:, :1]
        return model[:-1].T, model[-1]

    def decision_function(self, X: Any) -> Floats:
        """A score for each class; for two classes, one that is positive for `classes_[1]`."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> NDArray[Any]:
        """The class of each sample."""
        scores = self._scores(X)
        winners = (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(1)
        labels: NDArray[Any] = self.classes_[winners]
        return labels

    def sparsify(self) -> "LinearSVC":
        """Store `coef_` as CSR, which saves memory after an L1 fit."""
        self._check_fitted()
        self.coef_ = _matrix.to_csr(self.coef_)
        return self

    def densify(self) -> "LinearSVC":
        """Store `coef_` as an array again."""
        self._check_fitted()
        self.coef_ = np.asfortranarray(_matrix.to_dense(self.coef_))
        return self


@public
@document(
    _ATTRIBUTES,
    loss=(
        '"epsilon_insensitive" or "squared_epsilon_insensitive"',
        "Whether the error beyond `epsilon` is paid for linearly or squared.",
    ),
    **_PARAMETERS,
)
class LinearSVR(RegressorMixin, LinearSVM):
    """Linear support vector regression. Its intercept is free of the penalty by default."""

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
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def _problem(self, y: Any, weights: Floats) -> LinearProblem:
        squared = self.loss != "epsilon_insensitive"
        if not squared and not self.dual:
            raise self._refuse("l2", "this needs dual='auto' or dual=True")
        targets = _targets.regression_targets(y, len(weights), type(self).__name__)
        rows = np.flatnonzero(weights).astype(np.uint32)
        return LinearProblem(
            "regression", squared, rows, self.C * weights, targets=targets, epsilon=self.epsilon
        )

    def _shape(self, model: Floats) -> tuple[Floats, Floats]:
        return model[:-1, 0], model[-1]

    def predict(self, X: Any) -> Floats:
        """The predicted target of each sample."""
        return self._scores(X)[:, 0]
