"""The part of a graph that turns scores into labels, class scores and probabilities."""

from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper

from ..._estimators.kernel_svm import KernelSVM
from ..._estimators.one_class import OneClassSVM
from ..._estimators.probability import wants_probability
from .graph import DOUBLE, FLOAT, INT64, Graph

# The coupling of probabilities ends at this squared residual, from a right-hand side of ones.
_RESIDUAL = 1e-20


class Result(NamedTuple):
    value: str
    width: int | None
    """None for one number a row."""
    kind: int = FLOAT


def results(graph: Graph, model: Any, scores: str) -> dict[str, Result]:
    """By the names of `to_onnx`. Those of the kind float are still in float64."""
    is_kernel = isinstance(model, KernelSVM)
    classes = np.array([-1, 1]) if isinstance(model, OneClassSVM) else vars(model).get("classes_")
    if classes is None:
        if model._output_dtype:
            return {
                "prediction": Result(scores, len(model.intercept_ if is_kernel else model.coef_))
            }
        return {"prediction": Result(graph("Squeeze", scores, [1]), None)}
    count, votes = len(classes), is_kernel and hasattr(model, "classes_")
    zero_is_later = votes and getattr(model, "_tie_order", [0])[0] == 0
    comparison = "GreaterOrEqual" if zero_is_later else "Greater"
    if model._output_dtype:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(model._output_dtype))
        label = Result(graph("Cast", graph(comparison, scores, 0.0), to=kind), count, kind)
        found = {"label": label, "scores": Result(scores, count)}
    elif count == 2:
        flat = graph("Squeeze", scores, [1])
        label = _labels(graph, classes, graph("Cast", graph(comparison, flat, 0.0), to=INT64))
        found = {"label": label, "scores": Result(flat, None)}
    elif votes:
        found = _votes(graph, model, scores)
    else:
        label = _labels(graph, classes, graph("ArgMax", scores, axis=1, keepdims=0))
        found = {"label": label, "scores": Result(scores, count)}
    if len(getattr(model, "probA_", ())) and wants_probability(model):
        found["probabilities"] = Result(_probabilities(graph, model, scores), count)
    return found


def _labels(graph: Graph, labels: Any, winners: str) -> Result:
    labels = np.array(labels.tolist())
    if labels.dtype.kind not in "biufU":
        raise ValueError(f"ONNX cannot hold labels of type {labels.dtype}.")
    labels = labels.astype(object) if labels.dtype.kind == "U" else labels
    return Result(
        graph("Gather", labels, winners), None, helper.np_dtype_to_tensor_dtype(labels.dtype)
    )


def _by_class(count: int) -> tuple[Any, Any]:
    """For every two classes: their pair, and 1 or -1 as the first is earlier or later."""
    pairs = np.zeros((count, count), dtype=np.int32)
    pairs[np.triu_indices(count, 1)] = np.arange(count * (count - 1) // 2)
    return pairs + pairs.T, np.sign(np.arange(count) - np.arange(count)[:, None])


def _votes(graph: Graph, model: Any, scores: str) -> dict[str, Result]:
    count = len(model.classes_)
    pairs, signs = _by_class(count)
    favours = graph("Mul", graph.take(scores, pairs), graph.numbers(signs))
    wins, ties = (graph.indicator(comparison, favours) for comparison in ("Greater", "Equal"))

    def votes(takes_ties: Any) -> str:
        tied = graph("Mul", ties, graph.numbers(takes_ties))
        return graph.total(graph("Add", wins, tied), 2, keep=False)

    totals = graph.total(favours, 2, keep=False)
    shares = graph("Div", totals, graph("Add", graph("Mul", graph("Abs", totals), 3.0), 3.0))
    ranked = graph("Add", votes(signs > 0), shares)
    order = np.arange(count) if model.break_ties else getattr(model, "_tie_order", np.arange(count))
    ranks = np.argsort(order)
    ballot = graph.take(ranked if model.break_ties else votes(ranks[:, None] > ranks), order)
    label = _labels(graph, model.classes_[order], graph("ArgMax", ballot, axis=1, keepdims=0))
    if model.decision_function_shape == "ovr":
        return {"label": label, "scores": Result(ranked, count)}
    return {"label": label, "scores": Result(scores, len(model.intercept_))}


def _probabilities(graph: Graph, model: Any, scores: str) -> str:
    count = len(model.classes_)
    has_pairs = isinstance(model, KernelSVM) and not model._output_dtype
    # A pair's parameters are LIBSVM's, whose score for two classes is the negative of ours.
    slopes = -model.probA_ if has_pairs and count == 2 else model.probA_
    odds = graph("Exp", graph("Add", graph("Mul", scores, slopes), model.probB_))
    each = graph("Clip", graph("Div", 1.0, graph("Add", odds, 1.0)), 1e-7, 1 - 1e-7)
    if model._output_dtype:
        return each
    if count == 2:
        columns = each, graph("Sub", 1.0, each)
        return graph("Concat", *(columns if has_pairs else columns[::-1]), axis=1)
    each = _couple(graph, each, count) if has_pairs else each
    return graph("Div", each, graph.total(each, 1))


def _couple(graph: Graph, earlier: str, count: int) -> str:
    """Pairwise coupling, up to a factor: solves the core's system (Q + 1) p = 1."""
    pairs, signs = _by_class(count)
    own = graph("Mul", graph.take(earlier, pairs), graph.numbers(signs))
    wins = graph("Add", own, graph.numbers(signs < 0))
    losses = graph("Sub", graph.numbers(signs != 0), wins)
    diagonal = graph.total(graph("Mul", losses, losses), 2)
    system = graph("Sub", 1.0, graph("Mul", wins, losses))
    ones = graph("Add", graph("Mul", diagonal, 0.0), 1.0)
    first = graph("Div", ones, graph("Add", diagonal, 1.0))
    state = graph("Sub", ones, ones), ones, first, graph.total(first, 1), system, diagonal
    body = _conjugate_gradient_step(f"{graph.prefix}loop_")
    solution, *_ = graph.several(len(state), "Loop", 10 * count + 50, True, *state, body=body)
    return graph("Reshape", solution, [-1, count])


def _conjugate_gradient_step(prefix: str) -> Any:
    """Preconditioned by the diagonal. Elimination would pass over each matrix once a class."""
    graph = Graph(prefix)
    names = [prefix + name for name in ("step", "go", "x", "r", "p", "size", "system", "diagonal")]
    x, residual, direction, size, system, diagonal = names[2:]

    def ratio(above: str, below: str) -> str:
        return graph("Div", above, graph("Add", below, 1e-300))

    image = graph("Add", graph("MatMul", system, direction), graph("Mul", diagonal, direction))
    step = ratio(size, graph.total(graph("Mul", direction, image), 1))
    x = graph("Add", x, graph("Mul", step, direction))
    residual = graph("Sub", residual, graph("Mul", step, image))
    scaled = graph("Div", residual, graph("Add", diagonal, 1.0))
    new_size = graph.total(graph("Mul", residual, scaled), 1)
    direction = graph("Add", scaled, graph("Mul", ratio(new_size, size), direction))
    unsolved = graph.indicator("Greater", graph("Sub", new_size, _RESIDUAL))
    go = graph("Greater", graph("ReduceSum", unsolved, keepdims=0), 0.0)
    outputs = go, x, residual, direction, new_size, *(graph("Identity", n) for n in names[-2:])
    kinds = [(INT64, []), (TensorProto.BOOL, []), *[(DOUBLE, [None] * 3)] * 6]
    inputs, ends = (
        [helper.make_tensor_value_info(name, *kind) for name, kind in zip(own, types, strict=True)]
        for own, types in ((names, kinds), (outputs, kinds[1:]))
    )
    return helper.make_graph(graph.nodes, "conjugate_gradients", inputs, ends, graph.constants)
