"""What each parameter accepts."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np


class ParameterError(ValueError, TypeError):
    """A parameter has a bad type or value. Like scikit-learn's, it is caught as either."""


class Rule(NamedTuple):
    accepts: Callable[[Any], bool]
    description: str

    def __or__(self, other: Rule) -> Rule:
        return Rule(
            lambda value: self.accepts(value) or other.accepts(value),
            f"{self.description} or {other.description}",
        )

    def check(self, value: Any, name: str, owner: str) -> None:
        if not self.accepts(value):
            raise ParameterError(
                f"The {name!r} parameter of {owner} must be {self.description}. "
                f"Got {value!r} instead."
            )


def real(description: str, test: Callable[[float], bool]) -> Rule:
    kinds = (float, int, np.floating, np.integer)
    return Rule(lambda value: isinstance(value, kinds) and test(float(value)), description)


def integer(description: str, test: Callable[[int], bool]) -> Rule:
    return Rule(
        lambda value: isinstance(value, (int, np.integer)) and test(int(value)), description
    )


def score_among(count: int) -> Rule:
    return integer(f"the number of one of the {count} scores", lambda n: 0 <= n < count)


def one_of(*options: str) -> Rule:
    description = " or ".join(map(repr, options))
    return Rule(lambda value: isinstance(value, str) and value in options, description)


def instance(description: str, *kinds: type) -> Rule:
    return Rule(lambda value: isinstance(value, kinds), description)


def list_of(rule: Rule) -> Rule:
    def accepts(values: Any) -> bool:
        return np.ndim(values) == 1 and len(values) > 0 and all(map(rule.accepts, values))

    return Rule(accepts, f"a list whose items are each {rule.description}")


NONE = instance("None", type(None))
FLAG = instance("True or False", bool, np.bool_)
FINITE = real("a finite number", math.isfinite)
INTEGER = integer("an integer", lambda n: abs(n) < 2**53)
POSITIVE = real("a finite number above 0", lambda x: 0 < x < math.inf)
POSITIVE_OR_INFINITE = real("a number above 0", lambda x: x > 0)
NON_NEGATIVE = real("a finite number of at least 0", lambda x: 0 <= x < math.inf)
COUNT = integer("an integer of at least 0", lambda n: n >= 0)
POSITIVE_COUNT = integer("a positive integer", lambda n: n > 0)
DEGREE = integer("an integer of at least 0", lambda n: 0 <= n < 2**32)
GAMMA = NON_NEGATIVE | one_of("scale", "auto")

_DICT = instance("a dict", Mapping)
_QUANTILE = real("a number in (0, 1)", lambda x: 0 < x < 1)

# An estimator's own `_rules` override these.
SHARED: dict[str, Rule] = {
    "C": POSITIVE_OR_INFINITE,
    "break_ties": FLAG,
    "cache_size": POSITIVE_OR_INFINITE | one_of("auto"),
    "class_weight": _DICT
    | one_of("balanced")
    | NONE
    | Rule(lambda v: isinstance(v, list) and list_of(_DICT).accepts(v), "a list of dicts"),
    "coef0": FINITE,
    "decision_function_shape": one_of("ovr", "ovo"),
    "degree": DEGREE,
    "epsilon": NON_NEGATIVE,
    "fit_intercept": FLAG,
    "gamma": GAMMA,
    "intercept_scaling": POSITIVE_OR_INFINITE,
    "kernel": instance("a kernel's name", str) | Rule(callable, "a Kernel or a function"),
    "loss": one_of("hinge", "squared_hinge"),
    "max_iter": integer("an integer of at least 0, or -1 for no limit", lambda n: n >= -1),
    "max_time": POSITIVE_OR_INFINITE | NONE,
    "n_jobs": integer("an integer other than 0", lambda n: 0 < abs(n) < 2**63) | NONE,
    "nu": real("a number in (0, 1]", lambda x: 0 < x <= 1),
    # scikit-learn's default, which means False.
    "probability": Rule(
        lambda v: FLAG.accepts(v) or one_of("deprecated").accepts(v), FLAG.description
    ),
    "quantile": _QUANTILE | list_of(_QUANTILE),
    "random_state": integer("an integer in [0, 2**32)", lambda n: 0 <= n < 2**32)
    | instance("a RandomState", np.random.RandomState)
    | NONE,
    "shrinking": FLAG,
    "tol": POSITIVE,
    "verbose": FLAG | COUNT,
    "warm_start": FLAG,
}


def kind_of(value: Any) -> str:
    """As in "sklearn's SVC", for messages: several packages have a class of each of our names."""
    return f"{type(value).__module__.partition('.')[0]}'s {type(value).__name__}"
