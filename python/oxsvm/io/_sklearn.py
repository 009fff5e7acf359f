"""Fitted estimators to and from scikit-learn's. No other file knows its private attributes."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.pipeline import Pipeline
from sklearn.svm import _classes as theirs
from sklearn.utils.validation import check_is_fitted

from .._estimators.kernel_parameter import kernel_of
from .._estimators.kernel_svm import KernelSVM
from .._estimators.linear_svm import LinearSVM
from .._estimators.nested import Nested
from .._estimators.probability import wants_probability
from .._kernels.resolve import lacks_gamma
from .._model.pairs import sign
from .._patch import OURS
from .._validation import matrix as _matrix
from .._validation import samples as _samples
from .._validation.parameters import kind_of
from ._expansion import adopt, expansion

_KINDS = [(own, getattr(theirs, name)) for name, own in OURS.items() if isinstance(own, type)]
_SHARED = "n_features_in_", "feature_names_in_", "classes_", "class_weight_", "n_iter_"
_KERNEL_SHARED = "support_", "shape_fit_", "fit_status_", "offset_"
_TRAINING_SAMPLES = "_BaseLibSVM__Xfit"


def from_sklearn(model: Any) -> Any:
    """Our estimator with the fit of one of `sklearn.svm`'s, or a Pipeline with such steps changed.

    Nothing is trained, and `model` is left as it is. `kkt_gap_`, `margin_` and `duality_gap_` are
    NaN, since scikit-learn does not keep them.
    """
    return _convert(model, _from_estimator, "from_sklearn takes one of sklearn.svm's estimators")


def to_sklearn(model: Any) -> Any:
    """scikit-learn's estimator with the fit of one of ours, or a Pipeline with such steps changed.

    A search gives its best model. Parameters that scikit-learn lacks, such as `quantile`, are left
    behind: they matter only to a new fit.

    Raises
    ------
    ValueError
        For what scikit-learn cannot hold: a plugin or combined kernel, several outputs, or a linear
        model's probabilities.
    """
    return _convert(model, _to_estimator, "to_sklearn takes one of oxsvm's SVMs")


def _convert(model: Any, change: Callable[[Any], Any], wanted: str) -> Any:
    """`change` gives None for what is not its to convert."""

    def visit(step: Any) -> Any:
        if not isinstance(step, Pipeline):
            return visit(step.best_estimator_) if hasattr(step, "best_estimator_") else change(step)
        parts = [(name, part, visit(part)) for name, part in step.steps]
        if all(new is None for *_, new in parts):
            return None
        twin = copy.copy(step)
        twin.steps = [
            (name, copy.deepcopy(old) if new is None else new) for name, old, new in parts
        ]
        return twin

    if (converted := visit(model)) is None:
        last = kind_of(Nested.of(model).last)
        raise ValueError(f"{wanted}, or a Pipeline that holds one, not {last}.")
    return converted


def _twin(model: Any, kind: Any) -> Any:
    """An estimator of this `kind`, with the parameters and attributes that both sides have."""
    twin = kind()
    twin.set_params(
        **{name: getattr(model, name) for name in twin.get_params() if name in vars(model)}
    )
    _carry(model, twin, _SHARED)
    if hasattr(model, "fit_intercept"):
        _carry(model, twin, ("coef_", "intercept_"))
    return twin


def _carry(source: Any, target: Any, names: tuple[str, ...]) -> None:
    vars(target).update({n: copy.deepcopy(vars(source)[n]) for n in names if n in vars(source)})


def _from_estimator(model: Any) -> Any:
    if (kind := next((own for own, other in _KINDS if isinstance(model, other)), None)) is None:
        return None
    check_is_fitted(model)
    ours = _twin(model, kind)
    if isinstance(ours, LinearSVM):
        # Without its rows, nothing is known against giving the model float32 input.
        ours.duality_gap_, ours._cancellation = np.nan, 1.0
        return ours
    ours.cache_size, kernel = "auto", kernel_of(ours)
    if isinstance(model.kernel, str) and lacks_gamma(kernel):  # type: ignore[arg-type]
        kernel = kernel.with_params(gamma=float(model._gamma))  # type: ignore[attr-defined]
    vectors = model.support_ if model.kernel == "precomputed" else model.support_vectors_
    if callable(model.kernel):
        samples = _samples.validate(getattr(model, _TRAINING_SAMPLES), kernel.kind)
        vectors = _samples.take(samples, model.support_)
    coefficients = _matrix.to_dense(model._dual_coef_) if len(model.support_) else np.empty((1, 0))
    counts = model.n_support_ if hasattr(model, "classes_") else [coefficients.shape[1]]
    if len(counts) != len(getattr(model, "classes_", counts)):
        raise ValueError(
            "A class of this model had no weight, so scikit-learn mislabels it. Refit."
        )
    sigmoids = model._probA, model._probB
    adopt(ours, kernel, vectors, counts, coefficients, model._intercept_, sigmoids)  # type: ignore[arg-type]
    _carry(model, ours, (*_SHARED, *_KERNEL_SHARED))
    ours._model()
    return ours


def _to_estimator(model: Any) -> Any:
    if (kind := next((other for own, other in _KINDS if isinstance(model, own)), None)) is None:
        return None
    model._check_fitted()
    name = f"scikit-learn's {kind.__name__}"
    if model._output_dtype:
        raise ValueError(f"{name} cannot hold several outputs. Fit and convert each alone.")
    is_calibrated = len(getattr(model, "probA_", ())) > 0 and wants_probability(model)
    twin = _twin(model, kind)
    if not isinstance(model, KernelSVM):
        if is_calibrated:
            raise ValueError(f"{name} cannot hold probability=True. Set it to False to convert.")
        if twin.intercept_scaling == np.inf:
            twin.intercept_scaling = kind().intercept_scaling
        return twin
    leaf: Any = model.kernel_
    is_function = callable(getattr(leaf, "name", None)) and not leaf.params and leaf.columns is None
    if leaf._standard is None and not is_function:
        raise ValueError(f"{name} cannot hold the kernel {leaf!r}.")
    if (np.diff(getattr(model, "_tie_order", [])) < 0).any() and len(model.classes_) > 2:
        raise ValueError(f"{name} cannot hold a LIBSVM file's order of classes, which breaks ties.")
    values = {} if is_function else leaf.values()
    twin.set_params(kernel=leaf.name, **{k: v for k, v in values.items() if k != "gamma"})
    if not isinstance(model.kernel, str) and "gamma" in values:
        twin.gamma = values["gamma"]
    twin.cache_size = kind().cache_size if model.cache_size == "auto" else model.cache_size
    if hasattr(model, "probability"):
        twin.probability = is_calibrated or kind().probability
    _carry(model, twin, _KERNEL_SHARED)
    _set_expansion(twin, model, is_function=is_function)
    sigmoids = (np.array(getattr(model, n, ()), dtype=float) for n in ("probA_", "probB_"))
    twin._probA, twin._probB = sigmoids
    twin._effective_probability, twin._gamma = is_calibrated, float(values.get("gamma", 0))
    twin._num_iter = np.atleast_1d(model.n_iter_)
    return twin


def _set_expansion(twin: Any, model: Any, *, is_function: bool) -> None:
    coefficients, counts, vectors = expansion(model)
    classes, total = len(counts), coefficients.shape[1]
    if is_function or vectors is not model.support_vectors_:
        twin.support_ = np.arange(total, dtype=np.int32)
    if is_function:
        # The support vectors stand in for the training set that a function is called with.
        setattr(twin, _TRAINING_SAMPLES, copy.deepcopy(vectors))
        twin.shape_fit_, vectors = (total, *model.shape_fit_[1:]), np.empty((0, 0))
    twin._sparse = sp.issparse(vectors)

    def stored(values: Any) -> Any:
        values = np.array(values, dtype=np.float64, order="C")
        return _matrix.explicit_csr(values) if twin._sparse else values

    if twin._sparse:
        vectors = sp.csr_array(vectors, dtype=np.float64, copy=True)
        parts = vectors.data, vectors.indices.astype(np.int32), vectors.indptr.astype(np.int32)
        twin.support_vectors_ = _matrix.to_csr(parts, vectors.shape)
    else:
        twin.support_vectors_ = stored(vectors)
    twin.dual_coef_, twin._dual_coef_ = stored(coefficients), stored(sign(classes) * coefficients)
    twin.intercept_, twin._intercept_ = model.intercept_.copy(), sign(classes) * model.intercept_
    # LIBSVM counts two classes where there are none.
    twin._n_support = np.resize(counts, max(classes, 2)).astype(np.int32)
