"""Refuses a model whose answers would not survive float32 inputs and outputs."""

from typing import Any

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from ..._estimators.linear_svm import LinearSVM
from ..._estimators.nested import Nested
from ..._estimators.one_class import OneClassSVM
from ..._estimators.report import warn
from ..._validation import matrix as _matrix
from ..._validation import samples as _samples

# Float32 may move a score by this share of the margin, or of the predictions' spread.
_MOST_ERROR = 1e-3
_ROUNDING = 2.0**-24
_ROWS = 200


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


def check_offsets(step: Any) -> None:
    """Centring comes too late for a column whose offset has taken all of float32's digits."""
    for inner in (*getattr(step, "steps", ()), *getattr(step, "transformers_", ())):
        check_offsets(inner[1])
    offsets = np.abs(_offsets(getattr(step, "__dict__", {})))
    if (error := offsets.max() * _ROUNDING) > _MOST_ERROR:
        raise ValueError(
            f"ONNX's float32 would move column {offsets.argmax()} of this {type(step).__name__} "
            f"by {error:.2g} of its scale. Subtract its offset first."
        )


def _offsets(fitted: dict[str, Any]) -> Any:
    """Each column's centre over its spread, as far as a transformer's attributes tell."""
    centre, spread = fitted.get("mean_", fitted.get("center_")), fitted.get("scale_")
    if "data_range_" in fitted:
        centre, spread = fitted["data_min_"], fitted["data_range_"]
    elif "quantiles_" in fitted:
        centre, spread = fitted["quantiles_"][0], np.ptp(fitted["quantiles_"], axis=0)
    elif "explained_variance_" in fitted:
        spread = np.sqrt(fitted["explained_variance_"].max())
    if centre is None or spread is None:
        return np.zeros(1)
    # Scalers give a constant column a scale of 1.
    return centre / np.where((spread == 0) | (spread == 1), np.inf, spread)


def check_graph(whole: Any, nested: Nested, X: Any) -> None:
    """Runs the graph on some of the user's rows, since skl2onnx's steps are not all exact."""
    import onnxruntime

    X = _samples.take(X if hasattr(X, "shape") else np.asarray(X), np.arange(min(len(X), _ROWS)))
    feed = {}
    for given in whole.graph.input:
        values = np.asarray(X[[given.name]] if hasattr(X, "columns") else X)
        feed[given.name] = values.astype(tensor_dtype_to_np_dtype(given.type.tensor_type.elem_type))
    svm, features = nested.last, nested.transform(X)
    has_scores = hasattr(svm, "decision_function")
    expected = svm.decision_function(features) if has_scores else svm.predict(features)
    try:
        runtime = onnxruntime.InferenceSession(whole.SerializeToString())
    except Exception as error:  # Its errors have no common class. Text needs a certain locale.
        return warn(f"The export is unchecked, since onnxruntime cannot load it here: {error}")
    errors = abs(runtime.run(["scores" if has_scores else "prediction"], feed)[0] - expected)
    scale = max(abs(expected).max(), 1) if has_scores else abs(expected).max()
    # A row near a tie may gain or lose a whole vote.
    if not np.quantile(errors, 0.95) <= _MOST_ERROR * scale:
        raise ValueError(
            f"The graph's scores differ from this Pipeline's by up to {errors.max():.2g} on X. "
            "Either float32 cannot hold X, or skl2onnx converts one of the steps only roughly."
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
