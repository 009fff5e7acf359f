"""Finds kernels by name: standard, registered in this process, or installed as entry points."""

import contextlib
import functools
import pickle
from collections.abc import Callable
from typing import Any, TypeVar, overload

import entrypoints

from ._definition import STANDARD, Definition, FunctionDefinition, NativeDefinition, define_function
from ._parameters import ParameterError

GROUP = "oxsvm.kernels"
_Function = TypeVar("_Function", bound=Callable[..., Any])

_registered: dict[str, FunctionDefinition] = {}
_loaded: dict[str, Definition] = {}
# Registered in another process, and brought here by an estimator: a joblib worker's, say.
_received: dict[str, FunctionDefinition] = {}


class PluginError(ValueError):
    """An installed kernel cannot be used. The message names its package."""


@functools.cache
def _installed() -> dict[str, list[Any]]:
    """Each name's entry points. The same package twice on the path counts once."""
    found: dict[str, dict[str, Any]] = {}
    for entry in entrypoints.get_group_all(GROUP):
        found.setdefault(entry.name, {}).setdefault(_package(entry), entry)
    return {name: list(entries.values()) for name, entries in found.items()}


def _package(entry: Any) -> str:
    return str(entry.distro.name if entry.distro else entry.module_name)


def _load(name: str, entries: list[Any]) -> Definition:
    packages = " and ".join(repr(_package(entry)) for entry in entries)
    if len(entries) > 1:
        raise PluginError(f"The packages {packages} each offer kernel {name!r}. Uninstall one.")
    try:
        target = entries[0].load()
        if callable(target):
            return define_function(target)
        if type(target).__name__ != "PyCapsule":
            raise TypeError(f"it is of type {type(target).__name__}, not a function or a capsule")
        return NativeDefinition.from_capsule(target)
    except Exception as error:
        raise PluginError(
            f"Kernel {name!r} of package {packages} cannot be loaded: {error}"
        ) from error


def find(name: str) -> Definition:
    """The kernel of this name. Only its own entry point is imported."""
    if definition := STANDARD.get(name) or _registered.get(name) or _loaded.get(name):
        return definition
    if name not in _installed() and name in _received:
        return _received[name]
    if name not in _installed() and name not in (known := available_kernels()):
        raise ParameterError(f"There is no kernel {name!r}. The known ones are {known}.")
    return _loaded.setdefault(name, _load(name, _installed()[name]))


def is_registered(name: str) -> bool:
    """Whether another process would not find this kernel by its name."""
    return name in _registered or (name in _received and name not in _installed())


def export() -> dict[str, FunctionDefinition]:
    """The registered kernels that can be sent to another process."""
    portable = {}
    for name, definition in {**_received, **_registered}.items():
        with contextlib.suppress(pickle.PicklingError, TypeError):
            pickle.dumps(definition)
            portable[name] = definition
    return portable


def receive(definitions: dict[str, FunctionDefinition]) -> None:
    _received.update(definitions)


def available_kernels() -> list[str]:
    """The names that `kernel=` and `Kernel` accept, sorted. No plugin is imported."""
    _installed.cache_clear()
    return sorted({*STANDARD, *_installed(), *_registered})


@overload
def register_kernel(name: str, function: _Function, *, psd: bool = ...) -> _Function: ...
@overload
def register_kernel(name: str, *, psd: bool = ...) -> Callable[[_Function], _Function]: ...
def register_kernel(name: str, function: Any = None, *, psd: bool | None = None) -> Any:
    """Give a Python block function a name, in this process and in the workers that it starts.

    Parameters
    ----------
    name : str
        Not that of a standard or an installed kernel. Registering it again replaces the function
        for later fits.
    function : callable, optional
        `function(A, B, **params)` returns the `len(A)` x `len(B)` kernel values. Leave it out to
        use `register_kernel(name)` as a decorator.
    psd : bool, default=True
        Whether every Gram matrix is positive semi-definite.

    Returns
    -------
    The function, unchanged.
    """
    if not isinstance(name, str) or not name:
        raise ParameterError(
            f"A kernel's name must be text, as in @register_kernel('mine'): {name!r}."
        )
    if function is None:
        return lambda function: register_kernel(name, function, psd=psd)  # type: ignore[arg-type]
    if not callable(function):
        raise ParameterError(f"Kernel {name!r} must be a function(A, B), got {function!r}.")
    if name in STANDARD or name in _installed():
        owner = "oxsvm" if name in STANDARD else _package(_installed()[name][0])
        raise ParameterError(f"Package {owner!r} already has a kernel {name!r}. Use another name.")
    _registered[name] = define_function(function, psd)
    return function
