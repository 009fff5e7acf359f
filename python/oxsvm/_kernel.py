"""Kernels as objects: with parameters to search, and sums, products and scales."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from . import _registry, _samples
from ._definition import REQUIRED, Definition, FunctionDefinition, NativeDefinition, define_function
from ._parameters import POSITIVE, ParameterError, instance
from ._types import BlockFunction, Floats


class BaseKernel:
    """What a `Kernel` and the combinations of kernels have in common."""

    # Makes NumPy's scalars defer to `__rmul__`.
    __array_ufunc__ = None

    def leaves(self) -> Iterator["Kernel"]:
        """The named kernels that this is made of, left to right."""
        raise NotImplementedError

    def map(self, change: Callable[["Kernel"], "Kernel"]) -> "BaseKernel":
        """The same combination of changed leaves."""
        raise NotImplementedError

    @property
    def is_psd(self) -> bool:
        """Whether every Gram matrix is positive semi-definite."""
        return all(leaf.is_psd for leaf in self.leaves())

    @property
    def kind(self) -> _samples.Kind:
        """What the samples are: "vectors", "strings", or "objects" for functions alone."""
        kinds = {leaf.definition.kind for leaf in self.leaves()} - {"objects"}
        if len(kinds) > 1:
            raise ParameterError(f"{self!r} mixes a string kernel with a numeric one.")
        return kinds.pop() if kinds else "objects"

    def __call__(self, A: Any, B: Any = None, *, n_jobs: int | None = None) -> Floats:
        """The kernel's values between each sample of `A` and each of `B`, which defaults to `A`."""
        from ._gram import gram_matrix

        return gram_matrix(self, A, B, n_jobs)

    def __add__(self, other: object) -> "BaseKernel":
        return Sum(self, other) if isinstance(other, BaseKernel) else NotImplemented

    def __radd__(self, other: object) -> "BaseKernel":
        # The built-in `sum` starts from 0.
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __mul__(self, other: Any) -> "BaseKernel":
        if isinstance(other, BaseKernel):
            return Product(self, other)
        POSITIVE.check(other, "scale", "a scaled kernel")
        return Scaled(other, self)

    __rmul__ = __mul__


class Kernel(BaseKernel):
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
        self.name, self.params = name, params
        # A registered function, held so that it travels in a pickle and outlasts its name.
        self.pinned: Definition | None = None
        self.check()

    @property
    def definition(self) -> Definition:
        """What the name stands for."""
        if self.pinned is not None:
            return self.pinned
        if isinstance(self.name, str):
            return _registry.find(self.name)
        if not callable(self.name):
            raise ParameterError(f"A kernel is a name or a function, not {self.name!r}.")
        return define_function(self.name)

    def check(self) -> None:
        """Raise if a parameter is unknown or of the wrong type."""
        definition = self.definition
        for name, value in self.params.items():
            if name in definition.parameters:
                if name != "gamma" or value is not None:
                    definition.parameters[name].rule.check(value, name, f"kernel {self.name!r}")
            elif not getattr(definition, "takes_any_parameter", False):
                raise ParameterError(
                    f"Kernel {self.name!r} has no parameter {name!r}. "
                    f"Its parameters are {list(definition.parameters)}."
                )

    def values(self) -> dict[str, Any]:
        """Every parameter's value, with the defaults filled in."""
        defaults = {name: p.default for name, p in self.definition.parameters.items()}
        given = {k: v for k, v in self.params.items() if k != "gamma" or v is not None}
        return {k: v for k, v in (defaults | given).items() if v is not REQUIRED}

    def with_params(self, **params: Any) -> "Kernel":
        """A copy with some parameters changed."""
        changed = copy.copy(self)
        changed.params = self.params | params
        return changed

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The name and every parameter. An unset `gamma` is None."""
        unset = {"gamma": None} if "gamma" in self.definition.parameters else {}
        return {"name": self.name} | self.values() | unset | self.params

    def set_params(self, **params: Any) -> "Kernel":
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

    def leaves(self) -> Iterator["Kernel"]:
        yield self

    def map(self, change: Callable[["Kernel"], "Kernel"]) -> "Kernel":
        return change(self)

    @property
    def is_psd(self) -> bool:
        definition, values = self.definition, self.values()
        if isinstance(definition, FunctionDefinition):
            return definition.is_psd
        if isinstance(definition, NativeDefinition):
            if isinstance(values.get("gamma"), str):
                values["gamma"] = 1.0
            return definition.instantiate(values).is_psd()
        return self.name != "sigmoid" and bool(values.get("coef0", 0) >= 0)

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self).copy()
        if isinstance(self.name, str) and _registry.is_registered(self.name):
            state["pinned"] = self.definition
        return state

    def __sklearn_clone__(self) -> "Kernel":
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
    def __sklearn_clone__(self) -> BaseKernel:
        return self.map(Kernel.__sklearn_clone__)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(self.leaves()))


class _Pair(_Combination):
    def __init__(self, k1: BaseKernel, k2: BaseKernel) -> None:
        # Copies, so that setting one part's parameter cannot change the other's, as in `k + k`.
        self.k1, self.k2 = k1.map(Kernel.with_params), k2.map(Kernel.with_params)

    def leaves(self) -> Iterator[Kernel]:
        for name in ("k1", "k2"):
            _KERNEL.check(getattr(self, name), name, "a combined kernel")
            yield from getattr(self, name).leaves()

    def map(self, change: Callable[[Kernel], Kernel]) -> BaseKernel:
        return type(self)(self.k1.map(change), self.k2.map(change))


class Sum(_Pair):
    """`k1 + k2`."""

    def __repr__(self) -> str:
        return f"({self.k1!r} + {self.k2!r})"


class Product(_Pair):
    """`k1 * k2`."""

    def __repr__(self) -> str:
        return f"({self.k1!r} * {self.k2!r})"


class Scaled(_Combination):
    """`scale * kernel`. The kernel's parameters keep their names, with `scale` beside them."""

    def __init__(self, scale: float, kernel: Any) -> None:
        self.scale, self.kernel = scale, kernel.map(Kernel.with_params)
        if isinstance(kernel, Scaled):
            self.scale, self.kernel = scale * kernel.scale, self.kernel.kernel

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**self.kernel.get_params(deep), "scale": self.scale}

    def set_params(self, **params: Any) -> "Scaled":
        POSITIVE.check(scale := params.pop("scale", self.scale), "scale", "a scaled kernel")
        self.kernel.set_params(**params)
        self.scale = scale
        return self

    def leaves(self) -> Iterator[Kernel]:
        yield from self.kernel.leaves()

    def map(self, change: Callable[[Kernel], Kernel]) -> BaseKernel:
        return Scaled(self.scale, self.kernel.map(change))

    def __repr__(self) -> str:
        return f"{self.scale!r} * {self.kernel!r}"
