from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

_Floats: TypeAlias = NDArray[np.float64]
_Numbers: TypeAlias = NDArray[np.uint32]
# A contiguous 2-D float array, or CSR's (data, indices, indptr, shape).
_Matrix: TypeAlias = NDArray[Any] | tuple[NDArray[Any], NDArray[Any], NDArray[Any], tuple[int, int]]
# A kernel with its samples: its kind, then what that kind needs. `_gram.py` builds these.
_Gram: TypeAlias = tuple[Any, ...]
# n_jobs, a time limit, and a function told the problems solved, their number and the gap.
_Control: TypeAlias = tuple[int | None, float | None, Callable[[int, int, float], None] | None]
# "pairs", "winner", "votes" or "probabilities"; the number of classes; Platt's parameters.
_Output: TypeAlias = tuple[str, int, _Floats | None]

__all__ = [
    "Instance",
    "Plugin",
    "Predictor",
    "Prepared",
    "Scratch",
    "__version__",
    "all_finite",
    "bundled",
    "decide",
    "fill",
    "fit",
    "fit_linear",
    "is_canonical",
    "linear_scores",
    "pooled_moments",
    "simd_level",
    "thread_count",
]
__version__: str
simd_level: str
bundled: ModuleType

@final
class Scratch:
    def __new__(cls) -> Self: ...

@final
class Plugin:
    def __new__(cls, capsule: object) -> Self: ...
    @property
    def doc(self) -> str: ...
    @property
    def takes_strings(self) -> bool: ...
    @property
    def params(self) -> list[tuple[str, str, float, str]]: ...
    def instantiate(self, values: Sequence[float]) -> Instance: ...

@final
class Instance:
    def is_psd(self) -> bool: ...
    def prepare(
        self, samples: _Matrix | tuple[_Numbers, NDArray[np.uint64]], reference: Prepared | None
    ) -> Prepared: ...

@final
class Prepared:
    def diagonal(self, rows: Sequence[int]) -> _Floats: ...
    def scale_gamma(self, weights: _Floats) -> float | None: ...

@final
class Predictor:
    def __new__(
        cls, gram: _Gram, model: tuple[_Numbers, _Numbers, _Floats], intercepts: Sequence[float]
    ) -> Self: ...
    def predict(self, queries: _Gram, output: _Output, out: _Floats, control: _Control) -> None: ...

def all_finite(values: NDArray[Any]) -> bool: ...
def is_canonical(
    indices: NDArray[Any], starts: NDArray[Any], entries: int, shape: tuple[int, int]
) -> bool: ...
def pooled_moments(matrix: _Matrix, weights: _Floats, control: _Control) -> tuple[float, float]: ...
def thread_count(n_jobs: int | None) -> int: ...
def fill(
    rows: tuple[_Gram, _Numbers], columns: tuple[_Gram, _Numbers], out: _Floats, control: _Control
) -> None: ...
def fit(
    gram: _Gram,
    sets: Sequence[object],
    path: Sequence[object],
    options: tuple[float, bool, int, float, int | None],
    scratch: Scratch,
    control: _Control,
) -> list[list[dict[str, Any]]]: ...
def decide(scores: _Floats, output: _Output, out: _Floats) -> None: ...
def fit_linear(
    matrix: _Matrix,
    problem: object,
    options: tuple[float | None, float, int],
    out: _Floats,
    control: _Control,
) -> tuple[int, float, str]: ...
def linear_scores(
    matrix: _Matrix,
    model: tuple[_Floats, _Floats],
    output: _Output,
    out: _Floats,
    control: _Control,
) -> None: ...
