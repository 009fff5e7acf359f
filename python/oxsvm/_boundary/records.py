"""What the core takes and gives. It reads each field by its name."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .types import Floats, Numbers, Report

type Stop = Literal["converged", "stalled", "max_iter", "max_time"]


class Control(NamedTuple):
    n_jobs: int | None = None
    limit: int | None = None
    """The most threads if `n_jobs` is None."""
    seconds: float | None = None
    """The time left, which is negative once it has passed."""
    report: Report | None = None
    log: Callable[[str], None] | None = None
    forced: Sequence[str] | None = None


class Csr(NamedTuple):
    data: NDArray[Any]
    indices: NDArray[Any]
    indptr: NDArray[Any]
    shape: tuple[int, int]


type NativeMatrix = NDArray[Any] | Csr


class Strings(NamedTuple):
    symbols: Numbers
    """The code points or bytes of all strings, end to end."""
    starts: NDArray[np.uint64]


class Standard(NamedTuple):
    """A standard kernel on the rows of a matrix."""

    name: str
    matrix: NativeMatrix
    gamma: float = 0.0
    coef0: float = 0.0
    degree: int = 0
    centred: bool = False
    """Whether a linear kernel may move its origin."""


class Combined(NamedTuple):
    name: Literal["sum", "product"]
    first: Any
    second: Any


class Mapped(NamedTuple):
    """A function of another kernel's values."""

    name: Literal["power", "rbf_of"]
    inner: Any
    parameter: float
    """The exponent, or gamma."""
    diagonal: Floats | None = None
    """The inner kernel's, for distances."""


type NativeGram = Any
"""A kernel with its samples: `Standard`, `Combined`, `Mapped`, a constant, a function of two arrays
of sample numbers, or what a plugin prepared."""


class Formulation(NamedTuple):
    name: str
    c: float = 0.0
    nu: float = 0.0
    epsilon: float = 0.0


class Coefficients(NamedTuple):
    """In LIBSVM's layout."""

    support: Numbers
    counts: Numbers
    values: Floats
    intercepts: Floats


class Split(NamedTuple):
    """Sorted rows."""

    train: Numbers
    test: Numbers


class Calibration(NamedTuple):
    splits: Sequence[Split]
    """Without any, the folds are drawn from `seed`."""
    seed: int


class Indicator(NamedTuple):
    """A 0/1 column for each output."""

    starts: NDArray[np.uintp]
    rows: Numbers
    """Those that are 1, for each output in turn."""
    factors: Floats
    """By output: the factor on the weight of a row that is 0, and of one that is 1."""

    def signs(self, output: int, count: int) -> Floats:
        signs = np.full(count, -1.0)
        signs[self.rows[self.starts[output] : self.starts[output + 1]]] = 1
        return signs


class TrainingSet(NamedTuple):
    classes: list[Numbers]
    """The rows of positive weight, by class."""
    weights: Floats
    outputs: int = 1
    targets: Floats = np.empty(0)
    """For all outputs, or for each in turn."""
    quantiles: Floats = np.empty(0)
    labels: Indicator | None = None
    factors: Floats = np.empty(0)
    """By class: the factor that `weights` includes."""
    held_out: Numbers = np.empty(0, dtype=np.uint32)
    start: Coefficients | None = None
    calibration: Calibration | None = None

    @property
    def problems(self) -> int:
        return max(len(self.classes) * (len(self.classes) - 1) // 2, self.outputs)


class Options(NamedTuple):
    tol: float
    shrinking: bool
    max_updates: int
    cache_bytes: float
    convex: bool
    all_weights: bool
    """Whether every pair of a linear kernel gives its weights, and not only those that must."""


class Fitted(NamedTuple):
    """In LIBSVM's layout, with flat arrays. A positive score favours a pair's earlier class."""

    support: NDArray[Any]
    counts: NDArray[Any]
    coefficients: Floats
    intercepts: Floats
    margins: Floats
    updates: NDArray[Any]
    sigmoids: Floats
    gap: float = np.nan
    stop: Stop = "converged"
    held_out: Floats = np.empty(0)
    weighted: Numbers = np.empty(0, dtype=np.uint32)
    """The pairs that `weights` has rows for, as CSR's data, indices and indptr."""
    weights: tuple[Any, Any, Any] = (np.empty(0), np.empty(0), np.zeros(1))


class PairWeights(NamedTuple):
    pairs: Numbers
    matrix: NativeMatrix


class Output(NamedTuple):
    """What to make of the pairs' scores."""

    name: Literal["pairs", "winner", "votes", "probabilities"] = "pairs"
    classes: int = 1
    sigmoids: Floats | None = None
    ranks: Numbers | None = None
    """Each class's place in the order that breaks ties, if that is not their own."""
    accuracy: Literal["exact", "absolute", "relative", "signs"] = "exact"
    """What must hold of the scores: all digits, four decimals, four digits, or their signs."""

    def allocate(self, rows: int, scores: int) -> Floats:
        return np.empty((rows, {"pairs": scores, "winner": 1}.get(self.name, self.classes)))


class LinearProblem(NamedTuple):
    name: str
    squared: bool
    rows: Numbers
    costs: Floats
    outputs: int
    indicator: Indicator | None = None
    labels: Numbers = np.empty(0, dtype=np.uint32)
    targets: Floats = np.empty(0)
    """Those of each output in turn."""
    epsilon: float = 0.0


class LinearState(NamedTuple):
    """Where a fit starts, and then where it ended. All zeros is a cold start."""

    weights: Floats
    """A row for each column of X, and then one of intercepts."""
    duals: Floats
    """A row for each output, or none if they are not kept."""


class LinearOptions(NamedTuple):
    intercept_scaling: float | None
    """None for no intercept."""
    tol: float
    max_iter: int


class Quadrature(NamedTuple):
    """On [0, 1]."""

    reach: float
    nodes: list[float]
    weights: list[float]


class ProductKernel(NamedTuple):
    """exp(-gamma * sum(|x - y|)), or of their squares."""

    gamma: float
    is_squared: bool
    vectors: Floats
    background: Floats
    rules: list[Quadrature]
