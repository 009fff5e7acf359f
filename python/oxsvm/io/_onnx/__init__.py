"""Models as ONNX graphs."""

from typing import Any

import numpy as np
from onnx import ModelProto, helper
from sklearn.pipeline import make_pipeline

from ... import _native
from ..._estimators.nested import Nested
from . import precision
from .graph import DOUBLE, FLOAT, Graph
from .outputs import results
from .scores import scores

_OPSET = 17


def convert(model: Any, X: Any) -> ModelProto:
    nested = Nested.of(model)
    for step in nested.steps:
        precision.check_offsets(step)
    is_svm = type(nested.last).__module__.startswith(("oxsvm", "sklearn.svm"))
    if nested.steps and not (is_svm or hasattr(nested.last, "_output_dtype")):
        return _by_skl2onnx([*nested.steps, nested.last], X)
    svm = nested.svm("to_onnx")
    if nested.steps:
        whole = _by_skl2onnx(nested.steps, X)
        features = whole.graph.output.pop().name
    else:
        given = helper.make_tensor_value_info("X", FLOAT, ["n", getattr(svm, "n_features_in_", 1)])
        body, features = helper.make_graph([], type(svm).__name__, [given], []), "X"
        whole = helper.make_model_gen_version(body, opset_imports=[helper.make_opsetid("", _OPSET)])
    graph = Graph("svm_")
    found = results(graph, svm, scores(graph, svm, graph("Cast", features, to=DOUBLE)))
    precision.check(svm)
    if taken := found.keys() & {given.name for given in whole.graph.input}:
        raise ValueError(f"The column {taken.pop()!r} has the name of an ONNX output. Rename it.")
    for name, (value, width, kind) in found.items():
        value = graph("Cast", value, to=kind) if kind == FLOAT else value
        graph.nodes.append(helper.make_node("Identity", [value], [name]))
        shape = [None if nested.steps else "n", width][: 2 if width else 1]
        whole.graph.output.append(helper.make_tensor_value_info(name, kind, shape))
    whole.graph.node.extend(graph.nodes)
    whole.graph.initializer.extend(graph.constants)
    whole.producer_name, whole.producer_version = "oxsvm", _native.__version__
    if nested.steps and X is not None:
        precision.check_graph(whole, nested, X)
    return whole


def _by_skl2onnx(steps: list[Any], X: Any) -> ModelProto:
    import skl2onnx

    from .converters import register

    register()
    if X is None:
        if not hasattr(steps[0], "n_features_in_"):
            raise ValueError(f"to_onnx needs some rows, X, to see what {steps[0]!r:.40} takes.")
        X = np.zeros((1, steps[0].n_features_in_), np.float32)
    elif not hasattr(X, "columns") and (X := np.asarray(X)).dtype.kind in "biuf":
        X = X.astype(np.float32)
    model: ModelProto = skl2onnx.to_onnx(make_pipeline(*steps), X, target_opset=_OPSET)
    # skl2onnx declares the oldest opset that its own nodes need, or none.
    others = [opset for opset in model.opset_import if opset.domain]
    del model.opset_import[:]
    model.opset_import.extend([*others, helper.make_opsetid("", _OPSET)])
    return model
