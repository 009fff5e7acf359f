"""Kernels as objects: with parameters to search, columns to take, and ways to combine."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from sklearn.base import BaseEstimator

from .._boundary.control import Budget
from .._boundary.records import Combined, Mapped, NativeGram
from .._boundary.types import BlockFunction
from .._storage import public
from .._validation import samples as _samples
from .._validation.parameters import NON_NEGATIVE, SHARED, ParameterError, instance, integer
from .definition import REQUIRED, is_gaussian_process
from .expression import Expression, Leaf, Parts
from .gram import Gram
from .resolve import LocalData, resolve

_COLUMNS = str, (int, np.integer), slice
_EXPONENT = integer("an integer of at least 0", lambda n: 0 <= n < 2**31)


class BaseKernel(Expression):
    """What a `Kernel` and the combinations of kernels have in common."""

    # Makes NumPy's scalars defer to `__rmul__`.
    __array_ufunc__ = None

    def __call__(
        self, A: Any, B: Any = None, *, n_jobs: int | None = None, dtype: DTypeLike = np.float64
    ) -> NDArray[Any]:
        """The kernel's values between each sample of `A` and each of `B`, which defaults to `A`.

        They are computed in float64, and stored as `dtype`: that, or float32.
        """
        SHARED["n_jobs"].check(n_jobs, "n_jobs", "a kernel")
        if (dtype := np.dtype(dtype)) not in (np.float32, np.float64):
            raise ParameterError(f"A kernel's dtype must be float32 or float64, not {dtype}.")
        if any(leaf.name == "precomputed" for leaf in self.leaves()):
            raise ParameterError("The kernel 'precomputed' has no values of its own to compute.")
        is_own = B is None or B is A
        B = _samples.validate(A if is_own else B, self.kind)
        kernel = resolve(self, None, LocalData(B, None, n_jobs))
        A = None if is_own else _samples.validate(A, kernel.kind)
        values: NDArray[Any] = Gram(kernel, B, Budget(n_jobs)).matrix(A, dtype)
        return values

    def on(self, columns: Any) -> Any:
        """The same kernel on some columns of a frame or an array.

        `columns` is a name or a position, a list of either, or a slice. One column may hold a
        string, a list of tokens or a vector in each row.
        """
        if np.ndim(columns) < 2 and not isinstance(columns, slice):
            columns = np.array(columns, dtype=object).tolist()
        items = columns if isinstance(columns, list) else [columns]
        if not any(items and all(isinstance(item, kind) for item in items) for kind in _COLUMNS):
            raise ParameterError(f"A kernel's columns must be names or positions, not {columns!r}.")

        def select(leaf: Leaf) -> Leaf:
            if leaf.columns is not None:
                raise ParameterError(f"{leaf!r} already has its columns.")
            chosen = leaf.with_params()
            chosen.columns = columns
            return chosen

        return self.map(select)

    def rbf(self, gamma: float) -> RBFOf:
        """exp(-gamma * d^2), where d is the distance in this kernel's feature space."""
        return RBFOf(self, gamma)

    def __add__(self, other: Any) -> BaseKernel:
        return Sum(self, as_kernel(other) if callable(other) else Constant(other))

    def __radd__(self, other: Any) -> BaseKernel:
        # The built-in `sum` starts from 0.
        return self if isinstance(other, int) and other == 0 else self + other

    def __mul__(self, other: Any) -> BaseKernel:
        return Product(self, as_kernel(other)) if callable(other) else Scaled(other, self)

    __rmul__ = __mul__

    def __pow__(self, exponent: int) -> Power:
        return Power(self, exponent)


@public
class Kernel(Leaf, BaseKernel):
    """A kernel with its parameters.

    Pass it as an estimator's `kernel`, search its parameters as `kernel__<name>`, or call it for
    a Gram matrix. `a + b`, `a * b`, `0.5 * a`, `a + 1`, `a ** 2`, `a.rbf(gamma)` and
    `a.on(columns)` are kernels too.

    Parameters
    ----------
    name : str or callable
        One of `available_kernels()`, a block function `function(A, B, **params)`, or one of
        scikit-learn's Gaussian-process kernels.
    **params
        The kernel's own; `describe()` lists them. An estimator fills in an unset `gamma`.

    Examples
    --------
    >>> from oxsvm import Kernel
    >>> Kernel("spectrum", k=2, normalize=False)(["abab", "abc"]).tolist()
    [[5.0, 2.0], [2.0, 2.0]]
    """

    def __init__(self, name: str | BlockFunction, **params: Any) -> None:
        self.name, self.params, self.pinned = name, params, None
        self.check()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The name and every parameter. An unset `gamma` is None."""
        unset = {"gamma": None} if self.definition.takes_gamma else {}
        return {"name": self.name} | self.values() | unset | self.params

    def set_params(self, **params: Any) -> Kernel:
        """Change parameters in place. Nothing changes if one is refused."""
        changed = self.with_params(**params)
        if (name := changed.params.pop("name", self.name)) != self.name:
            vars(changed).update(name=name, pinned=None, bundled=None, tokens=False)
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
        same = self.columns == other.columns and ours.keys() == theirs.keys()
        return same and all(np.array_equal(ours[k], theirs[k]) for k in ours)

    def __hash__(self) -> int:
        return hash(self.name if isinstance(self.name, str) else type(self.name))

    def __repr__(self) -> str:
        name = (
            repr(self.name)
            if isinstance(self.name, str)
            else getattr(self.name, "__name__", self.name)
        )
        arguments = ", ".join([str(name), *(f"{k}={v!r}" for k, v in self.params.items())])
        return f"Kernel({arguments})" + (f".on({self.columns!r})" * (self.columns is not None))


def as_kernel(given: Any) -> Any:
    """A name or a function as a `Kernel`. A Gaussian-process kernel may have taken in one of ours.

    On the left of `+` or `*` it wraps the right side as a constant, and leaves us no say.
    """
    if is_gaussian_process(given, "ConstantKernel") and callable(given.constant_value):
        return as_kernel(given.constant_value)
    if is_gaussian_process(given, "KernelOperator") and any(
        isinstance(value, BaseKernel) for value in given.get_params().values()
    ):
        kind = Sum if is_gaussian_process(given, "Sum") else Product
        return kind(as_kernel(given.k1), as_kernel(given.k2))
    return given if isinstance(given, BaseKernel) else Kernel(given)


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
        self.k1, self.k2 = (as_kernel(part).map(Leaf.with_params) for part in (k1, k2))

    def leaves(self) -> Iterator[Leaf]:
        for name in ("k1", "k2"):
            _KERNEL.check(getattr(self, name), name, "a combined kernel")
            yield from getattr(self, name).leaves()

    def map(self, change: Callable[[Leaf], Leaf]) -> BaseKernel:
        return type(self)(self.k1.map(change), self.k2.map(change))

    def _assemble(self, parts: Parts) -> NativeGram:
        first, second = self.k1._assemble(parts), self.k2._assemble(parts)
        return Combined("sum" if isinstance(self, Sum) else "product", first, second)


@public
class Sum(_Pair):
    """`k1 + k2`.

    Examples
    --------
    >>> from oxsvm import Kernel
    >>> (Kernel("linear") + Kernel("intersection"))([[1, 2]]).item()
    8.0
    """

    def __repr__(self) -> str:
        return f"({self.k1!r} + {self.k2!r})"


@public
class Product(_Pair):
    """`k1 * k2`.

    Examples
    --------
    >>> from oxsvm import Kernel
    >>> (Kernel("linear") * Kernel("intersection"))([[1, 2]]).item()
    15.0
    """

    def __repr__(self) -> str:
        return f"({self.k1!r} * {self.k2!r})"


@public
class Scaled(_Combination):
    """`scale * kernel`. The kernel's parameters keep their names, with `scale` beside them.

    Examples
    --------
    >>> from oxsvm import Kernel
    >>> (0.5 * Kernel("rbf")).set_params(scale=2, gamma=0.1)
    2 * Kernel('rbf', gamma=0.1)
    """

    def __init__(self, scale: float, kernel: Any) -> None:
        NON_NEGATIVE.check(scale, "scale", "a scaled kernel")
        self.scale, self.kernel = scale, kernel.map(Leaf.with_params)
        if isinstance(kernel, Scaled):
            self.scale, self.kernel = scale * kernel.scale, self.kernel.kernel

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**self.kernel.get_params(deep), "scale": self.scale}

    def set_params(self, **params: Any) -> Scaled:
        NON_NEGATIVE.check(scale := params.pop("scale", self.scale), "scale", "a scaled kernel")
        self.kernel.set_params(**params)
        self.scale = scale
        return self

    def leaves(self) -> Iterator[Leaf]:
        yield from self.kernel.leaves()

    def map(self, change: Callable[[Leaf], Leaf]) -> BaseKernel:
        return Scaled(self.scale, self.kernel.map(change))

    def _assemble(self, parts: Parts) -> NativeGram:
        inner = self.kernel._assemble(parts)
        return Combined("product", inner, float(self.scale)) if self.scale else 0.0

    def __repr__(self) -> str:
        return f"{self.scale!r} * {self.kernel!r}"


@public
class Constant(_Combination):
    """The same value for every pair of samples: the second part of `kernel + constant`.

    Examples
    --------
    >>> from oxsvm import Kernel
    >>> (Kernel("linear") + 1).set_params(k2__constant=3)([[1, 2]]).item()
    8.0
    """

    def __init__(self, constant: float) -> None:
        NON_NEGATIVE.check(constant, "constant", "a kernel's sum")
        self.constant = constant

    def leaves(self) -> Iterator[Leaf]:
        return iter(())

    def map(self, change: Callable[[Leaf], Leaf]) -> BaseKernel:
        return Constant(self.constant)

    def _assemble(self, parts: Parts) -> NativeGram:
        return float(self.constant)

    def __repr__(self) -> str:
        return repr(self.constant)


class _Function(_Combination):
    """A function of one kernel's values."""

    kernel: Any

    def leaves(self) -> Iterator[Leaf]:
        _KERNEL.check(self.kernel, "kernel", "a combined kernel")
        yield from self.kernel.leaves()

    def map(self, change: Callable[[Leaf], Leaf]) -> BaseKernel:
        return type(self)(**self.get_params(deep=False) | {"kernel": self.kernel.map(change)})

    def _operand(self) -> str:
        return (
            f"({self.kernel!r})" if isinstance(self.kernel, (Scaled, Power)) else repr(self.kernel)
        )


@public
class Power(_Function):
    """`kernel ** exponent`, for a whole number.

    Examples
    --------
    >>> from oxsvm import Kernel
    >>> ((Kernel("linear") + 1) ** 2)([[1, 2]]).item()
    36.0
    """

    def __init__(self, kernel: BaseKernel, exponent: int) -> None:
        _EXPONENT.check(exponent, "exponent", "a kernel's power")
        self.kernel, self.exponent = as_kernel(kernel).map(Leaf.with_params), exponent

    def _assemble(self, parts: Parts) -> NativeGram:
        return Mapped("power", self.kernel._assemble(parts), float(self.exponent))

    def __repr__(self) -> str:
        return f"{self._operand()} ** {self.exponent!r}"


@public
class RBFOf(_Function):
    """`kernel.rbf(gamma)`: exp(-gamma * (K(x, x) + K(y, y) - 2 K(x, y))).

    Examples
    --------
    >>> from oxsvm import Kernel
    >>> Kernel("spectrum", k=1).rbf(0.5)(["aa"], ["bb"]).round(3).item()
    0.368
    """

    def __init__(self, kernel: BaseKernel, gamma: float) -> None:
        NON_NEGATIVE.check(gamma, "gamma", "a kernel's rbf")
        self.kernel, self.gamma = as_kernel(kernel).map(Leaf.with_params), gamma

    def _assemble(self, parts: Parts) -> NativeGram:
        inner = self.kernel._assemble(parts)
        return Mapped("rbf_of", inner, float(self.gamma), parts.diagonal(self.kernel, inner))

    def __repr__(self) -> str:
        return f"{self._operand()}.rbf({self.gamma!r})"
