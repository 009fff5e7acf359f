"""Kernels as objects: with parameters to search, and sums, products and scales."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from .._boundary.control import Budget
from .._boundary.records import Combined, NativeGram
from .._boundary.types import BlockFunction, Floats
from .._storage import public
from .._validation import samples as _samples
from .._validation.parameters import POSITIVE, SHARED, ParameterError, instance
from .definition import REQUIRED
from .expression import Expression, Leaf
from .gram import Gram, all_rows
from .resolve import LocalData, resolve


class BaseKernel(Expression):
    """What a `Kernel` and the combinations of kernels have in common."""

    # Makes NumPy's scalars defer to `__rmul__`.
    __array_ufunc__ = None

    def __call__(self, A: Any, B: Any = None, *, n_jobs: int | None = None) -> Floats:
        """The kernel's values between each sample of `A` and each of `B`, which defaults to `A`."""
        SHARED["n_jobs"].check(n_jobs, "n_jobs", "a kernel")
        if any(leaf.name == "precomputed" for leaf in self.leaves()):
            raise ParameterError("The kernel 'precomputed' has no values of its own to compute.")
        kind, same, budget = self.kind, B is None or B is A, Budget(n_jobs)
        A = _samples.validate(A, kind)
        B = A if same else _samples.validate(B, kind)
        if kind == "vectors" and A.shape[1] != B.shape[1]:
            raise ValueError(f"A has {A.shape[1]} features, but B has {B.shape[1]}.")
        gram = Gram(resolve(self, None, LocalData(B, None, n_jobs)), B, budget)
        return gram.block(gram.own() if same else gram.against(A), all_rows(A), all_rows(B))

    def __add__(self, other: object) -> BaseKernel:
        return Sum(self, other) if isinstance(other, BaseKernel) else NotImplemented

    def __radd__(self, other: object) -> BaseKernel:
        # The built-in `sum` starts from 0.
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __mul__(self, other: Any) -> BaseKernel:
        if isinstance(other, BaseKernel):
            return Product(self, other)
        POSITIVE.check(other, "scale", "a scaled kernel")
        return Scaled(other, self)

    __rmul__ = __mul__


@public
class Kernel(Leaf, BaseKernel):
    """A kernel with its parameters.

    Pass it as an estimator's `kernel`, search its parameters as `kernel__<name>`, or call it for
    a Gram matrix. `a + b`, `a * b` and `0.5 * a` are kernels too.

    Parameters
    ----------
    name : str or callable
        One of `available_kernels()`, or a block function `function(A, B, **params)`.
    **params
        The kernel's own; `describe()` lists them. An estimator fills in an unset `gamma`.
    """

    def __init__(self, name: str | BlockFunction, **params: Any) -> None:
        self.name, self.params, self.pinned = name, params, None
        self.check()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The name and every parameter. An unset `gamma` is None."""
        unset = {"gamma": None} if "gamma" in self.definition.parameters else {}
        return {"name": self.name} | self.values() | unset | self.params

    def set_params(self, **params: Any) -> Kernel:
        """Change parameters in place. Nothing changes if one is refused."""
        changed = self.with_params(**params)
        if (name := changed.params.pop("name", self.name)) != self.name:
            changed.name, changed.pinned = name, None
        changed.check()
        vars(self).update(vars(changed))
        return self

    def describe(self) -> str:
        """What the kernel computes, and its parameters with their defaults."""
        lines = [
            f"  {name}{'' if p.default is REQUIRED else f'={p.default!r}'}: {p.doc}".rstrip(": ")
            for name, p in self.definition.parameters.items()
        ]
        return "\n".join([f"{self.name}: {self.definition.doc}", *lines])

    def __sklearn_clone__(self) -> Kernel:
        return self.with_params(**copy.deepcopy(self.params))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Kernel):
            return NotImplemented
        ours, theirs = self.get_params(), other.get_params()
        return ours.keys() == theirs.keys() and all(
            np.array_equal(ours[k], theirs[k]) for k in ours
        )

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        name = (
            repr(self.name)
            if isinstance(self.name, str)
            else getattr(self.name, "__name__", self.name)
        )
        return f"Kernel({', '.join([str(name), *(f'{k}={v!r}' for k, v in self.params.items())])})"


_KERNEL = instance("a Kernel", BaseKernel)


class _Combination(BaseKernel, BaseEstimator):
    def __sklearn_clone__(self) -> Any:
        return self.map(lambda leaf: leaf.with_params(**copy.deepcopy(leaf.params)))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(self.leaves()))


class _Pair(_Combination):
    def __init__(self, k1: BaseKernel, k2: BaseKernel) -> None:
        # Copies, so that setting one part's parameter cannot change the other's, as in `k + k`.
        self.k1, self.k2 = k1.map(Leaf.with_params), k2.map(Leaf.with_params)

    def leaves(self) -> Iterator[Leaf]:
        for name in ("k1", "k2"):
            _KERNEL.check(getattr(self, name), name, "a combined kernel")
            yield from getattr(self, name).leaves()

    def map(self, change: Callable[[Leaf], Leaf]) -> BaseKernel:
        return type(self)(self.k1.map(change), self.k2.map(change))

    def _assemble(self, leaves: Iterator[NativeGram]) -> NativeGram:
        first, second = self.k1._assemble(leaves), self.k2._assemble(leaves)
        return Combined("sum" if isinstance(self, Sum) else "product", first, second)


@public
class Sum(_Pair):
    """`k1 + k2`."""

    def __repr__(self) -> str:
        return f"({self.k1!r} + {self.k2!r})"


@public
class Product(_Pair):
    """`k1 * k2`."""

    def __repr__(self) -> str:
        return f"({self.k1!r} * {self.k2!r})"


@public
class Scaled(_Combination):
    """`scale * kernel`. The kernel's parameters keep their names, with `scale` beside them."""

    def __init__(self, scale: float, kernel: Any) -> None:
        self.scale, self.kernel = scale, kernel.map(Leaf.with_params)
        if isinstance(kernel, Scaled):
            self.scale, self.kernel = scale * kernel.scale, self.kernel.kernel

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**self.kernel.get_params(deep), "scale": self.scale}

    def set_params(self, **params: Any) -> Scaled:
        POSITIVE.check(scale := params.pop("scale", self.scale), "scale", "a scaled kernel")
        self.kernel.set_params(**params)
        self.scale = scale
        return self

    def leaves(self) -> Iterator[Leaf]:
        yield from self.kernel.leaves()

    def map(self, change: Callable[[Leaf], Leaf]) -> BaseKernel:
        return Scaled(self.scale, self.kernel.map(change))

    def _assemble(self, leaves: Iterator[NativeGram]) -> NativeGram:
        return Combined("product", self.kernel._assemble(leaves), float(self.scale))

    def __repr__(self) -> str:
        return f"{self.scale!r} * {self.kernel!r}"
