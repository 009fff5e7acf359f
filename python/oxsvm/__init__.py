"""Support vector machines with a Rust core: a faster drop-in for `sklearn.svm`."""

import importlib.util
from typing import TYPE_CHECKING, Any

from ._estimators.classifiers import SVC, NuSVC
from ._estimators.l1_min_c import l1_min_c
from ._estimators.landmarks import Landmarks
from ._estimators.linear import LinearSVC, LinearSVR
from ._estimators.one_class import OneClassSVM
from ._estimators.regressors import SVR, NuSVR
from ._kernels.check import check_kernel
from ._kernels.objects import Constant, Kernel, Power, Product, RBFOf, Scaled, Sum
from ._kernels.registry import PluginError, available_kernels, register_kernel
from ._native import __version__, simd_level
from ._patch import patch_sklearn, unpatch_sklearn

if TYPE_CHECKING:
    from ._search.estimators import SVCCV, SVRCV, LinearSVCCV, LinearSVRCV

__all__ = [
    "SVC",
    "SVCCV",
    "SVR",
    "SVRCV",
    "Constant",
    "Kernel",
    "Landmarks",
    "LinearSVC",
    "LinearSVCCV",
    "LinearSVR",
    "LinearSVRCV",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "PluginError",
    "Power",
    "Product",
    "RBFOf",
    "Scaled",
    "Sum",
    "__version__",
    "available_kernels",
    "check_kernel",
    "l1_min_c",
    "patch_sklearn",
    "register_kernel",
    "simd_level",
    "unpatch_sklearn",
]
# The public modules, and what each needs.
_MODULES = {"dask": "distributed", "explain": "numpy", "io": "numpy", "plot": "matplotlib"}


def __dir__() -> list[str]:
    # Tools fetch every name that is listed, and a module whose extra is absent would fail them.
    return [*__all__, *(name for name in _MODULES if importlib.util.find_spec(_MODULES[name]))]


def __getattr__(name: str) -> Any:
    """Imports the leaf modules, and their optional dependencies, on first use."""
    if name in ("SVCCV", "SVRCV", "LinearSVCCV", "LinearSVRCV"):
        return getattr(importlib.import_module("._search.estimators", __name__), name)
    if name not in _MODULES:
        raise AttributeError(f"module 'oxsvm' has no attribute {name!r}")
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as error:
        raise ImportError(
            f"oxsvm.{name} needs {error.name}: install the extra [{name}]."
        ) from error
