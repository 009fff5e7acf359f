"""Type aliases."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Numbers = NDArray[np.uint32]
"""Sample numbers, as the core takes them."""
type Matrix = Any
"""A validated matrix: a contiguous float array, or canonical CSR."""
type BlockFunction = Callable[..., Any]
type Report = Callable[[int, int, float, float | None, float | None], None]
"""Told the problems solved, the problems in all, the latest gap, and for a kernel fit the shares of
its violators that are dealt with, and of any Gram matrix that is computed."""
