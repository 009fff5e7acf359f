"""Builds a graph from ONNX's general operators."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

DOUBLE, FLOAT, INT64 = TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.INT64
# Protocol buffers hold 2 GB.
_MOST_BYTES = 2**31 - 2**23


class Graph:
    def __init__(self, prefix: str) -> None:
        self.prefix, self.bytes = prefix, 0
        self.nodes: list[Any] = []
        self.constants: list[TensorProto] = []

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node, and returns its output's name. An input that is not a name is a constant."""
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, count: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        """The same for a node with `count` outputs."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        outputs = [f"{self.prefix}v{len(self.nodes)}_{i}" for i in range(count)]
        self.nodes.append(helper.make_node(operator, names, outputs, outputs[0], **attributes))
        return outputs

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        self.bytes += array.nbytes
        if self.bytes > _MOST_BYTES:
            raise ValueError(f"ONNX holds 2 GB, but this model takes over {self.bytes / 1e9:.1f}.")
        self.constants.append(
            numpy_helper.from_array(array, f"{self.prefix}c{len(self.constants)}")
        )
        return str(self.constants[-1].name)

    def numbers(self, values: Any) -> str:
        """A float64 constant, stored in the narrowest type that holds it exactly."""
        with np.errstate(all="ignore"):
            for kind in np.int8, np.float32:
                if np.array_equal(narrow := values.astype(kind), values):
                    return self("Cast", narrow, to=DOUBLE)
        return self.constant(values.astype(np.float64))

    def take(self, values: str, columns: Any) -> str:
        return self("Gather", values, np.asarray(columns, dtype=np.int32), axis=1)

    def total(self, values: str, axis: int, *, keep: bool = True) -> str:
        return self("ReduceSum", values, [axis], keepdims=int(keep))

    def indicator(self, comparison: str, scores: str) -> str:
        return self("Cast", self(comparison, scores, 0.0), to=DOUBLE)
