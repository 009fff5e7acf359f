"""Support vector machines with a Rust core: a faster drop-in for `sklearn.svm`."""

import importlib
from typing import TYPE_CHECKING, Any

from ._check_kernel import check_kernel
from ._classifiers import SVC, NuSVC
from ._kernel import Kernel
from ._l1_min_c import l1_min_c
from ._landmarks import Landmarks
from ._linear import LinearSVC, LinearSVR
from ._native import __version__, simd_level
from ._one_class import OneClassSVM
from ._registry import PluginError, available_kernels, register_kernel
from ._regressors import SVR, NuSVR

if TYPE_CHECKING:
    from ._cv import SVCCV, SVRCV

__all__ = [
    "SVC",
    "SVCCV",
    "SVR",
    "SVRCV",
    "Kernel",
    "Landmarks",
    "LinearSVC",
    "LinearSVR",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "PluginError",
    "__version__",
    "available_kernels",
    "check_kernel",
    "l1_min_c",
    "register_kernel",
    "simd_level",
]


def __getattr__(name: str) -> Any:
    """Imports the leaf modules, and their optional dependencies, on first use."""
    if name in ("SVCCV", "SVRCV"):
        return getattr(importlib.import_module("._cv", __name__), name)
    if name not in ("dask", "io", "plot"):
        raise AttributeError(f"module 'oxsvm' has no attribute {name!r}")
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as error:
        raise ImportError(
            f"oxsvm.{name} needs {error.name}: install the extra [{name}]."
        ) from error
