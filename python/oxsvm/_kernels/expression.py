"""A kernel as a tree, with a named kernel at each leaf. `objects.py` makes these callable."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

from .._boundary.records import NativeGram
from .._boundary.types import BlockFunction, Floats
from .._validation import samples as _samples
from .._validation.parameters import ParameterError
from .._validation.samples import Kind
from . import registry
from .definition import (
    REQUIRED,
    STANDARD,
    Definition,
    FunctionDefinition,
    NativeDefinition,
    define_function,
)


class Parts(NamedTuple):
    """What a kernel is assembled from, for one set of samples."""

    leaves: Iterator[NativeGram]
    """Each leaf in turn, in the core's form."""
    diagonal: Callable[[Expression, NativeGram], Floats]
    """That of a part, given as it is written and in the core's form."""


class Expression:
    def leaves(self) -> Iterator[Leaf]:
        """The named kernels that this is made of, left to right."""
        raise NotImplementedError

    def map(self, change: Callable[[Leaf], Leaf]) -> Any:
        """The same combination of changed leaves."""
        raise NotImplementedError

    def _assemble(self, parts: Parts) -> NativeGram:
        """The same combination in the core's form."""
        raise NotImplementedError

    @property
    def _standard(self) -> str | None:
        """The name, if this is one standard kernel on all columns."""
        return None

    @property
    def is_psd(self) -> bool:
        """Whether every Gram matrix is positive semi-definite."""
        return all(leaf.is_psd for leaf in self.leaves())

    @property
    def kind(self) -> Kind:
        """What the samples are: "vectors", "strings", "tokens", a "table", or any "objects"."""
        leaves = list(self.leaves())
        if any(leaf.columns is not None for leaf in leaves):
            return "table"
        kinds = {leaf._input for leaf in leaves} - {"objects"}
        if "vectors" in kinds and len(kinds) > 1:
            raise ParameterError(
                f"{self!r} mixes a string kernel with a numeric one. Give each its columns, with "
                "`.on(...)`."
            )
        return max(kinds, default="objects")


class Leaf(Expression):
    name: str | BlockFunction
    params: dict[str, Any]
    pinned: FunctionDefinition | None
    """A registered function, held so that it travels in a pickle and outlasts its name."""
    columns: Any = None
    """Names or positions in a table, or None for whole samples."""
    # A fit settles these two.
    bundled: bool | None = None
    """Whether an installed kernel is this package's, or another's of the same name."""
    tokens: bool = False

    @property
    def definition(self) -> Definition:
        """What the name stands for."""
        if self.pinned is not None:
            return self.pinned
        if isinstance(self.name, str):
            return registry.find(self.name, self.bundled)
        if not callable(self.name):
            raise ParameterError(f"A kernel is a name or a function, not {self.name!r}.")
        return define_function(self.name)

    @property
    def _input(self) -> Kind:
        return "tokens" if self.tokens else self.definition.kind

    @property
    def _standard(self) -> str | None:
        is_whole = isinstance(self.name, str) and self.columns is None
        return str(self.name) if is_whole and self.name in STANDARD else None

    def _select(self, table: Any) -> Any:
        """What this takes of a validated table."""
        try:
            if self.columns is None:
                return _samples.validate(table, self._input)
            return _samples.select(table, self.columns, self._input)
        except (IndexError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{self!r} cannot take its columns of X. {error}") from None

    def check(self) -> None:
        """Raise if a parameter is unknown or of the wrong type."""
        definition = self.definition
        for name, value in self.params.items():
            if name in definition.parameters:
                if name != "gamma" or value is not None:
                    definition.parameters[name].rule.check(value, name, f"kernel {self.name!r}")
            elif not getattr(definition, "takes_any_parameter", False):
                raise ParameterError(
                    f"Kernel {self.name!r} has no parameter {name!r}. "
                    f"Its parameters are {list(definition.parameters)}."
                )

    def values(self) -> dict[str, Any]:
        """Every parameter's value, with the defaults filled in."""
        defaults = {name: p.default for name, p in self.definition.parameters.items()}
        given = {k: v for k, v in self.params.items() if k != "gamma" or v is not None}
        return {k: v for k, v in (defaults | given).items() if v is not REQUIRED}

    def with_params(self, **params: Any) -> Self:
        """A copy with some parameters changed."""
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), params=self.params | params, pinned=self._registered())
        return changed

    def _registered(self) -> FunctionDefinition | None:
        return self.pinned or (registry.registered(self.name) if self.bundled is None else None)

    def _detached(self) -> Self:
        """A copy that no later change to the caller's objects can reach."""
        own = self.with_params(**{name: _copy(value) for name, value in self.params.items()})
        own.name = _copy(own.name)
        if own.pinned is not None:
            own.pinned = dataclasses.replace(own.pinned, function=_copy(own.pinned.function))
        return own

    def leaves(self) -> Iterator[Leaf]:
        yield self

    def map(self, change: Callable[[Leaf], Leaf]) -> Any:
        return change(self)

    def _assemble(self, parts: Parts) -> NativeGram:
        return next(parts.leaves)

    @property
    def is_psd(self) -> bool:
        definition, values = self.definition, self.values()
        if isinstance(definition, FunctionDefinition):
            return definition.is_psd
        if isinstance(definition, NativeDefinition):
            return definition.instantiate(values).is_psd()
        return self.name != "sigmoid" and bool(values.get("coef0", 0) >= 0)

    def __getstate__(self) -> dict[str, Any]:
        pinned = self._registered()
        return vars(self) | {"pinned": pinned and pinned.stored()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, pinned=state["pinned"] and define_function(*state["pinned"]))

    def __deepcopy__(self, memo: object) -> Self:
        return self._detached()


def _copy(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except TypeError:  # It holds a lock, a module or the like.
        return copy.copy(value) if hasattr(value, "__dict__") and callable(value) else value
