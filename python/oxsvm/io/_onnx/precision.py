"""Refuses a model whose answers would not survive float32 inputs and outputs."""

from typing import Any

import numpy as np
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from ..._estimators.linear_svm import LinearSVM
from ..._estimators.one_class import OneClassSVM
from ..._validation import matrix as _matrix

# Float32 may move a score by this share of the margin, or of the predictions' spread.
_MOST_ERROR = 1e-3
_ROUNDING = 2.0**-24
_SCALERS = MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler


def check(model: Any) -> None:
    if isinstance(model, LinearSVM):
        error = model._cancellation * _ROUNDING
    else:
        vectors = model.support_vectors_
        error = _error(model, vectors[:: max(1, vectors.shape[0] // 200)]) if vectors.size else 0
    if not error <= _MOST_ERROR:
        raise ValueError(
            f"ONNX's float32 would change this {type(model).__name__}: its scores would move by "
            f"{error:.2g} of their scale. Centre and scale the features and the target."
        )


def check_scalers(step: Any) -> None:
    """A scaler comes too late for a column whose offset has taken all of float32's digits."""
    for inner in (*getattr(step, "steps", ()), *getattr(step, "transformers_", ())):
        check_scalers(inner[1])
    if isinstance(step, _SCALERS):
        offsets = vars(step).get("min_", 0)
        centres = next((vars(step)[n] for n in ("mean_", "center_") if n in vars(step)), None)
        if centres is not None and step.scale_ is not None:
            offsets = np.where(step.scale_ == 1, 0, centres / step.scale_)
        if (error := np.max(np.abs(offsets)) * _ROUNDING) > _MOST_ERROR:
            raise ValueError(
                f"ONNX's float32 would move column {np.argmax(np.abs(offsets))} of this "
                f"{type(step).__name__} by {error:.2g} of its scale. Subtract its offset first."
            )


def _error(model: Any, samples: Any) -> float:
    def pairs(rows: Any) -> Any:
        return model._model().scores(_matrix.validate(rows), model.n_jobs)

    with np.errstate(over="ignore"):
        rounded = samples.astype(np.float32)
        if not np.isfinite(abs(rounded).max()):
            return np.inf
        exact = pairs(samples)
        error = abs(pairs(rounded).astype(np.float32) - exact).max()
    if isinstance(model, OneClassSVM):
        return float(error / (abs(model.offset_[0]) or 1))
    return float(
        error / (1 if hasattr(model, "classes_") else np.ptp(exact) or abs(exact).max() or 1)
    )
