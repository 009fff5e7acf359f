"""Pictures of what `oxsvm.explain` gives."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from scipy.stats import rankdata

from .._boundary.types import Floats
from .._validation.parameters import POSITIVE_COUNT, score_among
from ._view import literal

_UP, _DOWN = "C3", "C0"
# A longer sequence has no room for its symbols.
_MOST_SYMBOLS = 220


def shapley(
    explanation: Any, ax: Axes | None = None, *, top: int = 15, score: int | None = None
) -> Axes:
    """Draw Shapley values: bars for one row, and for several a point for each row and feature.

    Parameters
    ----------
    explanation : what `oxsvm.explain.shapley` gave
    ax : matplotlib Axes, optional
    top : int, default=15
        How many features, by their mean absolute value.
    score : int, optional
        Which pair, class or output, if there are several.

    Returns
    -------
    The Axes.
    """
    POSITIVE_COUNT.check(top, "top", "plot.shapley")
    values = _one_score(explanation.values, 2, score, "plot.shapley")
    order = np.argsort(-abs(values).mean(axis=0), kind="stable")[:top][::-1]
    names = [literal(explanation.feature_names[j]) for j in order]
    ax = plt.subplots(layout="constrained")[1] if ax is None else ax
    data = np.asarray(explanation.data)[:, order].astype(float)
    if len(values) == 1:
        own = values[0, order]
        ax.barh(range(len(order)), own, color=np.where(own > 0, _UP, _DOWN).tolist())
        names = [f"{name} = {value:.4g}" for name, value in zip(names, data[0], strict=True)]
    else:
        heights = np.arange(len(order)) + np.random.default_rng(0).uniform(-0.3, 0.3, data.shape)
        ranks = (rankdata(data, axis=0, nan_policy="omit") - 0.5) / len(data)
        style: dict[str, Any] = {"s": 10, "cmap": "coolwarm", "vmin": 0, "vmax": 1, "linewidths": 0}
        points = ax.scatter(values[:, order], heights, c=ranks, plotnonfinite=True, **style)
        bar = ax.figure.colorbar(points, ax=ax, label="feature value", aspect=40)
        bar.set_ticks([0, 1], labels=["low", "high"])
    ax.axvline(0, color="k", linewidth=0.8)
    ax.set_yticks(range(len(order)), names)
    name = explanation.output_names[score] if explanation.values.ndim == 3 else "the score"
    ax.set_xlabel(literal(f"Shapley value: the effect on {name}"))
    return ax


def positions(
    values: Floats, sequence: Any, ax: Axes | None = None, *, score: int | None = None
) -> Axes:
    """Draw each position's part of one sequence's score, with its symbols if they fit.

    Parameters
    ----------
    values : one of the arrays that `oxsvm.explain.positions` gave
    sequence : the string or list of tokens that it is for
    ax : matplotlib Axes, optional
    score : int, optional
        Which pair or output, if there are several.

    Returns
    -------
    The Axes.
    """
    if len(values) != len(sequence):
        raise ValueError(
            f"There are {len(values)} values for {len(sequence)} positions. Give one sequence, and "
            "its own array."
        )
    values, count = _one_score(np.asarray(values), 1, score, "plot.positions"), len(sequence)
    width = float(np.clip(count / 12, 6.4, 15))
    ax = plt.subplots(figsize=(width, 2.8), layout="constrained")[1] if ax is None else ax
    edges = np.arange(count + 1) - 0.5
    ax.stairs(values.clip(min=0), edges, fill=True, color=_UP)
    ax.stairs(values.clip(max=0), edges, fill=True, color=_DOWN)
    ax.set(xlabel="position", ylabel="part of the score", xlim=(-0.5, max(count, 1) - 0.5))
    if count <= _MOST_SYMBOLS:
        symbols = list(
            map(literal, sequence.decode("latin-1") if isinstance(sequence, bytes) else sequence)
        )
        points = 72 * ax.figure.bbox.width / ax.figure.dpi * ax.get_position().width
        above = ax.secondary_xaxis("top")
        above.set_xticks(
            range(count),
            symbols,
            family="monospace",
            size=min(10, 1.6 * points / max(count, 1)),
            rotation=0 if isinstance(sequence, (str, bytes)) else 90,
        )
        above.tick_params(length=0)
    return ax


def _one_score(values: Floats, axes: int, score: int | None, caller: str) -> Floats:
    if values.ndim == axes:
        return values
    score_among(values.shape[-1]).check(score, "score", caller)
    return values[..., score]
