"""Support vector machines with a Rust core: a faster drop-in for `sklearn.svm`."""

from ._check_kernel import check_kernel
from ._classifiers import SVC, NuSVC
from ._kernel import Kernel
from ._linear import LinearSVC, LinearSVR, l1_min_c
from ._native import __version__, simd_level
from ._one_class import OneClassSVM
from ._registry import PluginError, available_kernels, register_kernel
from ._regressors import SVR, NuSVR

__all__ = [
    "SVC",
    "SVR",
    "Kernel",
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
