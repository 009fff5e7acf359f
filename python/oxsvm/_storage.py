"""How models are stored: by public names, with a format version, and from every older format."""

import importlib
import sys
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from . import _native

# Raise this, and add a step to `upgrade`, when the stored attributes change.
FORMAT_VERSION = 2


def public[Class: type](cls: Class) -> Class:
    """Has pickles name the class as `oxsvm.<name>`, so that its file may move."""
    cls.__module__ = "oxsvm"
    return cls


def stamp(state: dict[str, Any]) -> dict[str, Any]:
    for name in state.keys() & {"support_vectors_", "components_"}:
        if state["kernel_"].kind == "table" and (parts := _frame_parts(state[name])):
            state = state | {name: None, "_oxsvm_frame": (name, *parts)}
    return state | {"_oxsvm_format": FORMAT_VERSION, "_oxsvm_version": _native.__version__}


def upgrade(state: dict[str, Any]) -> dict[str, Any]:
    """An estimator's stamped state, as the current format has it."""
    state = dict(state)
    version, release = state.pop("_oxsvm_format", None), state.pop("_oxsvm_version", None)
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"This model was saved by oxsvm {release} in format version {version}, but oxsvm "
            f"{_native.__version__} reads versions up to {FORMAT_VERSION}. Upgrade oxsvm."
        )
    if version == 1 and "kernel_" in state:
        _from_format_1(state)
    if "_oxsvm_frame" in state:
        name, *parts = state.pop("_oxsvm_frame")
        state[name] = _frame(*parts)
    return state


def _frame_parts(frame: Any) -> tuple[Any, ...] | None:
    """A pandas frame as arrays, since skops cannot store one. None if they would not restore it."""
    if type(frame) is not getattr(sys.modules.get("pandas"), "DataFrame", None):
        return None
    columns = [_column_parts(column.array) for _, column in frame.items()]
    parts = columns, frame.columns.tolist(), frame.index.to_numpy(), list(frame.index.names)
    try:
        return parts if _frame(*parts).dtypes.equals(frame.dtypes) else None
    except NotImplementedError, TypeError, ValueError:
        return None


def _column_parts(values: Any) -> tuple[Any, ...]:
    if hasattr(values, "categories"):
        return np.array(values.codes), _column_parts(values.categories.array), values.ordered
    return values.to_numpy(), str(values.dtype)


def _column(values: Any, dtype: Any, ordered: bool = False) -> Any:
    pd = importlib.import_module("pandas")
    if isinstance(dtype, str):
        return pd.Series(values, dtype=dtype)
    return pd.Series(pd.Categorical.from_codes(values, _column(*dtype), ordered))


def _frame(columns: Any, names: Any, index: Any, index_names: Any) -> Any:
    pd = importlib.import_module("pandas")
    frame = pd.concat([_column(*parts) for parts in columns], axis=1)
    return frame.set_axis(names, axis=1).set_axis(pd.Index(index.tolist()).set_names(index_names))


def _from_format_1(state: dict[str, Any]) -> None:
    strings = "spectrum", "mismatch", "gapped_kmer", "subsequence", "weighted_degree"
    for leaf in state["kernel_"].leaves():
        # No other package could share a name with the kernels that were bundled then.
        if isinstance(leaf.name, str) and leaf.pinned is None:
            leaf.bundled = leaf.name in (*strings, "chi2", "additive_chi2", "intersection")

    def with_alphabet(leaf: Any) -> Any:
        if leaf.name not in strings:
            return leaf
        size = {"alphabet_size": 4} if leaf.name == "mismatch" else {}
        return leaf.with_params(**size | leaf.params, alphabet="symbols")

    state["kernel_"] = state["kernel_"].map(with_alphabet)
    if "_weights" in state:
        state["_weighted_pairs"] = None
    # A function kernel's model did not record its columns.
    samples = state.get("support_vectors_", state.get("components_"))
    names = getattr(samples, "columns", ())
    if "n_features_in_" not in state and len(names) and all(type(n) is str for n in names):
        state["feature_names_in_"] = np.array(list(names), dtype=object)
        state["n_features_in_"] = len(names)


class _StoredFunction(SimpleNamespace):
    """Format 1's definition of a registered kernel, which unpacks as its function and `is_psd`."""

    def __iter__(self) -> Any:
        return iter((self.function, self.is_psd))


def _format_1_name(names: str, name: str) -> Any:
    if name not in names.split():
        raise AttributeError(name)
    # skops also wrote out the parameters' rules, which are made afresh from the function.
    private = {
        "define_function": lambda *arguments: arguments,
        "FunctionDefinition": _StoredFunction,
    } | dict.fromkeys(("Parameter", "Rule", "<lambda>"), _Ignored)
    return private.get(name) or getattr(sys.modules["oxsvm"], name)


class _Ignored(NamedTuple):
    first: Any = None
    second: Any = None
    third: Any = None


# Format 1 named the modules that its classes were defined in.
for _name, _names in {
    "_classifiers": "SVC NuSVC",
    "_cv": "SVCCV SVRCV",
    "_definition": "define_function FunctionDefinition Parameter <lambda>",
    "_kernel": "Kernel Product Scaled Sum",
    "_landmarks": "Landmarks",
    "_linear": "LinearSVC LinearSVR",
    "_one_class": "OneClassSVM",
    "_parameters": "Rule",
    "_regressors": "SVR NuSVR",
}.items():
    _module = sys.modules[f"oxsvm.{_name}"] = ModuleType(f"oxsvm.{_name}")
    vars(_module)["__getattr__"] = partial(_format_1_name, _names)
