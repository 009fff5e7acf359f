"""Our estimators as parts of skl2onnx's graphs, with the outputs that it gives scikit-learn's."""

from typing import Any

import skl2onnx
from onnx import TensorProto, helper
from skl2onnx.common import data_types
from sklearn.base import is_classifier

from ..._estimators.kernel_svm import KernelSVM
from ..._estimators.landmarks import Landmarks
from ..._estimators.nested import Nested
from ..._estimators.probability import wants_probability
from ..._patch import OURS
from ..._search.estimators import SVCCV, SVRCV, LinearSVCCV, LinearSVRCV
from . import precision
from .graph import DOUBLE, INT64, Graph
from .outputs import Result, results
from .scores import kernel, scores

_OLDEST_OPSET = 13
_OPTIONS = {
    "nocl": [True, False],
    "output_class_labels": [False, True],
    "raw_scores": [True, False],
    "zipmap": [True, False, "columns"],
}


def register() -> None:
    for kind in (*(own for own in OURS.values() if isinstance(own, type)), Landmarks):
        classifies = kind.__name__.endswith("SVC")
        skl2onnx.update_registered_converter(
            kind,
            f"Oxsvm{kind.__name__}",
            _shapes,
            _convert,
            options=_OPTIONS if classifies else None,
            parser=_parse_classifier if classifies else None,
        )
    for search in SVCCV, SVRCV, LinearSVCCV, LinearSVRCV:
        skl2onnx.update_registered_converter(
            search, f"Oxsvm{search.__name__}", _shapes, _convert, True, _parse_search, _OPTIONS
        )


def _parse_classifier(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    # Only probabilities are turned into a dictionary for each row.
    if not wants_probability(model) or model._output_dtype:
        scope.add_options(id(model), {"zipmap": False})
    parse = skl2onnx.common._registration.get_default_classifier_parser()
    return parse(scope, model, inputs, custom_parsers)


def _parse_search(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    nested = Nested.of(model)
    if is_classifier(model):
        scope.add_options(id(nested.last), scope.get_options(model, {"zipmap": True}))
    for step in (*nested.steps, nested.last):
        inputs = skl2onnx.parse_sklearn_submodel(scope, step, inputs, custom_parsers)
    return inputs


def _outputs(graph: Graph, operator: Any, X: str, *, raw: bool) -> list[Result]:
    model, X = operator.raw_operator, graph("Cast", X, to=DOUBLE)
    if isinstance(model, Landmarks):
        values = kernel(graph, model.kernel_, X, model.components_)
        return [Result(graph("MatMul", values, model.normalization_.T), len(model.normalization_))]
    found = results(graph, model, scores(graph, model, X))
    if not is_classifier(model):
        return [
            Result(graph("Reshape", value, [-1, width or 1]), width or 1, kind)
            for value, width, kind in found.values()
        ]
    label, second = found["label"], found["scores" if raw else list(found)[-1]]
    if second.width is None:
        column = graph("Unsqueeze", second.value, [1])
        negative = graph("Neg", column)
        # As a graph's own output, skl2onnx gives each kind of SVM's scores their own layout.
        usual = [column, negative] if isinstance(model, KernelSVM) else [column]
        columns = [negative, column] if raw or not operator.outputs[1].is_leaf else usual
        second = Result(graph("Concat", *columns, axis=1), len(columns))
    if label.kind != TensorProto.STRING:
        if model.classes_.dtype.kind == "f" and (model.classes_ % 1).any():
            raise ValueError("skl2onnx takes labels that are whole numbers or strings.")
        label = Result(graph("Cast", label.value, to=INT64), label.width, INT64)
    return [label, second]


def _shapes(operator: Any) -> None:
    if len(operator.inputs) != 1:
        raise ValueError("An SVM takes one matrix. Join the columns with a ColumnTransformer.")
    given = operator.inputs[0]
    kinds: dict[int, Any] = {
        INT64: data_types.Int64TensorType,
        TensorProto.STRING: data_types.StringTensorType,
    }
    found = _outputs(Graph(""), operator, "X", raw=False)
    for variable, (_, width, kind) in zip(operator.outputs, found, strict=True):
        shape = [given.get_first_dimension(), width][: 2 if width else 1]
        variable.set_type(kinds.get(kind, type(data_types.guess_tensor_type(given.type)))(shape))


def _convert(scope: Any, operator: Any, container: Any) -> None:
    if container.target_opset < _OLDEST_OPSET:
        raise ValueError(f"oxsvm's models need a target_opset of at least {_OLDEST_OPSET}.")
    model, graph = operator.raw_operator, Graph(scope.get_unique_variable_name("oxsvm") + "_")
    raw = is_classifier(model) and container.get_options(model, {"raw_scores": False})["raw_scores"]
    found = _outputs(graph, operator, operator.inputs[0].full_name, raw=raw)
    is_double = isinstance(operator.inputs[0].type, data_types.DoubleTensorType)
    if not (is_double or isinstance(model, Landmarks)):
        precision.check(model)
    for constant in graph.constants:
        # Only numbers are kept as raw data, which is all that skl2onnx copies from a tensor.
        content = list(constant.string_data) or constant
        container.add_initializer(constant.name, constant.data_type, list(constant.dims), content)
    for node in graph.nodes:
        attributes = {own.name: helper.get_attribute_value(own) for own in node.attribute}
        container.add_node(
            node.op_type,
            list(node.input),
            list(node.output),
            name=node.name,
            op_version=_OLDEST_OPSET,
            **attributes,
        )
    for variable, (value, *_) in zip(operator.outputs, found, strict=True):
        kind, name = variable.type.to_onnx_type().tensor_type.elem_type, f"{value}_out"
        container.add_node("Cast", value, variable.full_name, name=name, to=kind)
