"""A model and its preprocessing as one ONNX graph, which needs no fedlark to run.

There is an input for each column, named as the column: floats with NaN for a missing cell, or strings.
Every other name has a capital letter, which no column's has.
"""

import io
import json
import re
import warnings
from itertools import zip_longest
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fedlark_core import gaps
from fedlark_core.config.data import TRUTH_VALUES
from fedlark_core.learning.encoding import LINEAR_LIMIT, Encoding
from fedlark_core.learning.models.registry import BUILT_IN
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.rows import BINARY_CLASSES

FORMAT = 1
OPSET = 20
_IR_VERSION = 9
_ROBUST_LIMIT = 1e30


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Adds a node and returns its output's name. An input that is no name becomes a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = output or f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def side_by_side(self, vectors: list[str]) -> str:
        return self.add(
            "Concat", *(self.add("Unsqueeze", vector, np.array([1])) for vector in vectors), axis=1
        )

    def _constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"Constant{len(self.constants)}"))
        return self.constants[-1].name


def _pattern(category: str) -> str:
    """Matches the spellings that `category_name` makes equal, but for rare Unicode forms."""
    if category in gaps.TEXTS:
        return r"[^\s\S]"
    if number := re.fullmatch(r"(-?)([0-9]+)(\.[0-9]+)?", category):
        fraction = re.escape(number[3]) + "0*" if number[3] else r"(\.0+)?"
        words = [word for word, value in TRUTH_VALUES.items() if value == category]
        core = "|".join([f"{number[1]}0*{number[2]}{fraction}", *words])
    else:
        core = r"[\s\pZ]+".join(map(re.escape, category.split()))
    return rf"(?i)[\s\pZ]*({core})[.\s\pZ]*"


def _missing(graph: _Graph, table: str, columns: list[str]) -> str:
    """Where a cell is NaN, or one of its column's marks for no reading."""
    marks = np.array(list(zip_longest(*map(gaps.marks, columns), fillvalue=np.inf)), np.float32)
    marked = graph.add("Equal", table, marks[:, None])
    readable = graph.add("LessOrEqual", graph.add("Abs", table), np.float32(gaps.LARGEST_READING))
    return graph.add(
        "Or", graph.add("Not", readable), graph.add("ReduceMax", marked, np.array([0]), keepdims=0)
    )


def _numeric_inputs(graph: _Graph, encoding: Encoding) -> list[str]:
    formula = encoding.formula
    table = graph.side_by_side(list(encoding.numeric))
    missing = _missing(graph, table, list(encoding.numeric))
    limit = np.float32(_ROBUST_LIMIT if encoding.scaling == "robust" else LINEAR_LIMIT)
    scaled = graph.add(
        "Clip", graph.add("Div", graph.add("Sub", table, formula.centre), formula.width), -limit, limit
    )
    if encoding.scaling == "robust":
        scaled = graph.add("Asinh", scaled)
    scaled = graph.add("Div", graph.add("Sub", scaled, formula.shift), formula.spread)
    parts = [graph.add("Where", missing, np.float32(0), scaled)]
    if len(formula.ramp_column):
        along = graph.add(
            "Sub", graph.add("Gather", parts[0], formula.ramp_column, axis=1), formula.ramp_start
        )
        ramps = graph.add("Clip", graph.add("Div", along, formula.ramp_length), np.float32(0), np.float32(1))
        parts.append(graph.add("Sub", ramps, formula.ramp_mean))
    if encoding.flagged:
        parts.append(
            graph.add("Cast", graph.add("Gather", missing, formula.flagged, axis=1), to=TensorProto.FLOAT)
        )
    if (landmarks := formula.hot_column < len(encoding.numeric)).any():
        known = graph.add("Where", missing, np.float32("nan"), table)
        cells = graph.add("Gather", known, formula.hot_column[landmarks], axis=1)
        parts.append(
            graph.add("Cast", graph.add("Equal", cells, formula.hot_code[landmarks]), to=TensorProto.FLOAT)
        )
    return parts


def _encoded(graph: _Graph, encoding: Encoding) -> str:
    parts = _numeric_inputs(graph, encoding) if encoding.numeric else []
    matches = [
        graph.add("RegexFullMatch", column, pattern=_pattern(name))
        for column, names in encoding.categories.items()
        for name in names
    ]
    if matches:
        parts.append(graph.add("Cast", graph.side_by_side(matches), to=TensorProto.FLOAT))
    return graph.add("Concat", *parts, axis=1)


def _traced(model: TrainedModel, rows: int) -> onnx.GraphProto:
    import torch

    from fedlark_core.learning.models.trials import cause_of

    architecture, stream = model.blueprint.architecture, io.BytesIO()
    try:
        with warnings.catch_warnings():
            # The newer exporter needs another package, and is ten times slower.
            warnings.simplefilter("ignore", DeprecationWarning)
            warnings.filterwarnings("ignore", "Exporting a model to ONNX with a batch_size|Using len")
            torch.onnx.export(
                architecture.module(model.weights),
                (architecture.template.trial_rows(rows),),
                stream,  # type: ignore[arg-type]
                input_names=["x"],
                dynamic_axes={"x": {0: "rows"}},
                opset_version=OPSET,
                dynamo=False,
            )
    except Exception as error:
        raise architecture.template.fault(f"cannot be written as ONNX: {cause_of(error)}") from error
    return onnx.compose.add_prefix(onnx.load_from_string(stream.getvalue()), "Model/").graph


def _logits(graph: _Graph, model: TrainedModel, x: str) -> str:
    template, traced = model.blueprint.architecture.template, _traced(model, rows=2)
    if template.name not in BUILT_IN and _constants(traced) != _constants(_traced(model, rows=3)):
        raise template.fault("would take only 2 rows as ONNX: use x.shape[0] in it, and not len(x)")
    first, all_but_last = (np.array([0]), np.array([1])), (np.array([0]), np.array([-1]))
    if template.fails_on_one_row:
        x = graph.add("Concat", x, graph.add("Slice", x, *first), axis=0)
    graph.add("Identity", x, output=traced.input[0].name)
    graph.nodes += traced.node
    graph.constants += traced.initializer
    outputs = graph.add("Cast", traced.output[0].name, to=TensorProto.FLOAT)
    outputs = graph.add("Reshape", outputs, np.array([-1, template.outputs]))
    return graph.add("Slice", outputs, *all_but_last) if template.fails_on_one_row else outputs


def _constants(traced: onnx.GraphProto) -> list[bytes]:
    values = [attribute.t for node in traced.node for attribute in node.attribute]
    return [value.raw_data for value in (*values, *traced.initializer)]


def to_onnx(model: TrainedModel) -> bytes:
    """The outputs are `Probabilities` (rows, classes) and, for an error label, `ErrorProbability` (rows)."""
    encoding, graph = model.blueprint.encoding, _Graph()
    classes = encoding.classes
    probabilities = graph.add(
        "Softmax", _logits(graph, model, _encoded(graph, encoding)), output="Probabilities"
    )
    shapes: dict[str, list[str | int]] = {probabilities: ["rows", len(classes)]}
    if sorted(classes) == list(BINARY_CLASSES):
        error = np.int64(classes.index(BINARY_CLASSES[1]))
        shapes[graph.add("Gather", probabilities, error, axis=1, output="ErrorProbability")] = ["rows"]
    inputs = [
        helper.make_tensor_value_info(
            column, TensorProto.FLOAT if column in encoding.numeric else TensorProto.STRING, ["rows"]
        )
        for column in encoding.columns
    ]
    outputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()
    ]
    written = helper.make_model(
        helper.make_graph(graph.nodes, "fedlark", inputs, outputs, graph.constants),
        producer_name="fedlark",
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
    )
    described = {"format": FORMAT, "classes": classes, "units": encoding.units}
    helper.set_model_props(written, {key: json.dumps(value) for key, value in described.items()})
    onnx.checker.check_model(written)
    return bytes(written.SerializeToString())
