"""Reads an estimator's `kernel`, `gamma`, `degree` and `coef0` as one kernel."""

from typing import Any

from .._kernels.definition import STANDARD
from .._kernels.expression import Leaf
from .._kernels.objects import BaseKernel, Kernel, as_kernel
from .._kernels.resolve import lacks_gamma
from .._validation.parameters import ParameterError
from .report import warn


def kernel_of(estimator: Any) -> BaseKernel:
    """A copy of the `kernel` parameter, as an object. Warns of parameters that it overrules."""
    given = estimator.kernel
    if isinstance(given, BaseKernel):
        if any(leaf.name == "precomputed" for leaf in given.leaves()):
            raise ParameterError("Write kernel='precomputed'. It cannot be part of a Kernel.")
    elif given in ("poly", "sigmoid"):
        names = STANDARD[given].parameters.keys() & vars(estimator).keys() - {"gamma"}
        return Kernel(given, **{name: getattr(estimator, name) for name in sorted(names)})
    kernel: BaseKernel = as_kernel(given)
    for name, default in (("degree", 3), ("coef0", 0)):
        value = getattr(estimator, name, default)
        if value != default and any(name in leaf.definition.parameters for leaf in kernel.leaves()):
            warn(f"{name}={value} is ignored: {kernel!r} has its own {name}. Set it in the Kernel.")
    copy: BaseKernel = kernel.map(Leaf._detached)
    return copy


def takes_gamma(estimator: Any, kernel: BaseKernel) -> bool:
    """Whether the estimator's gamma is used. As in scikit-learn, a bare function gets none."""
    bare_function = isinstance(kernel, Leaf) and not isinstance(estimator.kernel, (str, Leaf))
    return not bare_function and any(map(lacks_gamma, kernel.leaves()))


def gamma_of(estimator: Any, kernel: BaseKernel) -> float | str | None:
    """The `gamma` parameter, if the kernel takes it. Warns of a number that would be ignored."""
    gamma: float | str = estimator.gamma
    if takes_gamma(estimator, kernel):
        return gamma
    if not isinstance(gamma, str) and estimator.kernel not in ("linear", "precomputed"):
        warn(f"gamma={gamma} is ignored: {kernel!r} has no unset gamma for it to fill.")
    return None
