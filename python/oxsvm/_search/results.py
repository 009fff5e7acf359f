"""A search's scores, as they come in and as the user gets them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from .._boundary.records import Stop
from .._boundary.types import Floats
from .._estimators.report import warn
from .grid import KERNEL_PREFIX, Cell, Grid


class Outcome(NamedTuple):
    """Of one fold in one cell."""

    cell: Cell
    fold: int
    score: float
    held_out: Floats
    """The solver's scores for the fold's test rows."""
    gap: float
    stop: Stop


class Results:
    def __init__(self, folds: int) -> None:
        self.folds, self.best = folds, -np.inf
        self.scores: dict[Cell, dict[int, float]] = {}
        self.held_out: dict[Cell, dict[int, Floats]] = {}
        self.cut_short: set[Cell] = set()
        self.shortfall: tuple[float, Stop] | None = None

    def add(self, outcomes: Iterable[Outcome]) -> None:
        """Keeps the held-out scores only of cells that may yet be the best."""
        for cell, fold, score, held_out, gap, stop in outcomes:
            self.scores.setdefault(cell, {})[fold] = score
            self.held_out.setdefault(cell, {})[fold] = held_out
            if stop != "converged":
                self.shortfall = max(self.shortfall or (gap, stop), (gap, stop))
            if stop == "max_time":
                self.cut_short.add(cell)
            if len(self.scores[cell]) == self.folds and cell not in self.cut_short:
                mean = self._row(cell).mean()
                self.best = max(self.best, mean) if not np.isnan(mean) else self.best
                for other in [c for c, own in self.held_out.items() if len(own) == self.folds]:
                    if not self._row(other).mean() >= self.best:
                        del self.held_out[other]

    def _row(self, cell: Cell) -> Floats:
        """By fold. A cell that ran out of time counts only if all did."""
        own = {} if cell in self.cut_short and self.best > -np.inf else self.scores.get(cell, {})
        return np.array([own.get(fold, np.nan) for fold in range(self.folds)])

    def winners(self) -> list[Cell]:
        means = {cell: self._row(cell).mean() for cell in self.held_out}
        best = max((mean for mean in means.values() if not np.isnan(mean)), default=np.nan)
        return [cell for cell, mean in means.items() if mean == best]

    def table(self, grid: Grid) -> dict[str, Any]:
        """In the order and form of `GridSearchCV.cv_results_`."""
        params, scores = (
            list(map(grid.params, grid.cells())),
            np.array(list(map(self._row, grid.cells()))),
        )
        means = scores.mean(axis=1)
        if np.isnan(means).all():
            raise ValueError("Every score is NaN. The folds may be too small for this scoring.")
        if np.isnan(means).any() and not self.cut_short:
            warn("Some scores are NaN, and rank last.")

        def column(name: str) -> Any:
            kind = object if name.startswith(KERNEL_PREFIX) else float
            return np.fromiter((cell[name] for cell in params), kind)

        return {
            **{f"param_{name}": column(name) for name in grid.axes},
            "params": params,
            **{f"split{i}_test_score": split.copy() for i, split in enumerate(scores.T)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=1),
            "rank_test_score": rankdata(
                -np.where(np.isnan(means), -np.inf, means), method="min"
            ).astype(np.int32),
        }
