"""SVR and NuSVR."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin

from .._boundary.records import Formulation, TrainingSet
from .._boundary.types import Floats, Numbers
from .._storage import public
from .._validation.parameters import POSITIVE, Rule
from .docs import KERNEL_ATTRIBUTES, document
from .kernel_svm import KernelSVM


class KernelRegressor(RegressorMixin, KernelSVM):
    C: float

    def _errors(self, samples: Any, training: TrainingSet, rows: Numbers) -> tuple[Any, Any]:
        y, weights = (
            training.targets.reshape(-1, len(training.weights)).T[rows],
            training.weights[rows],
        )
        medians = np.quantile(y, 0.5, axis=0, weights=weights, method="inverted_cdf")
        return abs(y - self._model().scores(samples, self.n_jobs)).mean(1), abs(y - medians).mean(1)

    def predict(self, X: Any) -> Floats:
        """The predicted target of each sample, with a column for each output or quantile."""
        predictions = self._evaluate(X, accuracy="relative")
        return predictions if self._output_dtype else predictions[:, 0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@public
@document(KERNEL_ATTRIBUTES)
class SVR(KernelRegressor):
    """Support vector regression, which ignores errors of up to `epsilon`.

    Examples
    --------
    >>> import numpy as np
    >>> from oxsvm import SVR
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> SVR(C=10, epsilon=0.01).fit(X, np.sin(X[:, 0])).predict([[1.57]]).round(1).item()
    1.0
    """

    epsilon: float
    quantile: Any

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        quantile: Any = 0.5,
        shrinking: bool = True,
        cache_size: float | str = "auto",
        verbose: bool | int = False,
        max_iter: int = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def _training_set(self, targets: Floats, weights: Floats) -> TrainingSet:
        training, quantiles = (
            super()._training_set(targets, weights),
            np.array(self.quantile, float),
        )
        if quantiles.ndim == 0:
            return training._replace(quantiles=np.full(training.outputs, quantiles))
        if targets.ndim == 2:
            raise ValueError(
                "With a list of quantiles, y must be one column. Fit each column apart."
            )
        self._output_dtype = "float64"
        return training._replace(outputs=len(quantiles), quantiles=quantiles)

    def _formulation(self) -> Formulation:
        return Formulation("epsilon_svr", c=self.C, epsilon=self.epsilon)


@public
@document(KERNEL_ATTRIBUTES)
class NuSVR(KernelRegressor):
    """Support vector regression in which `nu` sets the share of support vectors.

    Examples
    --------
    >>> import numpy as np
    >>> from oxsvm import NuSVR
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> NuSVR(nu=0.3, C=10).fit(X, np.sin(X[:, 0])).predict([[1.57]]).round(1).item()
    1.0
    """

    nu: float
    # The coefficients' sizes must sum to C * nu * n, which has to be a number.
    _rules: ClassVar[dict[str, Rule]] = {"C": POSITIVE}

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float | str = "auto",
        verbose: bool | int = False,
        max_iter: int = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def _formulation(self) -> Formulation:
        return Formulation("nu_svr", c=self.C, nu=self.nu)
