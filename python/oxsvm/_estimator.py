"""What every estimator does: check parameters, fit all or nothing, and pickle with a version."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar, cast

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from . import _native, _registry
from ._parameters import SHARED, Rule

# Raise this, and migrate older states in `__setstate__`, when the stored attributes change.
FORMAT_VERSION = 1
_Method = TypeVar("_Method", bound=Callable[..., Any])


def fit_method(fit: _Method) -> _Method:
    """Checks the parameters first, and leaves the estimator as it was if `fit` does not finish."""

    @functools.wraps(fit)
    def guarded(self: "Estimator", *args: Any, **kwargs: Any) -> Any:
        self._check_parameters()
        before = vars(self).copy()
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(_Method, guarded)


class Estimator(BaseEstimator):
    _rules: ClassVar[dict[str, Rule]] = {}
    # The attribute that a finished fit has set.
    _fitted_by: ClassVar[str] = "intercept_"

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keeps `__init__`'s `locals()` as attributes, untouched."""
        self.__dict__.update({k: v for k, v in arguments.items() if k not in ("self", "__class__")})

    @classmethod
    @functools.cache
    def _all_rules(cls) -> dict[str, Rule]:
        """A user's subclass may add parameters, or fix some of ours."""
        rules = SHARED | cls._rules
        ours = next(base for base in cls.__mro__ if base.__module__.startswith("oxsvm."))
        return {name: rules[name] for name in inspect.signature(ours).parameters if name in rules}

    def _check_parameters(self) -> None:
        for name, rule in self._all_rules().items():
            rule.check(getattr(self, name), name, type(self).__name__)

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted_by in vars(self)

    def _check_fitted(self) -> None:
        if self._fitted_by not in vars(self):
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' with "
                "appropriate arguments before using this estimator."
            )

    def _forget_fit(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_") or name == "_tie_order"]:
            delattr(self, name)

    def __copy__(self) -> Any:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = {
            name: [] if name == "_cache" else value for name, value in vars(self).items()
        }
        state["_oxsvm_format"], state["_oxsvm_version"] = FORMAT_VERSION, _native.__version__
        # A search may give this estimator any registered kernel's name, in another process.
        unfitted = "kernel" in state and not self.__sklearn_is_fitted__()
        if unfitted and (registered := _registry.export()):
            state["_oxsvm_kernels"] = registered
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version, release = state.pop("_oxsvm_format", None), state.pop("_oxsvm_version", None)
        if version != FORMAT_VERSION:
            raise ValueError(
                f"This model was saved by oxsvm {release} in format version {version}, but oxsvm "
                f"{_native.__version__} reads versions up to {FORMAT_VERSION}. Upgrade oxsvm."
            )
        _registry.receive(state.pop("_oxsvm_kernels", {}))
        self.__dict__.update(state)
