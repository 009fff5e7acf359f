"""A search's scores by C and gamma."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm
from matplotlib.patches import Rectangle

from ._view import literal

# A larger grid has no room for numbers, or for a tick at each value.
_MOST_LABELS = 12
_COLOURS = 10


def search(cv: Any, ax: Axes | None = None, *, metric: str | None = None) -> Axes:
    """Draw a search's mean score for each C and gamma, with the best outlined.

    A grid is drawn as cells, and a random search as points. Each colour covers about as many of
    them, so that the good ones can be told apart.

    Parameters
    ----------
    cv : one of our searches or scikit-learn's, or a Pipeline that ends in one
        In a grid, any other parameter, such as epsilon, is held at its best value.
    ax : matplotlib Axes, optional
    metric : str, optional
        For a search with several. The default is the one that it refits by, or else its first.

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
    results = cv.cv_results_
    metrics = [key.removeprefix("mean_test_") for key in results if key.startswith("mean_test_")]
    refit = getattr(cv, "refit", None)
    default = refit if refit in metrics else metrics[0]
    if (metric := metric or default) not in metrics:
        raise ValueError(f"The search has no metric {metric!r}, only {metrics}.")
    scores = np.asarray(results[f"mean_test_{metric}"], dtype=float)
    is_chosen = metric == default and hasattr(cv, "best_index_")
    best = results["params"][index := cv.best_index_ if is_chosen else np.nanargmax(scores)]
    C, gamma = (
        next((key for key in best if key.split("__")[-1] == name), "") for name in ("C", "gamma")
    )
    if not C:
        raise ValueError(f"The search has no parameter C, only {list(best)}.")
    is_random = hasattr(cv, "param_distributions")
    cells = {
        (params[C], params.get(gamma)): score
        for params, score in zip(results["params"], scores, strict=True)
        if params.keys() == best.keys()
        and (is_random or all(params[key] == best[key] for key in best.keys() - {C, gamma}))
    } | {(best[C], best.get(gamma)): scores[index]}
    edges = np.unique(np.nanquantile(list(cells.values()), np.linspace(0, 1, _COLOURS + 1)))
    norm = BoundaryNorm(edges if len(edges) > 1 else edges + np.array([-1e-3, 1e-3]), 256)
    ax = plt.subplots(layout="constrained")[1] if ax is None else ax
    draw = _draw_points if is_random else _draw_cells
    colours = draw(ax, cells, (best[C], best.get(gamma)), norm)
    ax.figure.colorbar(colours, ax=ax, label=literal(f"mean test {metric}"), format="%.4g")
    ax.set(xlabel="C", ylabel="gamma" if gamma else "", title=f"Best score: {scores[index]:.4g}")
    return ax


def _axes(cells: dict[Any, float]) -> list[list[Any]]:
    return [
        sorted(set(own), key=lambda v: (isinstance(v, str), v)) for own in zip(*cells, strict=True)
    ]


def _draw_cells(ax: Axes, cells: dict[Any, float], best: Any, norm: BoundaryNorm) -> Any:
    Cs, gammas = _axes(cells)
    scores = np.array([[cells.get((c, g), np.nan) for c in Cs] for g in gammas])
    image = ax.imshow(scores, origin="lower", aspect="auto", norm=norm)
    for (row, column), score in np.ndenumerate(scores):
        if max(scores.shape) <= _MOST_LABELS and np.isfinite(score):
            colour = "k" if norm(score) > 140 else "w"
            ax.text(column, row, f"{score:#.3g}", color=colour, ha="center", va="center", size=7)
    corner = Cs.index(best[0]) - 0.5, gammas.index(best[1]) - 0.5
    ax.add_patch(
        Rectangle(corner, 1, 1, fill=False, edgecolor="crimson", linewidth=2.5, clip_on=False)
    )
    for axis, values in (ax.xaxis, Cs), (ax.yaxis, gammas):
        places = range(0, len(values), -(-len(values) // _MOST_LABELS))
        axis.set_ticks(places, [_tick(values[place]) for place in places], size="small")
    ax.tick_params("x", labelrotation=45 * (len(Cs) > 8))
    return image


def _draw_points(ax: Axes, cells: dict[Any, float], best: Any, norm: BoundaryNorm) -> Any:
    places = []
    for name, values, own in zip("xy", _axes(cells), zip(*cells, best, strict=True), strict=True):
        if all(isinstance(v, (int, float, np.number)) and 0 < v < np.inf for v in values):
            ax.set(**{f"{name}scale": "log"})
            places.append(list(own))
        else:
            getattr(ax, f"set_{name}ticks")(range(len(values)), map(_tick, values))
            places.append([values.index(value) for value in own])
    across, up = places
    ax.scatter(across[-1], up[-1], s=220, facecolors="none", edgecolors="crimson", linewidths=2.5)
    return ax.scatter(across[:-1], up[:-1], c=list(cells.values()), norm=norm, s=60, edgecolors="k")


def _tick(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, (int, float, np.number)) else value or ""
