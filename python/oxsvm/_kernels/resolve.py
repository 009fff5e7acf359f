"""Fills in what a kernel takes from its training data: gamma, and the symbols of sequences."""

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
from .._validation import sequences as _sequences
from .._validation.parameters import ParameterError
from . import registry
from .definition import ALPHABET, STANDARD, FunctionDefinition, NativeDefinition
from .expression import Expression, Leaf
from .gram import Gram

# Strings with all four bases are DNA if at least this share of their symbols are bases, leaving
# out N and the gaps of an alignment.
_LEAST_BASES = 0.9


class Data(Protocol):
    """What is known of the training samples, wherever they are."""

    def selected(self, leaf: Leaf) -> Data:
        """The same of the columns that a leaf takes from a table."""

    def columns(self, leaf: Leaf) -> int | None:
        """None if the samples are not vectors."""

    def own_gamma(self, leaf: Leaf) -> float | None:
        """What "scale" means to a native plugin that has its own rule."""

    @property
    def moments(self) -> tuple[float, float]:
        """The mean and the variance of all entries."""

    @property
    def has_tokens(self) -> bool: ...

    @property
    def symbols(self) -> Counter[Any]: ...


class LocalData:
    def __init__(self, samples: Any, weights: Floats | None, n_jobs: int | None) -> None:
        self.samples, self.n_jobs = samples, n_jobs
        self.weights = np.ones(_samples.count(samples)) if weights is None else weights

    def selected(self, leaf: Leaf) -> LocalData:
        return LocalData(leaf._select(self.samples), self.weights, self.n_jobs)

    @property
    def has_tokens(self) -> bool:
        return _sequences.are_tokens(self.samples)

    def columns(self, leaf: Leaf) -> int | None:
        X = self.samples
        is_table = len(getattr(X, "shape", ())) == 2 and (
            sp.issparse(X) or np.asarray(X).dtype.kind in "biuf"
        )
        return int(X.shape[1]) if is_table else None

    def own_gamma(self, leaf: Leaf) -> float | None:
        whole = leaf.with_params()
        whole.columns = None
        gamma: float | None = Gram(whole, self.samples).own().scale_gamma(self.weights)
        return gamma

    @cached_property
    def moments(self) -> tuple[float, float]:
        X = _matrix.to_native(_matrix.arrange(self.samples))
        return _native.pooled_moments(X, self.weights, Budget(self.n_jobs).control())

    @cached_property
    def symbols(self) -> Counter[Any]:
        strings, found = self.samples[self.weights > 0], Counter[str]()
        if self.has_tokens:
            return Counter(token for tokens in strings for token in tokens)
        # A part at a time, since counting takes eight bytes a symbol.
        for part in np.array_split(strings, sum(map(len, strings)) // 2**22 + 1):
            counts = np.bincount(_sequences.to_symbols(part, {}).symbols)
            found.update({chr(code): int(counts[code]) for code in np.flatnonzero(counts)})
        return found


def lacks_gamma(leaf: Leaf) -> bool:
    return leaf.definition.takes_gamma and leaf.params.get("gamma") is None


def first_gamma(kernel: Expression) -> float | None:
    gammas = (leaf.params.get("gamma") for leaf in kernel.leaves())
    return next((float(g) for g in gammas if isinstance(g, (int, float, np.number))), None)


def resolve(kernel: Expression, gamma: float | str | None, data: Data) -> Any:
    """A copy of `kernel` that leaves nothing to the data. Any `gamma` fills the unset ones."""

    is_table = kernel.kind == "table"

    def resolve_leaf(leaf: Leaf) -> Leaf:
        leaf.check()
        leaf, own = leaf.with_params(), data.selected(leaf) if is_table else data
        is_installed = isinstance(leaf.name, str) and not (leaf.pinned or leaf.name in STANDARD)
        if is_installed and leaf.bundled is None:
            leaf.bundled = registry.is_bundled(str(leaf.name))
        if leaf.definition.kind == "strings":
            leaf.tokens = own.has_tokens
        leaf.params |= _alphabet(leaf, own)
        filled = gamma is not None and lacks_gamma(leaf)
        wanted = gamma if filled else leaf.values().get("gamma")
        if isinstance(wanted, str) and wanted in ("scale", "auto"):
            wanted = _gamma(leaf, wanted == "scale", own)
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
    if leaf.tokens and (found[name] == "dna" or values.get("reverse_complement")):
        raise ParameterError(f"{leaf!r} reads DNA from strings, but X holds lists of tokens.")
    if found[name] == "auto":
        is_dna = not leaf.tokens and (values.get("reverse_complement") or _is_dna(data.symbols))
        found[name] = "dna" if is_dna else "symbols"
    if values.get("alphabet_size", 0) is None:
        found["alphabet_size"] = 4 if found[name] == "dna" else max(len(data.symbols), 2)
    return found


def _is_dna(symbols: Counter[str]) -> bool:
    bases = [sum(symbols[s] for s in names) for names in ("Aa", "Cc", "Gg", "TtUu")]
    known = symbols.total() - sum(symbols[s] for s in "Nn-.")
    # Two letters are more likely states, such as T and N, or the alleles A and a.
    return bases.count(0) < 2 and sum(bases) >= (_LEAST_BASES if all(bases) else 1) * known
