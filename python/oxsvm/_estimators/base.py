"""What every estimator does: check parameters, fit all or nothing, and pickle with a version."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, cast

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from .. import _storage
from .._kernels import registry as _registry
from .._validation.parameters import SHARED, Rule

# What one fit may set and the next not. Each fit replaces all that the others set.
_OPTIONAL = (
    "n_features_in_",
    "feature_names_in_",
    "cluster_report_",
    "_tie_order",
    "_output_dtype",
)


def fit_method[Method: Callable[..., Any]](fit: Method) -> Method:
    """Checks the parameters first, and leaves the estimator as it was if `fit` does not finish."""

    @functools.wraps(fit)
    def guarded(self: Estimator, *args: Any, **kwargs: Any) -> Any:
        self._check_parameters()
        before = vars(self).copy()
        for name in _OPTIONAL:
            self.__dict__.pop(name, None)
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Method, guarded)


class Estimator(BaseEstimator):
    _rules: ClassVar[dict[str, Rule]] = {}
    # The attribute that a finished fit has set.
    _fitted_by: ClassVar[str] = "intercept_"

    # Set if predictions have a column for each output.
    _output_dtype: str | None = None

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keeps `__init__`'s `locals()` as attributes, untouched."""
        self.__dict__.update({k: v for k, v in arguments.items() if k not in ("self", "__class__")})

    @classmethod
    @functools.cache
    def _all_rules(cls) -> dict[str, Rule]:
        """A user's subclass may add parameters, or fix some of ours."""
        rules = SHARED | cls._rules
        return {name: rules[name] for name in cls._defaults() if name in rules}

    @classmethod
    @functools.cache
    def _defaults(cls) -> dict[str, Any]:
        ours = next(base for base in cls.__mro__ if base.__module__ == "oxsvm")
        return {name: p.default for name, p in inspect.signature(ours).parameters.items()}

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

    def __copy__(self) -> Any:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = {
            name: [] if name == "_cache" else value for name, value in vars(self).items()
        }
        unfitted = "kernel" in state and not self.__sklearn_is_fitted__()
        if unfitted and (registered := _registry.export(state["kernel"])):
            state["_oxsvm_kernels"] = registered
        return _storage.stamp(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = _storage.upgrade(state)
        _registry.receive(state.pop("_oxsvm_kernels", {}))
        # A parameter that is newer than the model has its default.
        self.__dict__.update(self._defaults() | state)
