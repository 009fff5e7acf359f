"""What the five kernel estimators share: the way from `fit` to the core, and back."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from .. import _native
from .._boundary.control import Budget
from .._boundary.memory import cache_bytes
from .._boundary.records import (
    Calibration,
    Coefficients,
    Control,
    Fitted,
    Formulation,
    NativeGram,
    Options,
    Output,
    Split,
    Standard,
    TrainingSet,
)
from .._boundary.types import Floats, Numbers
from .._kernels.gram import Gram, keep
from .._kernels.objects import BaseKernel
from .._kernels.resolve import LocalData, first_gamma, resolve
from .._model.packed import Model, all_weights, coefficients_of, decide
from .._model.pairs import sign
from .._validation import matrix as _matrix
from .._validation import outputs as _outputs
from .._validation import samples as _samples
from .._validation import targets as _targets
from .._validation.parameters import SHARED
from .base import Estimator, fit_method
from .kernel_parameter import gamma_of, kernel_of
from .report import progress, stall_advice, warn_unless_converged

# A linear kernel keeps every pair's weights if they are no more than this many, or than this many
# for each stored entry of X. On sparse rows a few pairs cannot have many.
_FEW_WEIGHTS = 1 << 20
_WEIGHTS_PER_ENTRY = 2
_FEW_SPARSE_PAIRS = 500
# A stalled fit is compared with a constant on this many rows, if its gap is above this share of the
# constant's error. With less it is near an optimum, which may itself be a constant.
_ROWS_TO_JUDGE = 4000
_SMALL_GAP = 0.1
# It is refused if it leaves this share of the constant's error.
_USELESS = 0.9


class KnownScores(NamedTuple):
    """The pairs' scores for one X, which a search has from the solver."""

    X: Any
    scores: Floats
    samples: Any
    """Those that the model was fitted on."""


class KernelSVM(Estimator):
    kernel: Any
    gamma: float | str
    tol: float
    shrinking: bool
    cache_size: float | str
    max_iter: int
    max_time: float | None
    n_jobs: int | None
    warm_start: bool

    _known: KnownScores | None = None
    # The linear kernel may move its origin only if the coefficients sum to zero.
    _sums_to_zero: ClassVar[bool] = True

    def set_params(self, **params: Any) -> Self:
        """Change parameters. `kernel__<name>` also reaches a kernel that was given by name."""
        inner = {name: params.pop(name) for name in list(params) if name.startswith("kernel__")}
        super().set_params(**params)
        if inner and isinstance(self.kernel, str):
            self.kernel = kernel_of(self)
        super().set_params(**inner)
        return self

    def _formulation(self) -> Formulation:
        raise NotImplementedError

    def _encode_targets(self, y: Any, rows: int) -> Any:
        return _outputs.number_targets(y, rows, type(self).__name__)

    def _training_set(self, targets: Any, weights: Floats) -> TrainingSet:
        """Also sets the fitted attributes that describe the targets."""
        self._output_dtype = "float64" if targets.ndim == 2 else None
        rows = np.flatnonzero(weights).astype(np.uint32)
        return TrainingSet([rows], weights, targets[0].size, targets.ravel("F"))

    def _calibration(self, splits: Sequence[Split]) -> Calibration | None:
        return None

    def _errors(self, samples: Any, training: TrainingSet, rows: Numbers) -> tuple[Any, Any] | None:
        """This model's error on each of `rows`, which `samples` are, and the best constant's."""
        return None

    @fit_method
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like, sparse matrix or sequence of samples
            Of the kind that the kernel takes. For `kernel="precomputed"`, the square Gram matrix.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            `SVC` takes a 0/1 column for each label, dense or sparse, and the regressors a column
            for each output. Each is fitted as it would be alone.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of k is the row repeated k times. A row of zero or negative weight is left out.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight)

    def _fit(
        self,
        X: Any,
        y: Any,
        weights: Any,
        splits: Sequence[Split] = (),
        *,
        quiet: bool = False,
        values: Floats | None = None,
    ) -> Self:
        """`splits` are for the probabilities, and `values` is the Gram matrix if that is known.

        If `quiet`, a fit that falls short says nothing.
        """
        budget, previous = Budget.starting_now(self.n_jobs, self.max_time), vars(self).copy()
        kernel = kernel_of(self)
        samples = self._validate_training_samples(X, kernel)
        weights = _targets.sample_weights(weights, _samples.count(samples))
        training = self._training_set(self._encode_targets(y, len(weights)), weights)
        training = training._replace(
            start=self._start_from(previous, training), calibration=self._calibration(splits)
        )
        kernel = resolve(kernel, gamma_of(self, kernel), LocalData(samples, weights, self.n_jobs))
        gram = (
            Standard("precomputed", values)
            if values is not None
            else bind(kernel, samples, budget, centred=self._sums_to_zero)
        )
        is_linear = kernel._standard == "linear"
        options = self._options(
            len(weights), all_weights=is_linear and has_few_weights(samples, training.problems)
        )
        with progress(self) as report:
            control = budget.logged_control(report(0))
            [[fitted]] = solve(gram, [training], [self._formulation()], options, control)
        self._adopt(fitted, kernel, samples)
        if not quiet:
            self._judge(fitted, samples, training)
        return self

    def _validate_training_samples(self, X: Any, kernel: BaseKernel) -> Any:
        if kernel._standard == "precomputed":
            return _matrix.validate_gram(X, self)
        return _samples.validate(X, kernel.kind, self, reset=True)

    def _options(self, samples: int, *, convex: bool = True, all_weights: bool = False) -> Options:
        most = min(int(self.max_iter), 2**63) if self.max_iter >= 0 else 2**63
        budget = cache_bytes(self.cache_size, samples)
        return Options(self.tol, bool(self.shrinking), most, budget, convex, all_weights)

    def _start_from(self, previous: dict[str, Any], training: TrainingSet) -> Coefficients | None:
        """The last solution, if it is wanted and has the same classes."""
        if not (self.warm_start and "intercept_" in previous):
            return None
        same = np.array_equal(previous.get("classes_", ()), getattr(self, "classes_", ()))
        if not same or (start := coefficients_of(previous)) is None:
            return None
        if (len(start.counts), len(start.intercepts)) != (len(training.classes), training.problems):
            return None
        factor = sign(len(start.counts))
        return start._replace(values=factor * start.values, intercepts=factor * start.intercepts)

    def _adopt(self, fitted: Fitted, kernel: BaseKernel, samples: Any) -> None:
        """Sets the fitted attributes from the core's result."""
        classes = len(fitted.counts)
        self._cache: list[Model] = []
        self.kernel_, self.gamma_ = kernel, first_gamma(kernel)
        self.support_ = fitted.support.astype(np.int32)
        self.n_support_ = fitted.counts.astype(np.int32)
        if self._known is None:
            self.support_vectors_ = self._support_among(samples)
        self.shape_fit_ = tuple(getattr(samples, "shape", None) or (len(samples),))
        self._sparse = kernel.kind == "vectors" and sp.issparse(samples)

        coefficients = fitted.coefficients.reshape(
            classes - 1 or len(fitted.intercepts), len(self.support_)
        )
        if classes == 2:
            coefficients *= sign(classes)
        self.dual_coef_ = _matrix.explicit_csr(coefficients) if self._sparse else coefficients
        self.intercept_ = sign(classes) * fitted.intercepts
        self._weights: Any = None
        self._weighted_pairs: Numbers | None = None
        if kernel._standard == "linear":
            values, columns, starts = fitted.weights
            parts = sign(classes) * values, columns.astype(np.int32), starts.astype(np.int64)
            self._weights = _matrix.to_csr(parts, (len(fitted.weighted), samples.shape[1]))
            if len(fitted.weighted) < len(fitted.intercepts):
                self._weighted_pairs = fitted.weighted
            elif not self._sparse:
                self._weights = self._weights.toarray()

        self.margin_, self.kkt_gap_ = fitted.margins, fitted.gap
        self.fit_status_ = int(fitted.stop != "converged")
        updates = np.minimum(fitted.updates, 2**31 - 1).astype(np.int32)
        self.n_iter_ = updates if classes > 1 or self._output_dtype else int(updates[0])

    def _support_among(self, samples: Any) -> Any:
        return (
            np.empty((0, 0))
            if self._is_precomputed()
            else keep(self.kernel_, samples, self.support_)
        )

    @cached_property
    def support_vectors_(self) -> Any:
        # A search's models are seldom asked for more than their known scores.
        if self._known is None:
            raise AttributeError(
                f"{type(self).__name__!r} object has no attribute 'support_vectors_'"
            )
        return self._support_among(self._known.samples)

    def _judge(self, fitted: Fitted, samples: Any, training: TrainingSet) -> None:
        """Warns of a fit that fell short, and refuses one that stalled with nothing learnt."""
        if fitted.stop == "stalled":
            rows = np.sort(np.concatenate(training.classes))
            rows = np.random.default_rng(0).permutation(rows)[:_ROWS_TO_JUDGE]
            errors = self._errors(_samples.take(samples, rows), training, rows)
            own, constant = np.average(
                errors or np.zeros((2, len(rows))), 1, training.weights[rows]
            )
            if own >= _USELESS * constant > 0 and fitted.gap > _SMALL_GAP * constant:
                raise ValueError(
                    f"The solver cannot converge at this scale, and stopped with a gap of "
                    f"{fitted.gap:.3g} and a model that is hardly better than a constant. "
                    + stall_advice(self, self._features(samples))
                )
        warn_unless_converged(self, fitted.stop, fitted.gap, self._features(samples))

    def _features(self, samples: Any) -> Any:
        return samples if self.kernel_.kind == "vectors" and not self._is_precomputed() else None

    def _is_precomputed(self) -> bool:
        return self.kernel_._standard == "precomputed"

    @property
    def coef_(self) -> Any:
        """Each pair's weight for each feature. Read-only, and for the linear kernel alone."""
        if getattr(self, "_weights", None) is None:
            if self.kernel == "linear":
                self._check_fitted()
            raise AttributeError("coef_ is only available when using a linear kernel")
        weights = all_weights(self)
        view = weights.copy() if self._sparse else weights.view()
        (view.data if self._sparse else view).flags.writeable = False
        return view

    def _model(self) -> Model:
        """The packed model. Building it checks the fitted attributes."""
        self._check_fitted()
        if not self._cache or not self._cache[0].is_current(self):
            self._cache[:] = [Model(self)]
        return self._cache[0]

    def _evaluate(self, X: Any, name: Any = "pairs", **details: Any) -> Floats:
        """The `Output` of this name. Only float32 input may have scores of a lower accuracy."""
        self._check_fitted()
        output = Output(name, len(self.n_support_), **details)
        if self._known is not None and X is self._known.X:
            return decide(self._known.scores, output)
        model = self._model()
        if self.n_jobs is not None:
            SHARED["n_jobs"].check(self.n_jobs, "n_jobs", type(self).__name__)
        try:
            samples = _samples.validate(X, model.kind, self)
        except ValueError as error:
            if self._is_precomputed() and "features" in str(error):
                rows = self.n_features_in_
                hint = f"A precomputed kernel needs a column for each of the {rows} training rows."
                raise ValueError(f"{error} {hint}") from None
            raise
        dense_only = model.kind == "vectors" and not self._sparse
        if dense_only and not isinstance(samples, np.ndarray):
            raise ValueError(
                f"cannot use sparse input in {type(self).__name__!r} trained on dense data"
            )
        dtype = getattr(X, "dtype", getattr(samples, "dtype", None))
        if output.accuracy != "signs" and dtype != np.float32:
            output = Output(*output[:-1])
        return model.evaluate(samples, output, self.n_jobs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        precomputed = isinstance(self.kernel, str) and self.kernel == "precomputed"
        tags.input_tags.pairwise, tags.input_tags.sparse = precomputed, not precomputed
        return tags


def bind(kernel: BaseKernel, samples: Any, budget: Budget, *, centred: bool) -> NativeGram:
    try:
        return Gram(kernel, samples, budget).probed().own(centred=centred)
    except _native.OutOfTime:
        return 0.0  # The core is out of time too, and asks for no values.


def solve(
    gram: NativeGram,
    sets: list[TrainingSet],
    path: list[Formulation],
    options: Options,
    control: Control,
) -> list[list[Fitted]]:
    """A model for each of `sets` and, within that, for each of `path`."""
    found = _native.fit(gram, sets, path, options, control)
    return [[Fitted(**fields) for fields in models] for models in found]


def has_few_weights(X: Any, pairs: int) -> bool:
    is_small = pairs * X.shape[1] <= max(_FEW_WEIGHTS, _WEIGHTS_PER_ENTRY * X.size)
    return bool(is_small or (sp.issparse(X) and pairs <= _FEW_SPARSE_PAIRS))
