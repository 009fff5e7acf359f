"""The Cauchy kernel, as an oxsvm plugin."""

import numpy as np
from scipy.spatial.distance import cdist


def cauchy(A: np.ndarray, B: np.ndarray, gamma: float = 1.0) -> np.ndarray:
    """1 / (1 + gamma * |x - y|^2)."""
    return 1 / (1 + gamma * cdist(A, B, "sqeuclidean"))
