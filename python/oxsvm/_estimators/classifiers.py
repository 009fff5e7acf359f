"""SVC and NuSVC."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning

from .._boundary.records import Calibration, Fitted, Formulation, Output, Split, TrainingSet
from .._boundary.types import Floats, Numbers
from .._kernels.objects import BaseKernel
from .._storage import public
from .._validation import outputs as _outputs
from .._validation import targets as _targets
from .docs import KERNEL_ATTRIBUTES, document
from .kernel_svm import KernelSVM
from .probability import Probabilities, wants_probability, with_label_tags
from .report import scale_advice, warn

# The pairs of this many classes already take gigabytes.
_MOST_CLASSES = 4096
_ATTRIBUTES = {
    "classes_": ("ndarray", "The sorted classes that had weight, or the numbers of y's columns."),
    "class_weight_": ("ndarray", "Each class's factor."),
    **KERNEL_ATTRIBUTES,
    "probA_, probB_": ("ndarray", "Each pair's Platt parameters. Empty without `probability`."),
}


class KernelClassifier(Probabilities, ClassifierMixin, KernelSVM):
    class_weight: Any
    decision_function_shape: str
    break_ties: bool

    def _encode_targets(self, y: Any, rows: int) -> Any:
        return _targets.encode_labels(y, rows, type(self).__name__)

    def _training_set(self, targets: Any, weights: Floats) -> TrainingSet:
        if isinstance(targets, _outputs.LabelMatrix):
            labels = _outputs.indicator(targets, weights, self.class_weight)
            self.classes_, self.class_weight_ = np.arange(len(labels.factors)), labels.factors
            self._output_dtype, rows = targets.dtype, np.flatnonzero(weights).astype(np.uint32)
            return TrainingSet([rows], weights, len(labels.factors), labels=labels)
        classes = _targets.weigh_classes(targets, weights, self.class_weight)
        if len(classes.labels) > _MOST_CLASSES:
            raise ValueError(
                f"y has {len(classes.labels)} classes, but one against one takes at most "
                f"{_MOST_CLASSES}. Use LinearSVC, or a regressor if y is a quantity."
            )
        self._check_classes(classes)
        self.classes_, self.class_weight_ = classes.labels, classes.factors
        return TrainingSet(classes.members, classes.weights, factors=classes.factors)

    def _check_classes(self, classes: _targets.Classes) -> None:
        _targets.require_two_classes(len(classes.labels))

    def _calibration(self, splits: Sequence[Split]) -> Calibration | None:
        return Calibration(splits, self._seed()) if wants_probability(self) else None

    def _errors(self, samples: Any, training: TrainingSet, rows: Numbers) -> tuple[Any, Any]:
        if (labels := training.labels) is not None:
            count = len(training.weights)
            signs = np.transpose([labels.signs(k, count)[rows] for k in range(training.outputs)])
            usual = np.sign(training.weights[rows] @ signs)
            found = np.sign(self._model().scores(samples, self.n_jobs))
            return (found != signs).mean(axis=1), (usual != signs).mean(axis=1)
        codes = np.empty(len(training.weights), dtype=np.intp)
        for code, members in enumerate(training.classes):
            codes[members] = code
        classes, codes = len(training.classes), codes[rows]
        winners = self._model().evaluate(samples, Output("winner", classes), self.n_jobs)[:, 0]
        winners = 1 - winners if classes == 2 else winners
        return winners != codes, codes != np.bincount(codes, training.weights[rows]).argmax()

    def _adopt(self, fitted: Fitted, kernel: BaseKernel, samples: Any) -> None:
        super()._adopt(fitted, kernel, samples)
        self.probA_, self.probB_ = fitted.sigmoids[::2].copy(), fitted.sigmoids[1::2].copy()

    def _ranks(self) -> Numbers | None:
        """A model from LIBSVM gives ties to the class that came first in its file."""
        order = vars(self).get("_tie_order")
        return None if order is None else np.argsort(order).astype(np.uint32)

    def decision_function(self, X: Any) -> Floats:
        """Score each sample.

        Returns
        -------
        ndarray
            For two classes, shape (n_samples,), positive for `classes_[1]`. For more, a column for
            each class ("ovr"), or for each pair, positive for its earlier class ("ovo"). For
            several labels, a column for each.
        """
        self._check_fitted()
        if self._output_dtype:
            return self._evaluate(X, accuracy="absolute")
        if len(self.classes_) == 2:
            return self._evaluate(X, accuracy="absolute")[:, 0]
        name = "votes" if self.decision_function_shape == "ovr" else "pairs"
        return self._evaluate(X, name, accuracy="absolute")

    def predict(self, X: Any) -> NDArray[Any]:
        """The class of each sample, by the pairs' votes, or its 0 or 1 for each label."""
        self._check_fitted()
        if self._output_dtype:
            return (self._evaluate(X, accuracy="signs") >= 0).astype(self._output_dtype)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        winners: NDArray[Any]
        ranks = self._ranks()
        if len(self.classes_) == 2:
            scores = self._evaluate(X, accuracy="signs")[:, 0]
            winners = scores >= 0 if ranks is None or ranks[1] else scores > 0
        elif self.break_ties:
            winners = self._evaluate(X, "votes").argmax(axis=1)
        else:
            winners = self._evaluate(X, "winner", ranks=ranks, accuracy="signs")[:, 0]
        return self.classes_[winners.astype(np.intp)]

    def _probabilities(self, X: Any) -> Floats:
        if self._output_dtype:
            return self._sigmoids(self._evaluate(X))
        # The parameters are LIBSVM's, whose score for two classes is the negative of ours.
        slopes = -self.probA_ if len(self.classes_) == 2 else self.probA_
        sigmoids = np.column_stack([slopes, self.probB_]).astype(np.float64).ravel()
        return self._evaluate(X, "probabilities", sigmoids=sigmoids)


@public
@document(_ATTRIBUTES, C=("float", "The cost of margin violations. `np.inf` is a hard margin."))
class SVC(KernelClassifier):
    """C-support vector classification. Several classes are fitted one against one.

    A `y` with a 0/1 column for each label gives a model for each, on shared support vectors.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from oxsvm import SVC
    >>> X, y = load_iris(return_X_y=True)
    >>> SVC(C=10).fit(X, y).predict(X[[0, 50, 100]]).tolist()
    [0, 1, 2]
    """

    C: float
    loss: str

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float | str = "auto",
        class_weight: Any = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        loss: str = "hinge",
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def _formulation(self) -> Formulation:
        return Formulation(self.loss, c=self.C)

    def _encode_targets(self, y: Any, rows: int) -> Any:
        return _outputs.class_targets(y, rows, type(self).__name__)

    def __sklearn_tags__(self) -> Any:
        return with_label_tags(super().__sklearn_tags__())


@public
@document(_ATTRIBUTES)
class NuSVC(KernelClassifier):
    """Support vector classification in which `nu` sets the share of support vectors.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from oxsvm import NuSVC
    >>> X, y = load_iris(return_X_y=True)
    >>> NuSVC(nu=0.2).fit(X, y).predict(X[[0, 50, 100]]).tolist()
    [0, 1, 2]
    """

    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float | str = "auto",
        class_weight: Any = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def _formulation(self) -> Formulation:
        return Formulation("nu_svc", nu=self.nu)

    def _judge(self, fitted: Fitted, samples: Any, training: TrainingSet) -> None:
        if (hopeless := self.margin_ == 0).any():
            pairs = np.transpose(np.triu_indices(len(self.classes_), 1))[hopeless][:5]
            names = str(list(map(tuple, self.classes_[pairs].tolist())))[1:-1]
            message = (
                f"NuSVC has no solution at nu={self.nu} for the classes {names}: the margin is "
                "zero, because more than that share of them overlap, or is lost in the scale of "
                "the kernel's values. Raise nu, or use SVC. "
                + scale_advice(self._features(samples))
            ).strip()
            if hopeless.all():
                raise ValueError(message)
            self.fit_status_ = 1
            warn(f"{message} Each such pair scores 0.", ConvergenceWarning)
        super()._judge(fitted, samples, training)

    def _check_classes(self, classes: _targets.Classes) -> None:
        _targets.require_two_classes(len(classes.labels), ", so the specified nu is infeasible")
        totals = np.array([classes.weights[members].sum() for members in classes.members])
        largest = 2 * totals.min() / (totals.min() + totals.max())
        if self.nu > largest * (1 + 1e-12):
            light, heavy = classes.labels[[totals.argmin(), totals.argmax()]].tolist()
            # Rounded down, so that the figure given is itself feasible.
            digits = 10.0 ** (5 - np.floor(np.log10(largest)))
            raise ValueError(
                f"The specified nu is infeasible: class {light!r} has weight {totals.min():g} "
                f"against {totals.max():g} for class {heavy!r}, so the largest feasible nu is "
                f"{np.floor(largest * (1 + 1e-13) * digits) / digits:g}. Lower nu, or pass "
                "class_weight='balanced'."
            )
