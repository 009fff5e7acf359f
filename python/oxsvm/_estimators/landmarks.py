"""Nystroem features."""

from typing import Any, ClassVar

import numpy as np
from scipy.linalg import blas, lapack
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state

from .._boundary.control import Budget
from .._boundary.types import Floats
from .._kernels.gram import Gram, all_rows, keep
from .._kernels.resolve import LocalData, resolve
from .._storage import public
from .._validation import samples as _samples
from .._validation.parameters import ParameterError, Rule, integer
from .base import Estimator, fit_method
from .docs import document
from .kernel_parameter import gamma_of, kernel_of

# A landmark with less than this share of its square left unexplained by the others adds only noise.
_REDUNDANT = 1e-12


@public
@document(
    {
        "components_": ("ndarray, CSR or samples", "A copy of the landmarks."),
        "component_indices_": ("ndarray", "Their rows in X."),
        "normalization_": ("ndarray", "The features are K(X, components_) @ normalization_.T."),
        "kernel_": ("Kernel", "The kernel used, with its gamma filled in."),
    },
    n_components=("int", "The number of landmarks and of features, up to the number of samples."),
    random_state=("int, RandomState or None", "Seeds the choice of landmarks."),
)
class Landmarks(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Map samples to features whose dot products approximate a positive semi-definite kernel.

    Followed by `LinearSVC` or `LinearSVR`, this stands in for a kernel model when nearly every
    sample would be a support vector. The map is exact on the landmarks, which are random rows.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from oxsvm import Landmarks
    >>> X, y = load_iris(return_X_y=True)
    >>> Landmarks(n_components=20, random_state=0).fit_transform(X).shape
    (150, 20)
    """

    kernel: Any
    n_components: int
    random_state: Any
    gamma: float | str
    n_jobs: int | None
    _fitted_by = "normalization_"
    _rules: ClassVar[dict[str, Rule]] = {
        "n_components": integer("an integer of at least 1", lambda n: n >= 1)
    }

    def __init__(
        self,
        kernel: Any = "rbf",
        n_components: int = 100,
        random_state: Any = None,
        *,
        gamma: float | str = "scale",
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    @fit_method
    def fit(self, X: Any, y: Any = None) -> Landmarks:
        """Choose the landmarks among `X`. `y` is ignored."""
        kernel = kernel_of(self)
        if not kernel.is_psd or any(leaf.name == "precomputed" for leaf in kernel.leaves()):
            raise ParameterError(
                f"Landmarks needs a positive semi-definite kernel to compute, not {kernel!r}."
            )
        samples = _samples.validate(X, kernel.kind, self, reset=True)
        count = _samples.count(samples)
        data = LocalData(samples, None, self.n_jobs)
        self.kernel_ = resolve(kernel, gamma_of(self, kernel), data)
        chosen = check_random_state(self.random_state).permutation(count)[: self.n_components]
        gram = Gram(self.kernel_, _samples.take(samples, chosen), Budget(self.n_jobs)).probed()
        order, self.normalization_ = _whiten(gram.matrix(None, np.dtype(np.float64)))
        self.component_indices_ = chosen[order]
        self.components_ = keep(self.kernel_, samples, self.component_indices_)
        self._n_features_out = len(chosen)
        return self

    def transform(self, X: Any) -> Floats:
        """The features of each sample, of shape (n_samples, n_components)."""
        self._check_fitted()
        samples = _samples.validate(X, self.kernel_.kind, self)
        landmarks = _samples.validate(self.components_, self.kernel_.kind)
        gram = Gram(self.kernel_, landmarks, Budget(self.n_jobs))
        values = gram.block(gram.against(samples), all_rows(samples), all_rows(landmarks))
        # A triangular product takes half the time of a full one, and needs no second array.
        features: Floats = blas.dtrmm(1.0, self.normalization_, values.T, lower=1, overwrite_b=1).T
        return features

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _whiten(gram: Floats) -> tuple[Any, Floats]:
    """An order of the landmarks, and the inverse of their Cholesky factor in that order.

    Pivoting puts any redundant landmarks last, and their features are zero.
    """
    scale = np.sqrt(abs(gram.diagonal()))
    scale[scale == 0] = 1
    factor, pivots, rank, _ = lapack.dpstrf(gram / scale / scale[:, None], tol=_REDUNDANT, lower=1)
    inverse = np.zeros(gram.shape, order="F")
    if rank:
        inverse[:rank, :rank] = np.tril(lapack.dtrtri(factor[:rank, :rank], lower=1)[0])
    inverse /= scale[pivots - 1]
    return pivots - 1, inverse
