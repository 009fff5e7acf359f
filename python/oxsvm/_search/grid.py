"""The grid of a search: its defaults, the order to solve it in, and its edges."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._boundary.types import Floats
from .._estimators.report import warn
from .._validation.parameters import (
    GAMMA,
    NON_NEGATIVE,
    NONE,
    POSITIVE_OR_INFINITE,
    Rule,
    instance,
    integer,
    list_of,
)

type Cell = tuple[int, ...]
"""An index along each axis."""

KERNEL_PREFIX = "kernel__"
_EPSILONS = 0.0, 0.1, 0.4
# A default axis grows past an edge by this factor, at most this many times.
_STEPS = {"C": 4.0, "gamma": 4.0, "epsilon": 2.0}
_MOST_GROWTHS = 3


def _is_kernel_grid(grid: Any) -> bool:
    return isinstance(grid, Mapping) and all(
        isinstance(name, str)
        and isinstance(values, (list, tuple, range, np.ndarray))
        and len(values)
        for name, values in grid.items()
    )


COUNT = integer("a number of values", lambda n: 1 <= n <= 1000)
RULES = {
    "Cs": NONE | COUNT | list_of(POSITIVE_OR_INFINITE),
    "gammas": NONE | COUNT | list_of(GAMMA),
    "epsilons": NONE | list_of(NON_NEGATIVE),
    "kernel_grid": NONE | Rule(_is_kernel_grid, "a dict of lists, by parameter"),
    "preprocessor": NONE
    | Rule(lambda v: hasattr(v, "fit_transform") and hasattr(v, "transform"), "a transformer"),
    "scoring": NONE | instance("a metric's name", str) | Rule(callable, "a scorer"),
}


def spaced(unit: float, first: float, last: float, default: int, count: int | None) -> list[float]:
    """`count` values from 2^`first` to 2^`last` times `unit`."""
    factors = [1.0] if count == 1 else 2 ** np.linspace(first, last, count or default)
    return [float(unit * factor) for factor in factors]


def target_scale(targets: Floats, weights: Floats) -> float:
    deviations = targets - np.average(targets, axis=0, weights=weights)
    return float(np.sqrt(np.average(deviations**2, axis=0, weights=weights).mean())) or 1.0


def epsilons(given: Any, scale: float) -> list[float]:
    return [scale * epsilon for epsilon in _EPSILONS] if given is None else list(map(float, given))


class Grid:
    def __init__(self, axes: dict[str, list[Any]], search: Any) -> None:
        """`axes` has "C" and, where they apply, "epsilon", "gamma" and the kernel's parameters."""
        self.axes = axes
        self.growths = {
            name: 0 for name in axes if name in _STEPS and getattr(search, f"{name}s") is None
        }

    def cells(self) -> list[Cell]:
        """In the order of `GridSearchCV`."""
        orders = (
            sorted(range(len(values)), key=values.__getitem__ if name in self.growths else int)
            for name, values in self.axes.items()
        )
        return list(itertools.product(*orders))

    def params(self, cell: Cell) -> dict[str, Any]:
        return {name: values[i] for (name, values), i in zip(self.axes.items(), cell, strict=True)}

    def kernel_of(self, cell: Cell) -> Cell:
        """The part of a cell that sets the kernel."""
        return cell[1 + ("epsilon" in self.axes) :]

    def paths(self, cells: Iterable[Cell]) -> list[list[Cell]]:
        """The `cells` of each kernel, in an order where each is near the last."""
        ranks = np.argsort(np.argsort(self.axes["C"], kind="stable"))

        def place(cell: Cell) -> tuple[Cell, int, float]:
            turn = 1 if ranks[cell[0]] % 2 else -1
            return self.kernel_of(cell), ranks[cell[0]], turn * self.params(cell).get("epsilon", 0)

        return [
            list(path) for _, path in itertools.groupby(sorted(cells, key=place), self.kernel_of)
        ]

    def edges(self, winners: list[Cell]) -> dict[str, float]:
        """Each parameter that is best at an end of its axis, and nowhere else as good."""
        found = {}
        for name in filter(_STEPS.__contains__, self.axes):
            value, *others = {self.params(cell)[name] for cell in winners}
            ends = min(self.axes[name]), max(self.axes[name])
            if not others and value in ends and 0 < value < np.inf and ends[0] < ends[1]:
                found[name] = value
        return found

    def grow(self, winners: list[Cell]) -> bool:
        """Adds a value past each edge of a default axis that holds the best cells, if it may."""
        edges = self.edges(winners)
        names = [name for name in edges if self.growths.get(name, _MOST_GROWTHS) < _MOST_GROWTHS]
        for name in names:
            self.growths[name] += 1
            self.axes[name].append(
                edges[name] * _STEPS[name] ** (1 if edges[name] == max(self.axes[name]) else -1)
            )
        return bool(names)

    def warn_of_edges(self, winners: list[Cell]) -> None:
        for name, value in self.edges(winners).items():
            warn(
                f"The best {name}, {value:.3g}, is on the edge of the grid. Add "
                f"{'smaller' if value == min(self.axes[name]) else 'larger'} values to {name}s."
            )
