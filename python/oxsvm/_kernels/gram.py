"""Binds a resolved kernel to samples, in the form that the core takes."""

from functools import partial
from typing import Any

import numpy as np

from .. import _native
from .._boundary.control import Budget
from .._boundary.records import NativeGram, Standard
from .._boundary.types import Floats, Numbers
from .._validation import matrix as _matrix
from .._validation import samples as _samples
from . import function as _function
from .definition import FunctionDefinition, NativeDefinition
from .expression import Expression, Leaf

# Samples that are compared with themselves at a time, to see whether a change matters.
_COMPARED_TOGETHER = 32


class _StandardLeaf:
    def __init__(self, leaf: Leaf, samples: Any, budget: Budget) -> None:
        self.own = Standard(str(leaf.name), _matrix.to_native(samples), **leaf.values())

    def against(self, queries: Any) -> NativeGram:
        return Standard(self.own.name, _matrix.to_native(queries), *self.own[2:])


class _PluginLeaf:
    def __init__(self, leaf: Leaf, samples: Any, budget: Budget) -> None:
        definition = leaf.definition
        assert isinstance(definition, NativeDefinition)
        self.instance = definition.instantiate(leaf.values())
        self.convert = _samples.to_symbols if definition.kind == "strings" else _matrix.to_native
        self.own = self.instance.prepare(self.convert(samples), None, budget.control())

    def against(self, queries: Any) -> NativeGram:
        return self.instance.prepare(self.convert(queries), self.own, Budget().control())


class _FunctionLeaf:
    def __init__(self, leaf: Leaf, samples: Any, budget: Budget) -> None:
        definition = leaf.definition
        assert isinstance(definition, FunctionDefinition)
        given = {k: v for k, v in leaf.params.items() if k != "gamma" or v is not None}
        self.function, self.samples = partial(definition.function, **given), samples
        self.own = _function.within(budget, self.against(samples))

    def against(self, queries: Any) -> _function.Block:
        return _function.block_source(self.function, queries, self.samples)


_BINDERS: dict[type, Any] = {NativeDefinition: _PluginLeaf, FunctionDefinition: _FunctionLeaf}


class Gram:
    """A kernel with its reference samples: a training set, support vectors or landmarks."""

    def __init__(self, kernel: Expression, samples: Any, budget: Budget | None = None) -> None:
        self.kernel, self.budget = kernel, budget or Budget()
        self.leaves = [
            _BINDERS.get(type(leaf.definition), _StandardLeaf)(leaf, samples, self.budget)
            for leaf in kernel.leaves()
        ]

    def own(self, *, centred: bool = False) -> NativeGram:
        """The kernel among the reference samples. `centred` lets a linear one move its origin."""
        own = self.kernel._assemble(leaf.own for leaf in self.leaves)
        return own._replace(centred=True) if centred and isinstance(own, Standard) else own

    def against(self, queries: Any) -> NativeGram:
        """The kernel between other samples and the reference ones."""
        return self.kernel._assemble(leaf.against(queries) for leaf in self.leaves)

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
    if kernel.kind != "objects":
        return kept
    kept, bare = (_samples.without_unused_names(kept, values=flag) for flag in (False, True))
    if _dtypes(bare) == _dtypes(kept):
        return kept
    # A function that reads the categories' codes needs them all.
    grams = Gram(kernel, kept), Gram(kernel, bare)
    try:
        for some in np.array_split(all_rows(kept), len(rows) // _COMPARED_TOGETHER + 1):
            before, after = (gram.block(gram.against(kept), some, some) for gram in grams)
            if not np.array_equal(before, after):
                return kept
    except Exception:
        return kept
    return bare


def _dtypes(samples: Any) -> list[Any]:
    return (
        list(samples.dtypes) if hasattr(samples, "columns") else [getattr(samples, "dtype", None)]
    )
