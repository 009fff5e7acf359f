"""The grid of a search: its defaults, the order to solve it in, and its edges."""

from typing import Any, TypeAlias

import numpy as np

from .._boundary.types import Floats
from .._estimators.kernel_parameter import takes_gamma
from .._estimators.report import warn
from .._kernels.gram import Gram, all_rows
from .._kernels.objects import BaseKernel
from .._kernels.resolve import LocalData, lacks_gamma, resolve
from .._validation import samples as _samples
from .._validation.parameters import (
    GAMMA,
    NON_NEGATIVE,
    NONE,
    POSITIVE_OR_INFINITE,
    Rule,
    instance,
    integer,
)

Axes: TypeAlias = dict[str, list[float]]
"""The values of "C" and, where they apply, of "epsilon" and "gamma", in that order."""

# The ends of the default axes, as powers of 2 times the data's own scale, and how many values.
_C_RANGE = -3, 9, 7
_GAMMA_RANGE = -6, 4, 6
_EPSILONS = 0.0, 0.1, 0.4
_PROBE_ROWS = 64


def _list_of(rule: Rule) -> Rule:
    def accepts(values: Any) -> bool:
        return np.ndim(values) == 1 and len(values) > 0 and all(map(rule.accepts, values))

    return Rule(accepts, f"a list whose items are each {rule.description}")


_COUNT = integer("a number of values", lambda n: 1 <= n <= 1000)
RULES = {
    "Cs": NONE | _COUNT | _list_of(POSITIVE_OR_INFINITE),
    "gammas": NONE | _COUNT | _list_of(GAMMA),
    "epsilons": NONE | _list_of(NON_NEGATIVE),
    "scoring": NONE | instance("a metric's name", str) | Rule(callable, "a scorer"),
}


def axes(search: Any, kernel: BaseKernel, data: LocalData, targets: Any) -> Axes:
    """The search's values, all as numbers."""

    def number(gamma: Any) -> float:
        if not isinstance(gamma, str):
            return float(gamma)
        pairs = zip(kernel.leaves(), resolve(kernel, gamma, data).leaves(), strict=True)
        return next(float(new.values().get("gamma") or 1) for old, new in pairs if lacks_gamma(old))

    has_gamma, regression = takes_gamma(search, kernel), hasattr(search, "epsilons")
    if search.gammas is not None and not has_gamma:
        warn(f"gammas is ignored: {kernel!r} has no unset gamma.")
    spread = _spread(targets, data.weights) if regression else 1.0
    found: Axes = {}
    if np.ndim(search.Cs):
        found["C"] = [float(C) for C in search.Cs]
    else:
        typical = resolve(kernel, "scale" if has_gamma else None, data)
        size = _kernel_size(typical, data.samples, data.weights)
        found["C"] = _spaced(spread / size, *_C_RANGE, search.Cs)
    if regression:
        default = [spread * epsilon for epsilon in _EPSILONS]
        found["epsilon"] = [
            float(e) for e in (default if search.epsilons is None else search.epsilons)
        ]
    if has_gamma and np.ndim(search.gammas):
        found["gamma"] = [number(gamma) for gamma in search.gammas]
    elif has_gamma:
        found["gamma"] = _spaced(number("scale"), *_GAMMA_RANGE, search.gammas)
    return found


def _spaced(unit: float, first: float, last: float, default: int, count: int | None) -> list[float]:
    factors = [1.0] if count == 1 else 2 ** np.linspace(first, last, count or default)
    return [float(unit * factor) for factor in factors]


def _spread(targets: Floats, weights: Floats) -> float:
    deviations = targets - np.average(targets, weights=weights)
    return float(np.sqrt(np.average(deviations**2, weights=weights))) or 1.0


def _kernel_size(kernel: BaseKernel, samples: Any, weights: Floats) -> float:
    """The samples' variance in the kernel's space, to the nearest power of 16."""
    rows = all_rows(samples)[weights > 0]
    rows = rows[:: max(1, len(rows) // _PROBE_ROWS)].copy()
    if getattr(kernel, "name", None) != "precomputed":
        samples = _samples.take(samples, rows)
        rows = all_rows(samples)
    gram = Gram(kernel, samples)
    block = gram.block(gram.own(centred=True), rows, rows, centred=True)
    variance = block.diagonal().mean() - block.mean()
    return float(16 ** np.round(np.log2(variance) / 4)) if variance > 0 else 1.0


def path(axes: Axes) -> list[tuple[int, dict[str, float]]]:
    """Each cell of C and epsilon with its flat index, in an order where each is near the last."""
    epsilons = axes.get("epsilon", [0.0])
    across, cells = [int(j) for j in np.argsort(epsilons)[::-1]], []
    for i in np.argsort(axes["C"]):
        for j in across:
            params = {"C": axes["C"][i]} | ({"epsilon": epsilons[j]} if "epsilon" in axes else {})
            cells.append((int(i) * len(epsilons) + j, params))
        across.reverse()
    return cells


def warn_of_edges(axes: Axes, means: Floats, best: dict[str, float]) -> None:
    """Warns of each parameter that is best at an end of its axis, and nowhere else as good."""
    winners = np.nonzero(means == np.nanmax(means))
    for (name, values), indices in zip(axes.items(), winners, strict=True):
        value, ends = best[name], (min(values), max(values))
        if (
            value in ends
            and 0 < value < np.inf
            and ends[0] < ends[1]
            and {values[i] for i in indices} == {value}
        ):
            warn(
                f"The best {name}, {value:.3g}, is on the edge of the grid. Add "
                f"{'smaller' if value == ends[0] else 'larger'} values to {name}s."
            )
