"""Follows X's columns through the steps of a Pipeline that treat each one alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

_PER_COLUMN = (
    preprocessing.Binarizer,
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.PowerTransformer,
    preprocessing.QuantileTransformer,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)


def sources(step: Any, columns: NDArray[np.intp]) -> NDArray[np.intp]:
    """The column of X behind each output of a step, given the one behind each of its inputs."""
    is_identity = isinstance(step, preprocessing.FunctionTransformer) and step.func is None
    if step in (None, "passthrough") or is_identity or isinstance(step, _PER_COLUMN):
        return columns
    if isinstance(step, SelectorMixin):
        return columns[np.flatnonzero(step.get_support())]
    if isinstance(step, SimpleImputer) and not step.add_indicator:
        return columns[
            np.flatnonzero(step.keep_empty_features | (step.statistics_ == step.statistics_))
        ]
    if isinstance(step, Pipeline):
        for _, inner in step.steps:
            columns = sources(inner, columns)
        return columns
    if isinstance(step, ColumnTransformer):
        parts = [
            sources(inner, columns[_places(step, chosen)])
            for name, inner, chosen in step.transformers_
            if step.output_indices_[name].start < step.output_indices_[name].stop
        ]
        if len(joined := np.concatenate(parts)) == len(set(joined)):
            return joined
    raise ValueError(
        f"shapley needs steps that give one column from each, as scalers do, and this "
        f"{type(step).__name__} does not. Explain the last step on transformed rows, or use "
        "shap.KernelExplainer."
    )


def _places(step: Any, chosen: Any) -> NDArray[np.intp]:
    names = list(getattr(step, "feature_names_in_", ()))
    if isinstance(chosen, slice):
        start, stop = chosen.start, chosen.stop
        start = names.index(start) if isinstance(start, str) else start
        chosen = slice(start, names.index(stop) + 1 if isinstance(stop, str) else stop, chosen.step)
    else:
        chosen = [names.index(item) if isinstance(item, str) else item for item in chosen]
    places: NDArray[np.intp] = np.arange(step.n_features_in_)[chosen]
    return places
