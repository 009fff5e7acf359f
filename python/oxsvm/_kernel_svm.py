"""What the five kernel estimators share: the way from `fit` to the core, and back."""

import time
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import scipy.sparse as sp

from . import _matrix, _native, _resolve, _samples, _targets
from ._estimator import Estimator, fit_method
from ._gram import Gram
from ._kernel import BaseKernel
from ._model import Model, Output
from ._parameters import SHARED
from ._report import progress, warn_unless_converged
from ._types import Floats, Numbers

_Self = TypeVar("_Self", bound="KernelSVM")


class Formulation(NamedTuple):
    name: str
    c: float = 0.0
    nu: float = 0.0
    epsilon: float = 0.0


class TrainingSet(NamedTuple):
    classes: list[Numbers]
    """The rows of positive weight, by class."""
    weights: Floats
    targets: Floats = np.empty(0)
    factors: Floats = np.empty(0)
    """By class: the factor that `weights` includes."""
    held_out: Numbers = np.empty(0, dtype=np.uint32)
    start: tuple[Numbers, Numbers, Floats] | None = None


class KernelSVM(Estimator):
    kernel: Any
    gamma: float | str
    tol: float
    shrinking: bool
    cache_size: float
    max_iter: int
    max_time: float | None
    n_jobs: int | None
    warm_start: bool

    # The linear kernel may move its origin only if the coefficients sum to zero.
    _sums_to_zero: ClassVar[bool] = True

    def _formulation(self) -> Formulation:
        raise NotImplementedError

    def _encode_targets(self, y: Any, rows: int) -> Any:
        return _targets.regression_targets(y, rows, type(self).__name__)

    def _training_set(self, targets: Any, weights: Floats) -> TrainingSet:
        """Also sets the fitted attributes that describe the targets."""
        return TrainingSet([np.flatnonzero(weights).astype(np.uint32)], weights, targets)

    def _calibration_seed(self) -> int | None:
        return None

    @fit_method
    def fit(self: _Self, X: Any, y: Any, sample_weight: Any = None) -> _Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like, sparse matrix or sequence of samples
            Of the kind that the kernel takes. For `kernel="precomputed"`, the square Gram matrix.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            A weight of k is the row repeated k times. A row of zero or negative weight is left out.

        Returns
        -------
        self
        """
        began, previous = time.monotonic(), vars(self).copy() if self.warm_start else {}
        self._forget_fit()
        kernel = _resolve.kernel_of(self)
        samples = self._validate_training_samples(X, kernel)
        rows = _samples.count(samples)
        weights = _targets.sample_weights(sample_weight, rows)
        training = self._training_set(self._encode_targets(y, rows), weights)
        training = training._replace(start=self._start_from(previous))
        gamma = _resolve.estimator_gamma(self, kernel, self.gamma)
        kernel = _resolve.resolve(kernel, gamma, samples, weights, self.n_jobs)
        gram = Gram(kernel, samples)
        gram.probe_functions()

        seconds = self.max_time and max(self.max_time - (time.monotonic() - began), 0.0)
        with progress(self) as report:
            control = self.n_jobs, seconds, report(0)
            [[fitted]] = self._solve(gram, [training], [self._formulation()], control)
        self._adopt(fitted, kernel, samples)
        features = samples if kernel.kind == "vectors" and not self._is_precomputed() else None
        warn_unless_converged(self, fitted["stop"], fitted["gap"], features)
        return self

    def _validate_training_samples(self, X: Any, kernel: BaseKernel) -> Any:
        precomputed = self.kernel == "precomputed"
        if precomputed and sp.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported.")
        samples = _samples.validate(X, kernel.kind, self, reset=True)
        if precomputed and samples.shape[0] != samples.shape[1]:
            rows, columns = samples.shape
            raise ValueError(
                f"Precomputed matrix must be a square matrix. Input is a {rows}x{columns} matrix."
            )
        # A Gram matrix is symmetric, and its rows are much faster to read than its columns.
        return samples.T if precomputed and not samples.flags.c_contiguous else samples

    def _solve(
        self,
        gram: Gram,
        sets: list[TrainingSet],
        path: list[Formulation],
        control: Any,
        scratch: _native.Scratch | None = None,
    ) -> list[list[dict[str, Any]]]:
        most = min(int(self.max_iter), 2**63) if self.max_iter >= 0 else 2**63
        cache_bytes = min(float(self.cache_size), 1e9) * 2**20
        options = self.tol, bool(self.shrinking), most, cache_bytes, self._calibration_seed()
        kernel = gram.own(centred=self._sums_to_zero)
        return _native.fit(kernel, sets, path, options, scratch or _native.Scratch(), control)

    def _start_from(self, previous: dict[str, Any]) -> tuple[Numbers, Numbers, Floats] | None:
        """The last solution, if there is one with the same classes."""
        if "support_" not in previous or not np.array_equal(
            previous.get("classes_", ()), getattr(self, "classes_", ())
        ):
            return None
        support, counts = (
            np.asarray(previous[k], dtype=np.uint32) for k in ("support_", "n_support_")
        )
        values = sign(len(counts)) * _matrix.to_dense(previous["dual_coef_"])
        whole = values.shape == (max(len(counts) - 1, 1), len(support)) and counts.sum() == len(
            support
        )
        usable = whole and np.isfinite(values).all()
        return (support, counts, np.require(values, np.float64, ["C", "A"])) if usable else None

    def _adopt(self, fitted: dict[str, Any], kernel: BaseKernel, samples: Any) -> None:
        """Sets the fitted attributes from the core's result."""
        classes = len(fitted["counts"])
        self._cache: list[Model] = []
        self.kernel_, self.gamma_ = kernel, _resolve.first_gamma(kernel)
        self.support_ = fitted["support"].astype(np.int32)
        self.n_support_ = fitted["counts"].astype(np.int32)
        self.support_vectors_ = np.empty((0, 0))
        if not self._is_precomputed():
            self.support_vectors_ = _samples.keep(samples, self.support_, kernel.kind)
        self.shape_fit_ = tuple(getattr(samples, "shape", None) or (len(samples),))
        self._sparse = kernel.kind == "vectors" and sp.issparse(samples)

        coefficients = fitted["coefficients"].reshape(max(classes - 1, 1), len(self.support_))
        coefficients *= sign(classes)
        self.dual_coef_ = _explicit_csr(coefficients) if self._sparse else coefficients
        self.intercept_ = sign(classes) * fitted["intercepts"]
        self._weights = None
        if fitted["weights"] is not None:
            values, columns, starts = fitted["weights"]
            parts = sign(classes) * values, columns.astype(np.int32), starts.astype(np.int64)
            weights = _matrix.to_csr(parts, (len(starts) - 1, samples.shape[1]))
            self._weights = weights if self._sparse else weights.toarray()

        self.margin_, self.kkt_gap_ = fitted["margins"], fitted["gap"]
        self.fit_status_ = int(fitted["stop"] != "converged")
        updates = np.minimum(fitted["updates"], 2**31 - 1).astype(np.int32)
        self.n_iter_ = updates if classes > 1 else int(updates[0])

    def _is_precomputed(self) -> bool:
        return getattr(self.kernel_, "name", None) == "precomputed"

    @property
    def coef_(self) -> Any:
        """Each pair's weight for each feature. Read-only, and for the linear kernel alone."""
        if getattr(self, "_weights", None) is None:
            if self.kernel == "linear":
                self._check_fitted()
            raise AttributeError("coef_ is only available when using a linear kernel")
        weights: Any = self._weights
        view = weights.copy() if self._sparse else weights.view()
        (view.data if self._sparse else view).flags.writeable = False
        return view

    def _model(self) -> Model:
        """The packed model. Building it checks the fitted attributes."""
        self._check_fitted()
        if not self._cache or not self._cache[0].is_current(self):
            self._cache[:] = [Model(self)]
        return self._cache[0]

    def _evaluate(self, X: Any, output: Output, sigmoids: Floats | None = None) -> Floats:
        model = self._model()
        if self.n_jobs is not None:
            SHARED["n_jobs"].check(self.n_jobs, "n_jobs", type(self).__name__)
        samples = _samples.validate(X, model.kind, self)
        dense_only = model.kind == "vectors" and not self._sparse
        if dense_only and not isinstance(samples, np.ndarray):
            raise ValueError(
                f"cannot use sparse input in {type(self).__name__!r} trained on dense data"
            )
        return model.evaluate(samples, output, sigmoids, self.n_jobs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        precomputed = isinstance(self.kernel, str) and self.kernel == "precomputed"
        tags.input_tags.pairwise, tags.input_tags.sparse = precomputed, not precomputed
        return tags


def sign(classes: int) -> float:
    """In the core a positive score favours the earlier class; for two, scikit-learn's the later."""
    return -1.0 if classes == 2 else 1.0


def _explicit_csr(values: Floats) -> Any:
    """CSR with its zeros stored, as scikit-learn's `dual_coef_` is after a sparse fit."""
    rows, width = values.shape
    columns = np.tile(np.arange(width, dtype=np.int32), rows)
    return _matrix.to_csr((values.ravel(), columns, np.arange(rows + 1) * width), values.shape)
