from collections.abc import Sequence
from types import ModuleType
from typing import Any, Self, final

from numpy.typing import NDArray

from ._boundary.records import (
    Coefficients,
    Control,
    Formulation,
    LinearOptions,
    LinearProblem,
    LinearState,
    NativeGram,
    NativeMatrix,
    Options,
    Output,
    PairWeights,
    ProductKernel,
    Stop,
    Strings,
    TrainingSet,
)
from ._boundary.types import Floats, Numbers

__all__ = [
    "Instance",
    "OutOfTime",
    "Plugin",
    "Predictor",
    "Prepared",
    "__version__",
    "all_finite",
    "asymmetry",
    "bundled",
    "decide",
    "diagonal",
    "fill",
    "fill_square",
    "fit",
    "fit_linear",
    "fit_sigmoid",
    "has_repeats",
    "is_canonical",
    "is_expensive",
    "linear_scores",
    "pooled_moments",
    "shapley",
    "simd_level",
    "sorted_rows",
    "thread_count",
]
__version__: str
simd_level: str
bundled: ModuleType

class OutOfTime(Exception): ...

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
        self, samples: NativeMatrix | Strings, reference: Prepared | None, control: Control
    ) -> Prepared: ...

@final
class Prepared:
    def scale_gamma(self, weights: Floats) -> float | None: ...

@final
class Predictor:
    def __new__(
        cls, gram: NativeGram, model: Coefficients, weights: PairWeights | None
    ) -> Self: ...
    def predict(
        self,
        queries: NativeGram,
        source: tuple[NativeGram, Coefficients],
        request: Output,
        out: Floats,
        control: Control,
    ) -> None: ...

def all_finite(values: NDArray[Any]) -> bool: ...
def asymmetry(matrix: NativeMatrix, control: Control) -> tuple[float, int, int]: ...
def is_canonical(
    indices: NDArray[Any], starts: NDArray[Any], entries: int, shape: tuple[int, int]
) -> bool: ...
def pooled_moments(
    matrix: NativeMatrix, weights: Floats, control: Control
) -> tuple[float, float]: ...
def has_repeats(matrix: NativeMatrix) -> bool: ...
def sorted_rows(matrix: NativeMatrix, control: Control) -> tuple[Any, Any] | None: ...
def thread_count(control: Control) -> int: ...
def fill(
    queries: NativeGram,
    rows: Numbers,
    reference: NativeGram,
    columns: Numbers,
    out: Floats,
    control: Control,
) -> None: ...
def fit(
    gram: NativeGram,
    sets: Sequence[TrainingSet],
    path: Sequence[Formulation],
    options: Options,
    control: Control,
) -> list[list[dict[str, Any]]]: ...
def decide(scores: Floats, output: Output, out: Floats) -> None: ...
def fill_square(gram: NativeGram, out: Floats, control: Control) -> None: ...
def diagonal(gram: NativeGram, count: int, control: Control) -> Floats: ...
def shapley(kernel: ProductKernel, rows: Floats, out: Floats, control: Control) -> None: ...
def is_expensive(gram: NativeGram) -> bool: ...
def fit_sigmoid(scores: Floats, signs: Floats, weights: Floats) -> tuple[float, float]: ...
def fit_linear(
    matrix: NativeMatrix,
    problems: Sequence[LinearProblem],
    states: Sequence[LinearState],
    options: LinearOptions,
    control: Control,
) -> list[tuple[int, float, Stop]]: ...
def linear_scores(
    matrix: NativeMatrix,
    weights: Floats,
    intercepts: Floats,
    output: Output,
    out: Floats,
    control: Control,
) -> None: ...
