"""A fitted model over its data."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.validation import check_is_fitted

from .._boundary.types import Floats
from ._support import Inner
from ._view import View, literal

_MOST_LEGEND_CLASSES = 10
# With more points than this they shrink, and with more marks those fade.
_FEW_POINTS = 300
_FEW_MARKS = 100
_POINT_SIZE = 14


def margins(
    model: Any,
    X: Any,
    y: Any = None,
    ax: Axes | None = None,
    *,
    features: Sequence[int | str] | None = None,
) -> Axes:
    """Draw a fitted model over its training data.

    Two classes get the boundary and the margins, more get their regions, and one-class models
    their contour. Regression gets its tube on one feature, or its surface on two. Support vectors
    are ringed, and those that violate the margin get a red square instead.

    Parameters
    ----------
    model : estimator
        It may be inside a Pipeline, a search, CalibratedClassifierCV or TransformedTargetRegressor,
        and is drawn in the coordinates of X and y. An ensemble of folds has no one margin to show.
    X, y
        The data that it was fitted on. Other data is drawn with only its violators marked.
    ax : matplotlib Axes, optional
    features : sequence of int or str, optional
        The columns to draw, if X has more. The rest are held at their median, so the picture is a
        slice, and a point may lie on the other side of it from its prediction.

    Returns
    -------
    The Axes.
    """
    check_is_fitted(model)
    regression, classification = is_regressor(model), is_classifier(model)
    if y is None and (regression or classification):
        raise ValueError("margins needs y for a classifier or a regressor.")
    view, inner = View(X, features, (1, 2) if regression else (2,)), Inner(model)
    y = None if y is None else np.asarray(y).ravel()
    marks, (mesh, grid) = inner.marks(X, y), view.grid()
    ax = plt.subplots(layout="constrained")[1] if ax is None else ax
    points = view.points
    size = max(_POINT_SIZE * min(1, _FEW_POINTS / len(points)) ** 0.5, 2)
    style: dict[str, Any] = {"s": size, "linewidths": 0, "zorder": 1.5}
    if classification:
        _draw_classes(ax, model, mesh, grid, points, y, style)
        if len(model.classes_) == 2:
            _draw_boundary(ax, model, inner, mesh, grid)
    elif regression and len(mesh) == 1:
        ax.fill_between(mesh[0], *inner.tube(grid, marks.epsilon), alpha=0.2, label="tube")
        ax.plot(mesh[0], model.predict(grid), color="k")
        points = np.column_stack([points, y])
        ax.scatter(*points.T, color="C0", **style)
    elif regression:
        surface = ax.contourf(*mesh, model.predict(grid).reshape(mesh[0].shape), 15, alpha=0.5)
        ax.scatter(points[:, 0], points[:, 1], c=y, **style).set_clim(surface.get_clim())
        ax.figure.colorbar(surface, ax=ax, label="prediction")
    else:
        scores = model.decision_function(grid).reshape(mesh[0].shape)
        ax.contourf(*mesh, scores, levels=[0, np.inf], colors="C0", alpha=0.15)
        ax.contour(*mesh, scores, levels=[0], colors="k")
        ax.scatter(*points.T, color="C0", **style)
    if not inner.is_ensemble:
        _mark(ax, points[marks.on_margin], size, "k", "o", "support vector")
        _mark(ax, points[marks.violating], size, "crimson", "s", "violates the margin")
    ax.set(xlabel=literal(view.label(0)), ylabel=literal(view.label(1)) if len(mesh) == 2 else "y")
    if hidden := len(view.names) - len(mesh):
        ax.set_title(
            f"A slice, at the median of {hidden} other feature{'s' * (hidden > 1)}",
            fontsize="medium",
        )
    if ax.get_legend_handles_labels()[0]:
        scale = (_POINT_SIZE / size) ** 0.5
        for handle in ax.legend(
            fontsize="x-small", loc="upper right", markerscale=scale
        ).legend_handles:
            if handle is not None and handle.get_label() != "tube":
                handle.set_alpha(1)
    return ax


def _mark(ax: Axes, points: Floats, size: float, colour: str, marker: Any, label: str) -> None:
    """Under the data, which a crowd of marks would otherwise bury."""
    strength = min(1, _FEW_MARKS / max(len(points), 1)) ** 0.5
    ax.scatter(
        points[:, 0],
        points[:, 1],
        s=4 * size,
        marker=marker,
        facecolors="none",
        edgecolors=colour,
        linewidths=max(0.8 * strength, 0.4),
        alpha=strength,
        label=label,
    )


def _draw_classes(
    ax: Axes, model: Any, mesh: list[Floats], grid: Any, points: Floats, y: Any, style: Any
) -> None:
    classes = model.classes_
    few = len(classes) <= _MOST_LEGEND_CLASSES
    colours = (
        plt.get_cmap("tab10")(range(len(classes)))
        if few
        else plt.get_cmap("turbo")(np.linspace(0, 1, len(classes)))
    )
    regions = np.searchsorted(classes, model.predict(grid)).reshape(mesh[0].shape)
    palette, last = ListedColormap(colours), len(classes) - 1
    ax.pcolormesh(*mesh, regions, cmap=palette, vmin=0, vmax=last, alpha=0.15, rasterized=True)
    for label, colour in zip(classes, colours, strict=True):
        ax.scatter(
            *points[y == label].T, color=colour, label=literal(label) if few else None, **style
        )


def _draw_boundary(ax: Axes, model: Any, inner: Inner, mesh: list[Floats], grid: Any) -> None:
    def contour(values: Floats, widths: dict[float, float]) -> None:
        styles: Any = ["-" if width > 1 else "--" for width in widths.values()]
        lines: dict[str, Any] = {"linestyles": styles, "linewidths": list(widths.values())}
        ax.contour(*mesh, values.reshape(mesh[0].shape), list(widths), colors="k", **lines)

    if inner.is_calibrated:
        contour(model.predict_proba(grid)[:, 1], {0.5: 1.5})
    if not inner.is_ensemble:
        scores = inner.svm.decision_function(inner.features(grid))
        contour(scores, {-1: 0.8, 1: 0.8} if inner.is_calibrated else {-1: 0.8, 0: 1.5, 1: 0.8})
