"""Fills in what a kernel takes from its training data: gamma, and the alphabet of strings."""

import math
from collections import Counter
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp

from .. import _native
from .._boundary.control import Budget
from .._boundary.types import Floats
from .._validation import matrix as _matrix
from .._validation import samples as _samples
from .definition import ALPHABET, FunctionDefinition, NativeDefinition
from .expression import Expression, Leaf
from .gram import Gram

# Strings with all four bases are DNA if at least this share of their symbols are bases, leaving
# out N and the gaps of an alignment.
_LEAST_BASES = 0.9


class Data(Protocol):
    """What is known of the training samples, wherever they are."""

    def columns(self, leaf: Leaf) -> int | None:
        """None if the samples are not vectors."""

    def own_gamma(self, leaf: Leaf) -> float | None:
        """What "scale" means to a native plugin that has its own rule."""

    @property
    def moments(self) -> tuple[float, float]:
        """The mean and the variance of all entries."""

    @property
    def symbols(self) -> Counter[str]: ...


class LocalData:
    def __init__(self, samples: Any, weights: Floats | None, n_jobs: int | None) -> None:
        self.samples, self.n_jobs = samples, n_jobs
        self.weights = np.ones(_samples.count(samples)) if weights is None else weights

    def columns(self, leaf: Leaf) -> int | None:
        X = self.samples
        is_table = len(getattr(X, "shape", ())) == 2 and (
            sp.issparse(X) or np.asarray(X).dtype.kind in "biuf"
        )
        return int(X.shape[1]) if is_table else None

    def own_gamma(self, leaf: Leaf) -> float | None:
        gamma: float | None = Gram(leaf, self.samples).own().scale_gamma(self.weights)
        return gamma

    @cached_property
    def moments(self) -> tuple[float, float]:
        X = _matrix.to_native(_matrix.arrange(self.samples))
        return _native.pooled_moments(X, self.weights, Budget(self.n_jobs).control())

    @cached_property
    def symbols(self) -> Counter[str]:
        strings, found = self.samples[self.weights > 0], Counter[str]()
        # A part at a time, since counting takes eight bytes a symbol.
        for part in np.array_split(strings, sum(map(len, strings)) // 2**22 + 1):
            counts = np.bincount(_samples.to_symbols(part).symbols)
            found.update({chr(code): int(counts[code]) for code in np.flatnonzero(counts)})
        return found


def lacks_gamma(leaf: Leaf) -> bool:
    return "gamma" in leaf.definition.parameters and leaf.params.get("gamma") is None


def first_gamma(kernel: Expression) -> float | None:
    gammas = (leaf.params.get("gamma") for leaf in kernel.leaves())
    return next((float(g) for g in gammas if isinstance(g, (int, float, np.number))), None)


def resolve(kernel: Expression, gamma: float | str | None, data: Data) -> Any:
    """A copy of `kernel` that leaves nothing to the data. Any `gamma` fills the unset ones."""

    def resolve_leaf(leaf: Leaf) -> Leaf:
        leaf.check()
        leaf = leaf.with_params(**_alphabet(leaf, data))
        filled = gamma is not None and lacks_gamma(leaf)
        wanted = gamma if filled else leaf.values().get("gamma")
        if isinstance(wanted, str) and wanted in ("scale", "auto"):
            wanted = _gamma(leaf, wanted == "scale", data)
        elif not filled and isinstance(leaf.definition, FunctionDefinition):
            wanted = None
        return leaf if wanted is None else leaf.with_params(gamma=wanted)

    return kernel.map(resolve_leaf)


def _gamma(leaf: Leaf, scale: bool, data: Data) -> float | None:
    """None if the samples are not vectors, and the kernel has no rule of its own."""
    is_native = isinstance(leaf.definition, NativeDefinition)
    if scale and is_native and (own := data.own_gamma(leaf)) is not None:
        return own
    if (columns := data.columns(leaf)) is None:
        return None
    variance = data.moments[1] if scale else 1.0
    gamma = 1 / (columns * variance) if variance != 0 else 1.0
    if not 0 < gamma < math.inf:
        raise ValueError(
            f"The dual coefficients or intercepts are not finite: the variance of X is {variance}, "
            "so its values are too large or too small for the kernel. Scale the features."
        )
    return gamma


def _alphabet(leaf: Leaf, data: Data) -> dict[str, Any]:
    name = next((n for n, p in leaf.definition.parameters.items() if p.rule is ALPHABET), None)
    if name is None:
        return {}
    values = leaf.values()
    found = {name: values[name]}
    if found[name] == "auto":
        is_dna = values.get("reverse_complement") or _is_dna(data.symbols)
        found[name] = "dna" if is_dna else "symbols"
    if values.get("alphabet_size", 0) is None:
        found["alphabet_size"] = 4 if found[name] == "dna" else max(len(data.symbols), 2)
    return found


def _is_dna(symbols: Counter[str]) -> bool:
    bases = [sum(symbols[s] for s in names) for names in ("Aa", "Cc", "Gg", "TtUu")]
    known = symbols.total() - sum(symbols[s] for s in "Nn-.")
    return sum(bases) >= (_LEAST_BASES if all(bases) else 1) * known > 0
