"""Binds a resolved kernel to samples, in the form that the core takes."""

from functools import cached_property
from typing import Any

import numpy as np

from .. import _native
from .._boundary.control import Budget
from .._boundary.records import Combined, NativeGram, Standard
from .._boundary.types import Floats, Numbers
from .._validation import matrix as _matrix
from .._validation import samples as _samples
from .._validation import sequences as _sequences
from . import function as _function
from .definition import FunctionDefinition, NativeDefinition
from .expression import Expression, Leaf, Parts

# Samples that are compared with themselves at a time, to see whether a change matters.
_COMPARED_TOGETHER = 32
# Values that are computed at a time, on their way to another dtype.
_CAST_TOGETHER = 1 << 22


def _check_width(queries: Any, reference: Any) -> None:
    if reference.shape[0] and queries.shape[1] != reference.shape[1]:
        raise ValueError(f"A has {queries.shape[1]} features, but B has {reference.shape[1]}.")


class _StandardLeaf:
    def __init__(self, leaf: Leaf, samples: Any, budget: Budget) -> None:
        self.own = Standard(str(leaf.name), _matrix.to_native(samples), **leaf.values())

    def against(self, queries: Any) -> NativeGram:
        _check_width(queries, self.own.matrix)
        return Standard(self.own.name, _matrix.to_native(queries), *self.own[2:])


class _PluginLeaf:
    def __init__(self, leaf: Leaf, samples: Any, budget: Budget) -> None:
        definition = leaf.definition
        assert isinstance(definition, NativeDefinition)
        self.instance = definition.instantiate(leaf.values())
        self.samples, self.vocabulary = samples, None
        if definition.kind == "strings":
            self.vocabulary, self.tokens = _sequences.number_tokens(samples, {}), leaf.tokens
        self.own = self.instance.prepare(self.convert(samples), None, budget.control())

    def convert(self, samples: Any) -> Any:
        if self.vocabulary is None:
            _check_width(samples, self.samples)
            return _matrix.to_native(samples)
        if _sequences.are_tokens(samples) and not self.tokens:
            raise ValueError("These samples are lists of tokens, but the kernel's are strings.")
        return _sequences.to_symbols(samples, self.vocabulary)

    def against(self, queries: Any) -> NativeGram:
        return self.instance.prepare(self.convert(queries), self.own, Budget().control())


class _FunctionLeaf:
    def __init__(self, leaf: Leaf, samples: Any, budget: Budget) -> None:
        definition = leaf.definition
        assert isinstance(definition, FunctionDefinition)
        given = {k: v for k, v in leaf.params.items() if k != "gamma" or v is not None}
        self.function, self.samples = definition.bound(given), samples
        self.own = _function.within(budget, self.against(samples))

    def against(self, queries: Any) -> _function.Block:
        return _function.block_source(self.function, queries, self.samples)


_BINDERS: dict[type, Any] = {NativeDefinition: _PluginLeaf, FunctionDefinition: _FunctionLeaf}


class Gram:
    """A kernel with its reference samples: a training set, support vectors or landmarks."""

    def __init__(self, kernel: Expression, samples: Any, budget: Budget | None = None) -> None:
        self.kernel, self.samples, self.budget = kernel, samples, budget or Budget()
        self.is_table = kernel.kind == "table"
        self.leaves = [
            _BINDERS.get(type(leaf.definition), _StandardLeaf)(leaf, own, self.budget)
            for leaf, own in zip(kernel.leaves(), self._by_leaf(samples), strict=True)
        ]

    def _by_leaf(self, samples: Any) -> list[Any]:
        return [
            leaf._select(samples) if self.is_table else samples for leaf in self.kernel.leaves()
        ]

    def _assemble(self, leaves: list[NativeGram], samples: Any, *, is_own: bool) -> NativeGram:
        def diagonal(part: Expression, native: NativeGram) -> Floats:
            if is_own:
                return _native.diagonal(native, _samples.count(samples), self.budget.control())
            # A part of a kernel on a table may itself take whole samples.
            own = _samples.validate(samples, part.kind) if self.is_table else samples
            return Gram(part, own, self.budget).diagonal()

        whole = self.kernel._assemble(Parts(iter(leaves), diagonal))
        # The core would solve a linear kernel for weights, which need all the columns.
        is_linear = isinstance(whole, Standard) and whole.name == "linear"
        return Combined("product", whole, 1.0) if is_linear and self.is_table else whole

    @cached_property
    def _own(self) -> NativeGram:
        return self._assemble([leaf.own for leaf in self.leaves], self.samples, is_own=True)

    def own(self, *, centred: bool = False) -> NativeGram:
        """The kernel among the reference samples. `centred` lets a linear one move its origin."""
        own = self._own
        return own._replace(centred=True) if centred and isinstance(own, Standard) else own

    def against(self, queries: Any) -> NativeGram:
        """The kernel between other samples and the reference ones."""
        pairs = zip(self.leaves, self._by_leaf(queries), strict=True)
        return self._assemble([leaf.against(own) for leaf, own in pairs], queries, is_own=False)

    def diagonal(self) -> Floats:
        count = _samples.count(self.samples)
        return _native.diagonal(self.own(), count, self.budget.control())

    def matrix(self, queries: Any, dtype: np.dtype[Any]) -> Any:
        """The values for all `queries`, or with None for the reference samples, each once."""
        columns, is_own = all_rows(self.samples), queries is None
        source, rows = (
            (self.own(), columns) if is_own else (self.against(queries), all_rows(queries))
        )
        if dtype == np.float64:
            return (
                square(source, len(rows), self.budget)
                if is_own
                else self.block(source, rows, columns)
            )
        out = np.empty((len(rows), len(columns)), dtype)
        height = max(min(_CAST_TOGETHER // len(columns), len(rows) // 16), 16)
        for top in range(0, len(rows), height):
            strip, rest = slice(top, top + height), slice(top if is_own else 0, None)
            with np.errstate(over="ignore"):
                out[strip, rest] = self.block(source, rows[strip], columns[rest])
            if is_own:
                out[top + height :, strip] = out[strip, top + height :].T
        return _finite(out)

    def probed(self) -> Gram:
        """Itself, once each function is seen to behave as a kernel."""
        for leaf in self.leaves:
            if isinstance(leaf, _FunctionLeaf):
                _function.probe(leaf.function, leaf.samples, leaf.own)
        return self

    def block(
        self, queries: NativeGram, rows: Numbers, columns: Numbers, *, centred: bool = False
    ) -> Floats:
        """The values between `rows` of what `own` or `against` gave, and reference `columns`."""
        out = np.empty((len(rows), len(columns)))
        _native.fill(queries, rows, self.own(centred=centred), columns, out, self.budget.control())
        return _finite(out)


def square(gram: NativeGram, count: int, budget: Budget) -> Floats:
    """The values among all `count` of a kernel's own samples, each computed once."""
    out = np.empty((count, count))
    _native.fill_square(gram, out, budget.control())
    return _finite(out)


def _finite(values: Floats) -> Floats:
    if not _native.all_finite(values):
        raise ValueError("The kernel's values overflow. Scale the samples.")
    return values


def all_rows(samples: Any) -> Numbers:
    return np.arange(_samples.count(samples), dtype=np.uint32)


def keep(kernel: Expression, samples: Any, rows: Any) -> Any:
    """A copy of some samples, with nothing of the others that the kernel can do without."""
    kept = _samples.keep(samples, rows, kernel.kind)
    if kernel.kind not in ("table", "objects"):
        return kept
    columns = [leaf.columns for leaf in kernel.leaves()]
    names = [name for own in columns for name in (own if isinstance(own, list) else [own])]
    if kernel.kind == "table" and all(isinstance(name, str) for name in names):
        kept = kept[list(dict.fromkeys(names))]
    kept, bare = (_samples.without_unused_names(kept, values=flag) for flag in (False, True))
    if _samples.dtypes(bare) == _samples.dtypes(kept):
        return kept
    # A function that reads the categories' codes needs them all.
    try:
        grams = Gram(kernel, kept), Gram(kernel, bare)
        for some in np.array_split(all_rows(kept), len(rows) // _COMPARED_TOGETHER + 1):
            before, after = (gram.block(gram.against(kept), some, some) for gram in grams)
            if not np.array_equal(before, after):
                return kept
    except Exception:
        return kept
    return bare
