"""Turns an estimator's kernel parameters and its training data into a kernel with nothing unset."""

import math
import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp

from . import _matrix, _native
from ._definition import STANDARD, FunctionDefinition, NativeDefinition
from ._gram import prepare
from ._kernel import BaseKernel, Kernel
from ._parameters import ParameterError
from ._types import Floats


def kernel_of(estimator: Any) -> BaseKernel:
    """The `kernel` parameter as an object. Warns of a `degree` or `coef0` that it overrules."""
    given = estimator.kernel
    if isinstance(given, BaseKernel):
        if any(leaf.name == "precomputed" for leaf in given.leaves()):
            raise ParameterError("Write kernel='precomputed'. It cannot be part of a Kernel.")
    elif given in ("poly", "sigmoid"):
        names = STANDARD[given].parameters.keys() - {"gamma"}
        return Kernel(given, **{name: getattr(estimator, name) for name in sorted(names)})
    kernel = given if isinstance(given, BaseKernel) else Kernel(given)
    for name, default in (("degree", 3), ("coef0", 0)):
        value = getattr(estimator, name)
        if value != default and any(name in leaf.definition.parameters for leaf in kernel.leaves()):
            warnings.warn(
                f"{name}={value} is ignored: {kernel!r} has its own {name}. Set it in the Kernel.",
                UserWarning,
                stacklevel=5,
            )
    return kernel


def takes_gamma(estimator: Any, kernel: BaseKernel) -> bool:
    """Whether the estimator's gamma is used. As in scikit-learn, a bare function gets none."""
    bare_function = not isinstance(estimator.kernel, (str, BaseKernel))
    return not bare_function and any(map(lacks_gamma, kernel.leaves()))


def lacks_gamma(leaf: Kernel) -> bool:
    return "gamma" in leaf.definition.parameters and leaf.params.get("gamma") is None


def estimator_gamma(estimator: Any, kernel: BaseKernel, gamma: float | str) -> float | str | None:
    """`gamma` if the kernel takes it. Warns of a number that would be ignored."""
    if takes_gamma(estimator, kernel):
        return gamma
    if not isinstance(gamma, str) and estimator.kernel not in ("linear", "precomputed"):
        warnings.warn(
            f"gamma={gamma} is ignored: {kernel!r} has no unset gamma for it to fill.",
            UserWarning,
            stacklevel=5,
        )
    return None


def resolve(
    kernel: BaseKernel, gamma: float | str | None, samples: Any, weights: Floats, n_jobs: int | None
) -> BaseKernel:
    """A copy of `kernel` whose gammas are numbers. `gamma`, unless None, fills the unset ones."""

    def resolve_leaf(leaf: Kernel) -> Kernel:
        leaf.check()
        filled = gamma is not None and lacks_gamma(leaf)
        wanted = gamma if filled else leaf.values().get("gamma")
        if isinstance(wanted, str) and wanted in ("scale", "auto"):
            wanted = _gamma_from_data(leaf, wanted == "scale", samples, weights, n_jobs)
        elif not filled and isinstance(leaf.definition, FunctionDefinition):
            wanted = None
        return leaf.with_params(**({} if wanted is None else {"gamma": wanted}))

    return kernel.map(resolve_leaf)


def first_gamma(kernel: BaseKernel) -> float | None:
    gammas = (leaf.params.get("gamma") for leaf in kernel.leaves())
    return next((float(g) for g in gammas if isinstance(g, (int, float, np.number))), None)


def _gamma_from_data(
    leaf: Kernel, scale: bool, samples: Any, weights: Floats, n_jobs: int | None
) -> float | None:
    """None if the samples are not vectors, and the kernel has no rule of its own."""
    if scale and isinstance(leaf.definition, NativeDefinition):
        own = prepare(leaf.with_params(gamma=1.0), samples).scale_gamma(weights)
        if own is not None:
            return own
    if leaf.definition.kind != "vectors":
        if not (sp.issparse(samples) or _is_table(samples)):
            return None
        samples = _matrix.validate(samples)
    if not scale:
        return float(1 / samples.shape[1])
    _, variance = _native.pooled_moments(_matrix.to_native(samples), weights, (n_jobs, None, None))
    return scale_gamma(variance, samples.shape[1])


def _is_table(samples: Any) -> bool:
    return len(getattr(samples, "shape", ())) == 2 and np.asarray(samples).dtype.kind in "biuf"


def scale_gamma(variance: float, columns: int) -> float:
    gamma = 1 / (columns * variance) if variance != 0 else 1.0
    if not 0 < gamma < math.inf:
        raise ValueError(
            f"The dual coefficients or intercepts are not finite: the variance of X is {variance}, "
            "so its values are too large or too small for the kernel. Scale the features."
        )
    return gamma
