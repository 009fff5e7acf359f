"""Pictures of a fitted model and of a search. Needs the extra `plot`."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Rectangle
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.validation import check_is_fitted

from .._boundary.types import Floats
from .._validation.matrix import to_dense
from ._support import Marks, mark

__all__ = ["margins", "search"]

_RESOLUTION = 250
_MOST_LEGEND_CLASSES = 10


class _View:
    """One or two columns of X. Any others are held at their median."""

    def __init__(
        self, X: Any, features: Sequence[int | str] | None, counts: tuple[int, ...]
    ) -> None:
        self.frame = X if hasattr(X, "columns") else None
        self.table = X if self.frame is not None else to_dense(X)
        if len(self.table.shape) != 2:
            raise ValueError(f"X must be a table of features, but has shape {self.table.shape}.")
        names = list(X.columns) if self.frame is not None else list(range(self.table.shape[1]))
        chosen = (
            names
            if features is None
            else [features]
            if isinstance(features, (int, str))
            else list(features)
        )
        if len(chosen) not in counts or len(set(chosen)) < len(chosen):
            wanted = " or ".join(map(str, counts))
            raise ValueError(
                f"Name {wanted} different features to draw, with features=. X has {len(names)}."
            )
        if unknown := [f for f in chosen if f not in names and f not in range(len(names))]:
            raise ValueError(f"X has no feature {unknown[0]!r}.")
        self.names, self.columns = names, [names.index(f) if f in names else int(f) for f in chosen]
        self.points = np.column_stack([self.column(j) for j in self.columns]).astype(float)

    def column(self, j: int) -> Any:
        return np.asarray(self.table[:, j] if self.frame is None else self.frame[self.names[j]])

    def label(self, axis: int) -> str:
        name = self.names[self.columns[axis]]
        return name if isinstance(name, str) else f"feature {name}"

    def grid(self) -> tuple[list[Floats], Any]:
        """The coordinates of a mesh over the data, and its points in the form of X."""
        low, high = np.nanmin(self.points, axis=0), np.nanmax(self.points, axis=0)
        border = np.where(high > low, 0.08 * (high - low), 1.0)
        mesh = list(np.meshgrid(*np.linspace(low - border, high + border, _RESOLUTION).T))
        drawn = {j: values.ravel() for j, values in zip(self.columns, mesh, strict=True)}
        columns = [
            drawn[j] if j in drawn else np.full(mesh[0].size, _typical(self.column(j)))
            for j in range(len(self.names))
        ]
        if self.frame is None:
            return mesh, np.column_stack(columns)
        return mesh, type(self.frame)(dict(zip(self.names, columns, strict=True)))


def _typical(values: Any) -> Any:
    if values.dtype.kind in "iuf":
        return np.nanmedian(values)
    _, first, counts = np.unique(values.astype(str), return_index=True, return_counts=True)
    return values[first[counts.argmax()]]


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
    model : estimator or Pipeline
        A Pipeline is drawn in the coordinates of X.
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
    view = _View(X, features, (1, 2) if regression else (2,))
    y = None if y is None else np.asarray(y).ravel()
    marks, (mesh, grid) = mark(model, X, y), view.grid()
    ax = plt.subplots()[1] if ax is None else ax
    points = view.points
    if classification:
        _draw_classes(ax, model, mesh, grid, points, y)
    elif regression:
        _draw_regression(ax, model.predict(grid), mesh, points, y, marks.epsilon)
        points = np.column_stack([points, y])[:, :2]
    else:
        scores = model.decision_function(grid).reshape(mesh[0].shape)
        ax.contourf(*mesh, scores, levels=[0, np.inf], colors="C0", alpha=0.15)
        ax.contour(*mesh, scores, levels=[0], colors="k")
        ax.scatter(points[:, 0], points[:, 1], s=12, color="C0")
    _draw_marks(ax, points, marks)
    ax.set(
        xlabel=_literal(view.label(0)), ylabel=_literal(view.label(1)) if len(mesh) == 2 else "y"
    )
    ax.legend(fontsize="x-small", loc="best")
    return ax


def _draw_classes(
    ax: Axes, model: Any, mesh: list[Floats], grid: Any, points: Floats, y: Any
) -> None:
    classes = model.classes_
    few = len(classes) <= _MOST_LEGEND_CLASSES
    colours = (
        plt.get_cmap("tab10")(range(len(classes)))
        if few
        else plt.get_cmap("turbo")(np.linspace(0, 1, len(classes)))
    )
    regions = np.searchsorted(classes, model.predict(grid)).reshape(mesh[0].shape)
    ax.pcolormesh(
        *mesh,
        regions,
        cmap=ListedColormap(colours),
        vmin=0,
        vmax=len(classes) - 1,
        alpha=0.15,
        rasterized=True,
    )
    if len(classes) == 2:
        scores = model.decision_function(grid).reshape(mesh[0].shape)
        ax.contour(
            *mesh,
            scores,
            levels=[-1, 0, 1],
            colors="k",
            linestyles=["--", "-", "--"],
            linewidths=[0.8, 1.5, 0.8],
        )
    for label, colour in zip(classes, colours, strict=True):
        across, up = points[y == label].T
        ax.scatter(across, up, s=14, color=colour, label=_literal(label) if few else None)


def _literal(text: Any) -> str:
    """Stops matplotlib from reading a label as mathematics, or hiding it for its underscore."""
    return str(text).replace("$", r"\$").replace("_", " _", int(str(text).startswith("_")))


def _draw_regression(
    ax: Axes, predictions: Floats, mesh: list[Floats], points: Floats, y: Any, epsilon: float
) -> None:
    if len(mesh) == 1:
        ax.fill_between(
            mesh[0], predictions - epsilon, predictions + epsilon, alpha=0.2, label="tube"
        )
        ax.plot(mesh[0], predictions, color="k")
        ax.scatter(points[:, 0], y, s=12, color="C0")
    else:
        surface = ax.contourf(*mesh, predictions.reshape(mesh[0].shape), levels=15, alpha=0.5)
        ax.scatter(points[:, 0], points[:, 1], s=14, c=y).set_clim(surface.get_clim())
        ax.figure.colorbar(surface, ax=ax, label="prediction")


def _draw_marks(ax: Axes, points: Floats, marks: Marks) -> None:
    style: dict[str, Any] = {"s": 60, "facecolors": "none", "linewidths": 0.8}
    ax.scatter(*points[marks.on_margin].T, edgecolors="k", label="support vector", **style)
    ax.scatter(
        *points[marks.violating].T,
        edgecolors="crimson",
        marker="s",
        label="violates the margin",
        **style,
    )


def search(cv: Any, ax: Axes | None = None) -> Axes:
    """Draw a search's mean score for each C and gamma, with the best cell outlined.

    Parameters
    ----------
    cv : SVCCV, SVRCV or GridSearchCV, or a Pipeline that ends in one
        Any other parameter, such as epsilon, is held at its best value.
    ax : matplotlib Axes, optional

    Returns
    -------
    The Axes.
    """
    while hasattr(cv, "steps"):
        cv = cv[-1]
    if not hasattr(cv, "cv_results_"):
        raise ValueError(
            f"search takes a fitted search, but this {type(cv).__name__} has no cv_results_."
        )
    best = cv.best_params_
    C, gamma = (
        next((key for key in best if key.split("__")[-1] == name), "") for name in ("C", "gamma")
    )
    if not C:
        raise ValueError(f"The search has no parameter C, only {list(best)}.")
    cells = {
        (params[C], params.get(gamma)): score
        for params, score in zip(
            cv.cv_results_["params"], cv.cv_results_["mean_test_score"], strict=True
        )
        if params.keys() == best.keys()
        and all(params[key] == best[key] for key in best.keys() - {C, gamma})
    }
    Cs, gammas = (
        sorted({cell[i] for cell in cells}, key=lambda v: (isinstance(v, str), v)) for i in (0, 1)
    )
    ax = plt.subplots()[1] if ax is None else ax
    scores = np.array([[cells.get((c, g), np.nan) for c in Cs] for g in gammas])
    # The few worst cells would otherwise use up the colours.
    image = ax.imshow(scores, origin="lower", aspect="auto", vmin=np.nanquantile(scores, 0.2))
    ax.figure.colorbar(image, ax=ax, label="mean test score", extend="min")
    corner = Cs.index(best[C]) - 0.5, gammas.index(best.get(gamma)) - 0.5
    ax.add_patch(
        Rectangle(corner, 1, 1, fill=False, edgecolor="crimson", linewidth=2.5, clip_on=False)
    )
    ax.set_xticks(range(len(Cs)), map(_tick, Cs))
    ax.set_yticks(range(len(gammas)), map(_tick, gammas))
    ax.set(xlabel="C", ylabel="gamma" if gamma else "", title=f"Best score: {cv.best_score_:.4g}")
    return ax


def _tick(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, (int, float, np.number)) else value or ""
