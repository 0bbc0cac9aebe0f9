"""An ONNX graph under construction, with a table's columns as its inputs."""

import functools
from typing import Any

import numpy as np

from fastmine import __version__
from fastmine.core.extras import require
from fastmine.table import Column, Schema

_IR_VERSION, _OPSETS = 9, {"": 18, "ai.onnx.ml": 4}
_ML_OPERATORS = ("LabelEncoder", "TreeEnsembleRegressor")
_OUTPUTS = ("label", "probabilities", "prediction")
_MOST_BYTES = 2**31 - 1


class OnnxGraph:
    """Values go by name. An array, given as an operand, becomes a constant."""

    def __init__(self, schema: Schema) -> None:
        self.onnx, self.schema = require("onnx", "onnx"), schema
        self.model = self.onnx.helper.make_model(
            self.onnx.helper.make_graph([], "fastmine", [], []),
            ir_version=_IR_VERSION,
            opset_imports=[self.onnx.helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            producer_name="fastmine",
            producer_version=__version__,
        )
        self.graph, self.n_bytes = self.model.graph, 0
        self.taken = {"", *_OUTPUTS, *schema.names}
        self.inputs = [self.new_name(name) if name in ("", *_OUTPUTS) else name for name in schema.names]
        if schema.all_numbers:
            self.graph.input.append(self.declared("X", np.float64, len(schema.columns)))
        else:
            for name, column in zip(self.inputs, schema.columns, strict=True):
                self.graph.input.append(self.declared(name, object if _takes_text(column) else np.float64))

    def new_name(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def declared(self, name: str, dtype: Any, *shape: int) -> Any:
        helper = self.onnx.helper
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["rows", *shape])

    def tensor(self, array: Any, name: str | None = None) -> Any:
        return self.onnx.numpy_helper.from_array(np.asarray(array), name)

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        result = self.new_name(f"{operator}{len(self.graph.node)}")
        domain = "ai.onnx.ml" if operator in _ML_OPERATORS else ""
        node = self.graph.node.add(op_type=operator, input=names, output=[result], domain=domain)
        for name, value in attributes.items():
            if not isinstance(value, np.ndarray):
                node.attribute.append(self.onnx.helper.make_attribute(name, value))
            elif value.dtype.kind in "ib":  # the helper is slow on arrays, as it examines each item
                node.attribute.add(name=name, type="INTS", ints=value.astype(np.int64).tolist())
            else:
                node.attribute.add(name=name, type="STRINGS", strings=value.tolist())
        self._count(node)
        return result

    def output(self, name: str, value: str, dtype: Any, *shape: int) -> None:
        self.graph.node.add(op_type="Identity", input=[value], output=[name])
        self.graph.output.append(self.declared(name, dtype, *shape))

    def cast(self, value: str, kind: str) -> str:
        return self("Cast", value, to=getattr(self.onnx.TensorProto, kind))

    def sort_rows(self, matrix: str, width: int) -> tuple[str, str]:
        """Each row in rising order, and the places that its items had."""
        values, places = self("TopK", matrix, [width], largest=0), self.new_name("places")
        self.graph.node[-1].output.append(places)
        return values, places

    def _constant(self, array: Any) -> str:
        self.graph.initializer.append(self.tensor(array, self.new_name(f"constant{len(self.graph.initializer)}")))
        self._count(self.graph.initializer[-1])
        return self.graph.initializer[-1].name

    def _count(self, part: Any) -> None:
        self.n_bytes += part.ByteSize() + 8
        if self.n_bytes > _MOST_BYTES:
            raise ValueError("An ONNX file holds at most 2 GB, and this model needs more. Fit fewer or smaller trees.")

    @functools.cached_property
    def matrix(self) -> str:
        """The inputs, encoded as the trees have them."""
        if self.schema.all_numbers:
            return "X"
        parts = map(self._encoded, self.inputs, self.schema.columns)
        return self("Concat", *(self("Unsqueeze", part, [1]) for part in parts), axis=1)

    def _encoded(self, given: str, column: Column) -> str:
        if not column.is_nominal:
            return given
        if _takes_text(column):  # with no categories it still needs a key
            keys = {"keys_strings": [str(category) for category in column.categories] or [""]}
        elif large := [one for one in column.categories if isinstance(one, int) and abs(one) >= 2**53]:
            raise ValueError(
                f"ONNX takes the categories of {column.name!r} as float64, which cannot tell {large[0]} from its "
                "neighbours. Make them text, and fit again."
            )
        else:
            keys = {"keys_tensor": self.tensor(np.array(column.categories or [0], np.float64))}
        codes = np.arange(len(column.categories), dtype=np.float64) if column.categories else [np.nan]
        return self(
            "LabelEncoder", given, **keys, values_tensor=self.tensor(codes), default_tensor=self.tensor([np.nan])
        )


def _takes_text(column: Column) -> bool:
    return column.is_nominal and (column.holds_text or not column.categories)
