"""What a kernel's name stands for: its input, its parameters and its implementation."""

import copy
import inspect
import math
import sys
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import joblib
import scipy.sparse as sp

from .. import _native
from .._boundary.types import BlockFunction
from .._validation.parameters import DEGREE, FINITE, FLAG, GAMMA, INTEGER, NONE, Rule, one_of
from .._validation.samples import Kind

REQUIRED = inspect.Parameter.empty
ALPHABET = one_of("auto", "dna", "symbols")
_ANYTHING = Rule(lambda _: True, "anything")


class Parameter(NamedTuple):
    default: Any
    rule: Rule
    doc: str = ""


@dataclass(frozen=True)
class Definition:
    """A standard kernel. The subclasses are the two kinds of plugin."""

    doc: str
    parameters: dict[str, Parameter] = field(default_factory=dict)
    kind: Kind = "vectors"

    @property
    def takes_gamma(self) -> bool:
        """Whether an estimator's gamma stands in for an unset one."""
        return "gamma" in self.parameters


_GAMMA = Parameter("auto", GAMMA, "The factor on the dot product or squared distance.")
_COEF0 = Parameter(0.0, FINITE, "The constant term.")
STANDARD = {
    "linear": Definition("x.y"),
    "poly": Definition(
        "(gamma * x.y + coef0) ** degree",
        {"gamma": _GAMMA, "coef0": _COEF0, "degree": Parameter(3, DEGREE, "The power.")},
    ),
    "rbf": Definition("exp(-gamma * |x - y|^2)", {"gamma": _GAMMA}),
    "sigmoid": Definition("tanh(gamma * x.y + coef0)", {"gamma": _GAMMA, "coef0": _COEF0}),
    "precomputed": Definition("X holds the kernel's values against the training samples."),
}


@dataclass(frozen=True, kw_only=True)
class NativeDefinition(Definition):
    plugin: _native.Plugin

    @classmethod
    def from_capsule(cls, capsule: object) -> NativeDefinition:
        plugin, parameters = _native.Plugin(capsule), {}
        for name, kind, default, doc in plugin.params:
            rule, convert = {"real": (FINITE, float), "integer": (INTEGER, int)}.get(
                kind, (FLAG, bool)
            )
            rule = GAMMA if (name, kind) == ("gamma", "real") else rule
            if kind == "alphabet":
                parameters[name] = Parameter("auto", ALPHABET, doc)
            elif math.isnan(default) and rule is GAMMA:
                parameters[name] = Parameter("auto", rule, doc)
            elif math.isnan(default):
                parameters[name] = Parameter(None, rule | NONE, doc)
            else:
                parameters[name] = Parameter(convert(default), rule, doc)
        kind_of_input: Kind = "strings" if plugin.takes_strings else "vectors"
        return cls(plugin.doc, parameters, kind_of_input, plugin=plugin)

    def instantiate(self, params: dict[str, Any]) -> _native.Instance:
        """A parameter that is not resolved yet gets a stand-in."""
        codes = {None: math.nan, "symbols": 0.0, "dna": 1.0, "auto": 1.0, "scale": 1.0}
        values = (params[name] for name in self.parameters)
        return self.plugin.instantiate([float(codes.get(value, value)) for value in values])


@dataclass(frozen=True, kw_only=True)
class FunctionDefinition(Definition):
    function: BlockFunction
    is_psd: bool
    takes_any_parameter: bool

    @property
    def takes_gamma(self) -> bool:
        return super().takes_gamma and not is_gaussian_process(self.function)

    def bound(self, params: dict[str, Any]) -> BlockFunction:
        """A function of the two sets of samples alone."""
        if is_gaussian_process(self.function):
            own = copy.deepcopy(self.function).set_params(**params)  # type: ignore[attr-defined]
            return lambda *sets: own(*(X.toarray() if sp.issparse(X) else X for X in sets))
        return partial(self.function, **params)

    def stored(self) -> tuple[Any, bool]:
        """The arguments of `define_function`, in a form that another process can load."""
        home = getattr(self.function, "__module__", None)
        named = getattr(sys.modules.get(home or ""), getattr(self.function, "__name__", ""), None)
        if home != "__main__" and named is self.function:
            return self.function, self.is_psd
        return joblib.wrap_non_picklable_objects(self.function, keep_wrapper=False), self.is_psd


def is_gaussian_process(kernel: object, kind: str = "Kernel") -> bool:
    """Whether this is of a class in `sklearn.gaussian_process.kernels`."""
    module = sys.modules.get("sklearn.gaussian_process.kernels")
    return module is not None and isinstance(kernel, getattr(module, kind))


def define_function(function: BlockFunction, is_psd: bool | None = None) -> FunctionDefinition:
    """Reads `function(A, B, **params)`'s parameters from its signature."""
    try:
        declared = list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in function with no signature
        declared = []
    positional = [p.name for p in declared if p.kind <= p.POSITIONAL_OR_KEYWORD][:2]
    parameters = {
        p.name: Parameter(p.default, _ANYTHING)
        for p in declared
        if p.name not in positional and p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
    }
    kind: Kind = "objects"
    if is_gaussian_process(function):
        kind = "vectors" if function.requires_vector_input else kind  # type: ignore[attr-defined]
        own = function.get_params()  # type: ignore[attr-defined]
        parameters = {name: Parameter(value, _ANYTHING) for name, value in own.items()}
    return FunctionDefinition(
        inspect.getdoc(function) or "",
        parameters,
        kind,
        function=function,
        is_psd=getattr(function, "is_psd", True) if is_psd is None else is_psd,
        takes_any_parameter=any(p.kind == p.VAR_KEYWORD for p in declared),
    )
