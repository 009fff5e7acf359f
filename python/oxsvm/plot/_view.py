"""The one or two columns of X that a picture shows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._boundary.types import Floats
from .._validation.matrix import to_dense

_RESOLUTION = 250


class View:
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
        # Some kernels refuse negative values.
        start = np.where(low >= 0, (low - border).clip(min=0), low - border)
        mesh = list(np.meshgrid(*np.linspace(start, high + border, _RESOLUTION).T))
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


def literal(text: Any) -> str:
    """Stops matplotlib from reading a label as mathematics, or hiding it for its underscore."""
    return str(text).replace("$", r"\$").replace("_", " _", int(str(text).startswith("_")))
