"""Binds a resolved kernel to samples, in the form that the core takes."""

from functools import partial
from typing import Any

import numpy as np

from . import _function, _matrix, _native, _samples
from ._definition import FunctionDefinition, NativeDefinition
from ._kernel import BaseKernel, Kernel, Product, Scaled, Sum
from ._parameters import SHARED, ParameterError
from ._types import Floats, Numbers


def prepare(leaf: Kernel, samples: Any) -> _native.Prepared:
    """The samples as a native plugin wants them."""
    return _PluginLeaf(leaf, samples).prepared


class _StandardLeaf:
    def __init__(self, leaf: Kernel, samples: Any) -> None:
        values = leaf.values()
        self.name = leaf.name
        self.formula = values.get("gamma", 0.0), values.get("coef0", 0.0), values.get("degree", 0)
        self.own = self.against(samples)

    def against(self, queries: Any) -> tuple[Any, ...]:
        return self.name, _matrix.to_native(queries), self.formula


class _PluginLeaf:
    def __init__(self, leaf: Kernel, samples: Any) -> None:
        definition = leaf.definition
        assert isinstance(definition, NativeDefinition)
        self.instance = definition.instantiate(leaf.values())
        self.convert = _samples.to_symbols if definition.kind == "strings" else _matrix.to_native
        self.prepared = self.instance.prepare(self.convert(samples), None)
        self.own = "plugin", self.prepared

    def against(self, queries: Any) -> tuple[Any, ...]:
        return "plugin", self.instance.prepare(self.convert(queries), self.prepared)


class _FunctionLeaf:
    def __init__(self, leaf: Kernel, samples: Any) -> None:
        definition = leaf.definition
        assert isinstance(definition, FunctionDefinition)
        given = {k: v for k, v in leaf.params.items() if k != "gamma" or v is not None}
        self.function, self.samples = partial(definition.function, **given), samples
        self.own = self.against(samples)

    def against(self, queries: Any) -> tuple[Any, ...]:
        return "function", _function.block_source(self.function, queries, self.samples)


class Gram:
    """A kernel with its reference samples: a training set, support vectors or landmarks."""

    def __init__(self, kernel: BaseKernel, samples: Any) -> None:
        binders: dict[type, Any] = {
            NativeDefinition: _PluginLeaf,
            FunctionDefinition: _FunctionLeaf,
        }
        self.kernel = kernel
        self.leaves = [
            binders.get(type(leaf.definition), _StandardLeaf)(leaf, samples)
            for leaf in kernel.leaves()
        ]

    def own(self, *, centred: bool = False) -> tuple[Any, ...]:
        """The kernel among the reference samples. `centred` lets a linear one move its origin."""
        described = _assemble(self.kernel, [leaf.own for leaf in reversed(self.leaves)])
        return (
            ("centred_linear", *described[1:])
            if centred and described[0] == "linear"
            else described
        )

    def against(self, queries: Any) -> tuple[Any, ...]:
        """The kernel between other samples and the reference ones."""
        return _assemble(self.kernel, [leaf.against(queries) for leaf in reversed(self.leaves)])

    def probe_functions(self) -> None:
        for leaf in self.leaves:
            if isinstance(leaf, _FunctionLeaf):
                _function.probe(leaf.function, leaf.samples)

    def block(
        self,
        queries: tuple[Any, ...],
        rows: Numbers,
        columns: Numbers,
        n_jobs: int | None,
        reference: tuple[Any, ...] | None = None,
    ) -> Floats:
        """The values between `rows` of what `own` or `against` gave, and reference `columns`."""
        out = np.empty((len(rows), len(columns)))
        _native.fill((queries, rows), (reference or self.own(), columns), out, (n_jobs, None, None))
        if not _native.all_finite(out):
            raise ValueError("The kernel's values overflow. Scale the samples.")
        return out


def _assemble(kernel: BaseKernel, leaves: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    """Takes the leaves from the end of the list."""
    if type(kernel) is Kernel:
        return leaves.pop()
    if isinstance(kernel, Scaled):
        return "product", _assemble(kernel.kernel, leaves), ("constant", kernel.scale)
    assert isinstance(kernel, (Sum, Product))
    operator = "sum" if isinstance(kernel, Sum) else "product"
    return operator, _assemble(kernel.k1, leaves), _assemble(kernel.k2, leaves)


def all_rows(samples: Any) -> Numbers:
    return np.arange(_samples.count(samples), dtype=np.uint32)


def gram_matrix(kernel: BaseKernel, A: Any, B: Any, n_jobs: int | None) -> Floats:
    from ._resolve import resolve

    SHARED["n_jobs"].check(n_jobs, "n_jobs", "a kernel")
    if any(leaf.name == "precomputed" for leaf in kernel.leaves()):
        raise ParameterError("The kernel 'precomputed' has no values of its own to compute.")
    kind, same = kernel.kind, B is None or B is A
    A = _samples.validate(A, kind)
    B = A if same else _samples.validate(B, kind)
    if kind == "vectors" and A.shape[1] != B.shape[1]:
        raise ValueError(f"A has {A.shape[1]} features, but B has {B.shape[1]}.")
    gram = Gram(resolve(kernel, None, B, np.ones(_samples.count(B)), n_jobs), B)
    return gram.block(gram.own() if same else gram.against(A), all_rows(A), all_rows(B), n_jobs)
