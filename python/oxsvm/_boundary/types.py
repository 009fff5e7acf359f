"""Type aliases."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Numbers: TypeAlias = NDArray[np.uint32]
"""Sample numbers, as the core takes them."""
Matrix: TypeAlias = Any
"""A validated matrix: a contiguous float array, or canonical CSR."""
BlockFunction: TypeAlias = Callable[..., Any]
Report: TypeAlias = Callable[[int, int, float], None]
"""Told the problems solved, the problems in all, and the latest gap."""
