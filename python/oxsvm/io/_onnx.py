"""Builds a model from ONNX's general operators.

The graph computes in float64 between its float32 ends: the SVM operators of `ai.onnx.ml` hold only
float32, which changes the scores of any model with a large C.
"""

from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from .. import _native
from .._boundary.types import Floats
from .._estimators.kernel_svm import KernelSVM
from .._estimators.linear_svm import LinearSVM
from .._estimators.one_class import OneClassSVM
from .._estimators.probability import wants_probability
from .._kernels.definition import STANDARD
from .._kernels.objects import BaseKernel, Kernel, Product, Scaled, Sum
from .._model import pairs as _pairs
from .._validation import matrix as _matrix

_OPSET = helper.make_opsetid("", 17)
# Float32 may move a score by this share of the margin, or of the predictions' spread.
_MOST_ERROR = 1e-3
# Protocol buffers hold 2 GB.
_MOST_NUMBERS = 2**28 - 2**20


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[TensorProto] = []
        self.outputs: list[Any] = []

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node, and returns its output's name. An input that is not a name is a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"v{len(self.nodes)}"], **attributes))
        return f"v{len(self.nodes) - 1}"

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.int64) if array.dtype.kind == "i" else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return str(self.constants[-1].name)

    def output(
        self, name: str, value: str, width: int | None, kind: int = TensorProto.FLOAT
    ) -> None:
        value = self("Cast", value, to=kind) if kind == TensorProto.FLOAT else value
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(
            helper.make_tensor_value_info(name, kind, ["n", width][: 2 if width else 1])
        )

    def indicator(self, comparison: str, scores: str) -> str:
        return self("Cast", self(comparison, scores, 0.0), to=TensorProto.DOUBLE)

    def labels(self, labels: Any, winners: str) -> None:
        labels = np.array(labels.tolist())
        if labels.dtype.kind not in "biufU":
            raise ValueError(f"ONNX cannot hold labels of type {labels.dtype}.")
        kind = (
            TensorProto.STRING
            if labels.dtype.kind == "U"
            else helper.np_dtype_to_tensor_dtype(labels.dtype)
        )
        values = labels.astype(object) if labels.dtype.kind == "U" else labels
        self.output(
            "label", self("Gather", values, self("Cast", winners, to=TensorProto.INT64)), None, kind
        )


def convert(model: Any) -> ModelProto:
    model = getattr(model, "best_estimator_", model)
    if not isinstance(model, (KernelSVM, LinearSVM)):
        raise ValueError(f"to_onnx takes one of oxsvm's estimators, not {type(model).__name__}.")
    model._check_fitted()
    graph = Graph()
    X = graph("Cast", "X", to=TensorProto.DOUBLE)
    scores = (
        _linear_scores(graph, model, X)
        if isinstance(model, LinearSVM)
        else _kernel_scores(graph, model, X)
    )
    _add_outputs(graph, model, scores)
    inputs = [helper.make_tensor_value_info("X", TensorProto.FLOAT, ["n", model.n_features_in_])]
    body = helper.make_graph(
        graph.nodes, type(model).__name__, inputs, graph.outputs, graph.constants
    )
    return helper.make_model_gen_version(
        body, opset_imports=[_OPSET], producer_name="oxsvm", producer_version=_native.__version__
    )


def _check_precision(model: Any, error: float) -> None:
    if not error <= _MOST_ERROR:
        raise ValueError(
            f"ONNX's float32 would change this {type(model).__name__}: its scores would move by "
            f"{error:.2g} of their scale. Centre and scale the features and the target."
        )


def _check_size(numbers: int) -> None:
    if numbers > _MOST_NUMBERS:
        raise ValueError(f"ONNX holds 2 GB, but this model is {numbers:.3g} numbers when dense.")


def _linear_scores(graph: Graph, model: Any, X: str) -> str:
    _check_size(np.prod(model.coef_.shape))
    _check_precision(model, model._cancellation * 2.0**-24)
    weights = np.atleast_2d(_matrix.to_dense(model.coef_)).astype(np.float64)
    return graph("Add", graph("MatMul", X, weights.T), np.array(model.intercept_, dtype=np.float64))


def _kernel_scores(graph: Graph, model: Any, X: str) -> str:
    for leaf in model.kernel_.leaves():
        if leaf.name not in STANDARD or leaf.name == "precomputed":
            raise ValueError(f"ONNX cannot hold the kernel {leaf!r}.")
    count, pairs = len(model.support_), len(model.intercept_)
    _check_size((count + pairs) * (model.n_features_in_ + pairs))
    vectors = _matrix.to_dense(model.support_vectors_).astype(np.float64)
    if count == 0:
        return graph(
            "Add", graph("MatMul", X, np.zeros((vectors.shape[1], pairs))), model.intercept_
        )
    _check_precision(model, _float32_error(model, vectors[:: max(1, count // 200)]))
    if model._weights is not None:
        sums = graph("MatMul", X, _matrix.to_dense(model.coef_).T)
    else:
        coefficients = (
            _pairs.by_pair(_matrix.to_dense(model.dual_coef_), model.n_support_).toarray().T
        )
        sums = graph("MatMul", _kernel(graph, model.kernel_, X, vectors), coefficients)
    return graph("Add", sums, model.intercept_)


def _float32_error(model: Any, samples: Floats) -> float:
    def pairs(rows: Any) -> Any:
        return model._model().scores(_matrix.validate(rows), model.n_jobs)

    with np.errstate(over="ignore"):
        rounded = samples.astype(np.float32)
        if not np.isfinite(rounded).all():
            return np.inf
        exact = pairs(samples)
        error = abs(pairs(rounded).astype(np.float32) - exact).max()
    if isinstance(model, OneClassSVM):
        return float(error / (abs(model.offset_[0]) or 1))
    return float(
        error / (1 if hasattr(model, "classes_") else np.ptp(exact) or abs(exact).max() or 1)
    )


def _kernel(graph: Graph, kernel: BaseKernel, X: str, vectors: Floats) -> str:
    if isinstance(kernel, Scaled):
        return graph("Mul", _kernel(graph, kernel.kernel, X, vectors), float(kernel.scale))
    if isinstance(kernel, (Sum, Product)):
        parts = (_kernel(graph, part, X, vectors) for part in (kernel.k1, kernel.k2))
        return graph("Add" if isinstance(kernel, Sum) else "Mul", *parts)
    assert isinstance(kernel, Kernel)
    values = {name: float(value) for name, value in kernel.values().items()}
    gamma = values.get("gamma", 1.0)
    if kernel.name == "rbf":
        centre = np.median(vectors, axis=0)
        X, vectors = graph("Sub", X, centre), vectors - centre
        own = graph("Mul", graph("ReduceSum", graph("Mul", X, X), [1]), gamma)
        cross = graph(
            "Sub", graph("MatMul", X, 2 * gamma * vectors.T), gamma * (vectors**2).sum(axis=1)
        )
        return graph("Exp", graph("Sub", cross, own))
    dots = graph("Add", graph("MatMul", X, gamma * vectors.T), values.get("coef0", 0.0))
    return (
        graph("Tanh", dots)
        if kernel.name == "sigmoid"
        else graph("Pow", dots, values.get("degree", 1.0))
    )


def _add_outputs(graph: Graph, model: Any, scores: str) -> None:
    classes = (
        np.array([-1, 1]) if isinstance(model, OneClassSVM) else getattr(model, "classes_", None)
    )
    if model._output_dtype:
        return _add_columns(graph, model, scores)
    if classes is None:
        graph.output("prediction", graph("Squeeze", scores, [1]), None)
        return
    votes = isinstance(model, KernelSVM) and hasattr(model, "classes_")
    if len(classes) == 2:
        flat = graph("Squeeze", scores, [1])
        zero_is_later = votes and getattr(model, "_tie_order", [0])[0] == 0
        graph.labels(classes, graph("GreaterOrEqual" if zero_is_later else "Greater", flat, 0.0))
        graph.output("scores", flat, None)
    elif votes:
        _add_votes(graph, model, scores)
    else:
        graph.labels(classes, graph("ArgMax", scores, axis=1, keepdims=0))
        graph.output("scores", scores, len(classes))
    if _is_calibrated(model):
        shares = _probabilities if votes else _shares
        graph.output("probabilities", shares(graph, model, scores), len(classes))


def _is_calibrated(model: Any) -> bool:
    return len(getattr(model, "probA_", ())) > 0 and wants_probability(model)


def _add_columns(graph: Graph, model: Any, scores: str) -> None:
    """For a model with several outputs."""
    if not hasattr(model, "classes_"):
        return graph.output(
            "prediction",
            scores,
            len(model.intercept_ if isinstance(model, KernelSVM) else model.coef_),
        )
    width, kind = (
        len(model.classes_),
        helper.np_dtype_to_tensor_dtype(np.dtype(model._output_dtype)),
    )
    is_set = graph("GreaterOrEqual" if isinstance(model, KernelSVM) else "Greater", scores, 0.0)
    graph.output("label", graph("Cast", is_set, to=kind), width, kind)
    graph.output("scores", scores, width)
    if _is_calibrated(model):
        graph.output("probabilities", _sigmoids(graph, model.probA_, model.probB_, scores), width)


def _sigmoids(graph: Graph, slopes: Floats, offsets: Floats, scores: str) -> str:
    odds = graph("Exp", graph("Add", graph("Mul", scores, slopes), offsets))
    return graph("Clip", graph("Div", 1.0, graph("Add", odds, 1.0)), 1e-7, 1 - 1e-7)


def _shares(graph: Graph, model: Any, scores: str) -> str:
    """A linear classifier's probabilities."""
    each = _sigmoids(graph, model.probA_, model.probB_, scores)
    if len(model.classes_) == 2:
        return graph("Concat", graph("Sub", 1.0, each), each, axis=1)
    return graph("Div", each, graph("ReduceSum", each, [1]))


def _add_votes(graph: Graph, model: Any, scores: str) -> None:
    count = len(model.classes_)
    signs = _pairs.signs(count)

    order = np.arange(count) if model.break_ties else getattr(model, "_tie_order", np.arange(count))

    def votes(comparison: str, turned: Any = 1.0) -> str:
        """`turned` is -1 for each pair whose later class counts as the earlier."""
        sides = np.reshape(turned, (-1, 1)) * signs
        wins = graph.indicator(comparison, graph("Mul", scores, turned))
        return graph("Add", graph("MatMul", wins, sides), (sides < 0).sum(axis=0, dtype=float))

    totals = graph("MatMul", scores, signs)
    ranked = graph(
        "Add",
        votes("GreaterOrEqual"),
        graph("Div", totals, graph("Add", graph("Mul", graph("Abs", totals), 3.0), 3.0)),
    )
    turned = -np.sign(signs @ np.argsort(order))
    ballot = graph(
        "Gather", ranked if model.break_ties else votes("Greater", turned), order, axis=1
    )
    graph.labels(model.classes_[order], graph("ArgMax", ballot, axis=1, keepdims=0))
    by_class = model.decision_function_shape == "ovr"
    graph.output("scores", ranked if by_class else scores, count if by_class else len(signs))


def _probabilities(graph: Graph, model: Any, scores: str) -> str:
    """Pairwise coupling as in the core, with Gauss-Jordan elimination written out."""
    count = len(model.classes_)
    _check_size(count**4)
    earlier = _sigmoids(graph, -model.probA_ if count == 2 else model.probA_, model.probB_, scores)
    later = graph("Sub", 1.0, earlier)
    signs = _pairs.signs(count)
    # Each pair's row of the residual: later * p[earlier class] - earlier * p[later class].
    rows = graph(
        "Add",
        graph("Mul", graph("Unsqueeze", later, [2]), signs.clip(min=0)),
        graph("Mul", graph("Unsqueeze", earlier, [2]), signs.clip(max=0)),
    )
    # Some releases of onnxruntime fuse Transpose and MatMul into an operator that lacks float64.
    square = graph("Einsum", rows, rows, equation="npi,npj->nij")
    system = graph("Add", graph("MatMul", square, np.eye(count, count + 1)), 1.0)
    for i in range(count):
        row = graph("Gather", system, [i], axis=1)
        row = graph("Div", row, graph("Gather", row, [i], axis=2))
        column = graph("Sub", graph("Gather", system, [i], axis=2), np.eye(count)[:, [i]])
        system = graph("Sub", system, graph("Mul", column, row))
    solution = graph("Gather", system, count, axis=2)
    return graph("Div", solution, graph("ReduceSum", solution, [1]))
