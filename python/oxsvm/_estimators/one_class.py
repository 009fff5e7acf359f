"""OneClassSVM."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import OutlierMixin

from .._boundary.records import Fitted, Formulation
from .._boundary.types import Floats
from .._kernels.objects import BaseKernel
from .._storage import public
from .docs import KERNEL_ATTRIBUTES, document
from .kernel_svm import KernelSVM


@public
@document(KERNEL_ATTRIBUTES | {"offset_": ("ndarray", "`score_samples` less `decision_function`.")})
class OneClassSVM(OutlierMixin, KernelSVM):
    """Outlier detection: encloses all but at most a share `nu` of the training samples.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from oxsvm import OneClassSVM
    >>> X, y = load_iris(return_X_y=True)
    >>> OneClassSVM(nu=0.1).fit(X[y == 0]).predict(X[[0, 100]]).tolist()
    [1, -1]
    """

    nu: float
    _sums_to_zero = False

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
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
        return Formulation("one_class", nu=self.nu)

    def _encode_targets(self, y: Any, rows: int) -> Floats:
        return np.zeros(rows)

    def _adopt(self, fitted: Fitted, kernel: BaseKernel, samples: Any) -> None:
        super()._adopt(fitted, kernel, samples)
        self.offset_ = -self.intercept_

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> OneClassSVM:
        """Fit the boundary around `X`. `y` is ignored, and the rest is as for `SVC.fit`."""
        return super().fit(X, y, sample_weight)

    def decision_function(self, X: Any) -> Floats:
        """Each sample's signed distance from the boundary: positive inside."""
        return self._evaluate(X, accuracy="absolute")[:, 0]

    def score_samples(self, X: Any) -> Floats:
        """`decision_function` without its offset."""
        scores: Floats = self.decision_function(X) + self.offset_
        return scores

    def predict(self, X: Any) -> NDArray[np.intp]:
        """1 for each inlier, and -1 for each outlier."""
        return np.where(self._evaluate(X, accuracy="signs")[:, 0] > 0, 1, -1).astype(np.intp)
