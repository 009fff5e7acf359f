"""Finds kernels by name: standard, registered in this process, or installed as entry points."""

import configparser
import contextlib
import functools
import os
import pickle
import sys
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, overload

import entrypoints

from .._boundary.types import BlockFunction
from .._storage import public
from .._validation.parameters import ParameterError
from .definition import STANDARD, Definition, FunctionDefinition, NativeDefinition, define_function

GROUP = "oxsvm.kernels"
# The modules whose picklers send objects to worker processes, and never to a file.
_MESSENGERS = {
    "dask.multiprocessing",
    "distributed.protocol.pickle",
    "joblib.externals.loky.backend.reduction",
    "joblib.pool",
    "loky.backend.reduction",
    "multiprocessing.reduction",
}

_registered: dict[str, FunctionDefinition] = {}
_loaded: dict[tuple[str, bool], Definition] = {}
# Registered in another process, and brought here by an estimator: a joblib worker's, say.
_received: dict[str, FunctionDefinition] = {}


@public
class PluginError(ValueError):
    """An installed kernel cannot be used. The message names its package.

    Examples
    --------
    >>> from oxsvm import PluginError
    >>> issubclass(PluginError, ValueError)
    True
    """


class _Entry(NamedTuple):
    package: str
    target: str


@functools.cache
def _installed() -> dict[str, list[_Entry]]:
    """Each name's entry points. The same package twice on the path counts once."""
    found: dict[str, dict[str, Any]] = {}
    path = [os.fsdecode(folder) for folder in sys.path if isinstance(folder, (str, os.PathLike))]
    try:
        for config, package in entrypoints.iter_files_distros(path):
            for name in config.options(GROUP) if config.has_section(GROUP) else ():
                entry = _Entry(package.name, config.get(GROUP, name, raw=True))
                found.setdefault(name, {}).setdefault(package.name, entry)
    except (configparser.Error, UnicodeDecodeError) as error:
        # Only the parser's own errors say which file it was reading.
        frames = (frame.f_locals for frame, _ in traceback.walk_tb(error.__traceback__))
        file = next((own["fpname"] for own in frames if "fpname" in own), "An entry-point file")
        raise PluginError(
            f"{file} is malformed, so no installed kernel can be looked up. Mend it, or reinstall "
            f"its package. {error}"
        ) from error
    return {name: list(entries.values()) for name, entries in found.items()}


def _load(name: str, entries: list[_Entry]) -> Definition:
    packages = " and ".join(repr(entry.package) for entry in entries)
    if len(entries) > 1:
        raise PluginError(f"The packages {packages} each offer kernel {name!r}. Uninstall one.")
    try:
        target = entrypoints.EntryPoint.from_string(entries[0].target, name).load()
        if callable(target):
            return define_function(target)
        if type(target).__name__ != "PyCapsule":
            raise TypeError(f"it is of type {type(target).__name__}, not a function or a capsule")
        return NativeDefinition.from_capsule(target)
    except Exception as error:
        raise PluginError(
            f"Kernel {name!r} of package {packages} cannot be loaded: {error}"
        ) from error


def _offered(name: str, *, bundled: bool) -> list[_Entry]:
    """The entry points of this package, or of all the others."""
    return [entry for entry in _installed().get(name, ()) if (entry.package == "oxsvm") == bundled]


def is_bundled(name: str) -> bool:
    """Whether the bundled kernel is the only one installed. A user's own takes precedence."""
    return bool(_offered(name, bundled=True)) and not _offered(name, bundled=False)


def find(name: str, bundled: bool | None = None) -> Definition:
    """The kernel of this name, or the installed one that is or is not `bundled`.

    Only its own entry point is imported.
    """
    if definition := STANDARD.get(name) or (bundled is None and registered(name)):
        return definition
    if name not in _installed() and name not in (known := available_kernels()):
        raise ParameterError(f"There is no kernel {name!r}. The known ones are {known}.")
    bundled = is_bundled(name) if bundled is None else bundled
    if (name, bundled) not in _loaded:
        if not (entries := _offered(name, bundled=bundled)):
            raise PluginError(
                f"This model was fitted with another package's kernel {name!r}. Install that."
            )
        _loaded[name, bundled] = _load(name, entries)
    return _loaded[name, bundled]


def registered(name: object) -> FunctionDefinition | None:
    """The kernel, if another process would not find it by this name."""
    if not isinstance(name, str):
        return None
    is_received = name in _received and not _offered(name, bundled=False)
    return _registered.get(name) or (_received[name] if is_received else None)


def export(own: object) -> dict[str, Any]:
    """The registered kernels that an unfitted estimator takes along in a pickle.

    That is its `own` alone, unless it is on its way to a worker, where a search may give it the
    name of any other.
    """
    names = [*_received, *_registered]
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    if names and _MESSENGERS.isdisjoint(callers):
        names = [own] if isinstance(own, str) else []
    portable = {}
    for name in names:
        with contextlib.suppress(pickle.PicklingError, TypeError):
            if definition := registered(name):
                pickle.dumps(stored := definition.stored())
                portable[name] = stored
    return portable


def receive(stored: dict[str, Any]) -> None:
    _received.update({name: define_function(*arguments) for name, arguments in stored.items()})


def available_kernels() -> list[str]:
    """The names that `kernel=` and `Kernel` accept, sorted. No plugin is imported."""
    _installed.cache_clear()
    return sorted({*STANDARD, *_installed(), *_registered})


@overload
def register_kernel[Function: BlockFunction](
    name: str, function: Function, *, psd: bool = ...
) -> Function: ...
@overload
def register_kernel[Function: BlockFunction](
    name: str, *, psd: bool = ...
) -> Callable[[Function], Function]: ...
def register_kernel(name: str, function: Any = None, *, psd: bool | None = None) -> Any:
    """Give a Python block function a name, in this process and in the workers that it starts.

    Parameters
    ----------
    name : str
        Not that of a standard kernel, or of another package's. It replaces a bundled kernel of the
        same name, or an earlier function, for later fits.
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
    if name in STANDARD or _offered(name, bundled=False):
        owner = "oxsvm" if name in STANDARD else _offered(name, bundled=False)[0].package
        raise ParameterError(f"Package {owner!r} already has a kernel {name!r}. Use another name.")
    _registered[name] = define_function(function, psd)
    return function
