"""A model and its preprocessing as one ONNX graph, which needs no fedlark to run.

There is an input for each column, named as the column: floats with NaN for a missing cell, or strings.
With a history each has an axis for it, oldest first. An array is one input, in its own shape.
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
from fedlark_core.arrays import Float32s
from fedlark_core.config.data import TRUTH_VALUES
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.encoding import Encoding
from fedlark_core.learning.models.registry import BUILT_IN
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.learning.windows import CONTEXT_GAIN, MOST_CHANGE
from fedlark_core.rows import BINARY_CLASSES

FORMAT = 1
OPSET = 20
_IR_VERSION = 9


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
    return graph.add(
        "Or", _unreadable(graph, table), graph.add("ReduceMax", marked, np.array([0]), keepdims=0)
    )


def _unreadable(graph: _Graph, cells: str) -> str:
    return graph.add(
        "Not", graph.add("LessOrEqual", graph.add("Abs", cells), np.float32(gaps.LARGEST_READING))
    )


def _cells(graph: _Graph, encoding: Encoding, column: str) -> str:
    """The column's input as one vector."""
    return graph.add("Reshape", column, np.array([-1])) if encoding.history > 1 else column


def _numeric_inputs(graph: _Graph, encoding: Encoding) -> list[str]:
    formula, limit = encoding.formula, np.float32(encoding.limit)
    if array := encoding.form.array:
        table = graph.add("Reshape", array.name, np.array([-1, len(array.channels)]))
        missing = _unreadable(graph, table)
    else:
        table = graph.side_by_side([_cells(graph, encoding, column) for column in encoding.numeric])
        missing = _missing(graph, table, list(encoding.numeric))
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
        graph.add("RegexFullMatch", _cells(graph, encoding, column), pattern=_pattern(name))
        for column, names in encoding.categories.items()
        for name in names
    ]
    if matches:
        parts.append(graph.add("Cast", graph.side_by_side(matches), to=TensorProto.FLOAT))
    return graph.add("Concat", *parts, axis=1)


def _past(graph: _Graph, encoding: Encoding) -> tuple[str, str]:
    """The targets in each window, (rows, history, targets), and their last known values. NaN is missing."""
    targets, history = list(encoding.form.targets), encoding.history
    table = graph.side_by_side([_cells(graph, encoding, column) for column in targets])
    table = graph.add("Where", _missing(graph, table, targets), np.float32("nan"), table)
    past = graph.add("Reshape", table, np.array([-1, history, len(targets)]))
    steps = graph.add(
        "Where", graph.add("IsNaN", past), np.float32(-1), np.arange(history, dtype="f4")[:, None]
    )
    return past, graph.add("GatherElements", past, graph.add("ArgMax", steps, axis=1), axis=1)


def _or_else(graph: _Graph, cells: str, default: Any) -> str:
    return graph.add("Where", graph.add("IsNaN", cells), default, cells)


def _examples(graph: _Graph, encoding: Encoding) -> str:
    x = _encoded(graph, encoding)
    if encoding.changes:
        (past, latest), (centre, width) = _past(graph, encoding), encoding.target_scale

        def as_inputs(origin: Any, unit: Float32s) -> str:
            scaled = _or_else(graph, graph.add("Div", graph.add("Sub", past, origin), unit), np.float32(0))
            clipped = graph.add("Clip", scaled, np.float32(-MOST_CHANGE), np.float32(MOST_CHANGE))
            return graph.add("Reshape", clipped, np.array([-1, len(encoding.targets)]))

        x = graph.add(
            "Concat",
            graph.add("Mul", x, CONTEXT_GAIN),
            as_inputs(centre, encoding.level_widths),
            as_inputs(latest, width),
            axis=1,
        )
    return (
        x
        if encoding.example.is_flat and not encoding.form.array
        else graph.add("Reshape", x, np.array([-1, *encoding.example.shape]))
    )


def _outputs(graph: _Graph, model: TrainedModel) -> dict[str, list[str | int]]:
    """Their shapes, by name."""
    encoding = model.encoding
    outputs, classes = _logits(graph, model, _examples(graph, encoding)), encoding.classes
    if encoding.targets:
        centre: Any = encoding.target_scale[0]
        if encoding.is_relative:
            centre = _or_else(graph, graph.add("Squeeze", _past(graph, encoding)[1], np.array([1])), centre)
        values = graph.add("Add", graph.add("Mul", outputs, encoding.target_scale[1]), centre)
        shape = encoding.form.target_shape
        return {graph.add("Reshape", values, np.array([-1, *shape]), output="Predictions"): ["rows", *shape]}
    probabilities = graph.add("Softmax", outputs, output="Probabilities")
    shapes: dict[str, list[str | int]] = {probabilities: ["rows", len(classes)]}
    if sorted(classes) == list(BINARY_CLASSES):
        error = np.int64(classes.index(BINARY_CLASSES[1]))
        shapes[graph.add("Gather", probabilities, error, axis=1, output="ErrorProbability")] = ["rows"]
    return shapes


def _inputs(encoding: Encoding) -> list[onnx.ValueInfoProto]:
    if array := encoding.form.array:
        return [helper.make_tensor_value_info(array.name, TensorProto.FLOAT, ["rows", *array.shape])]
    shape: list[str | int] = ["rows", encoding.history] if encoding.history > 1 else ["rows"]
    return [
        helper.make_tensor_value_info(
            column, TensorProto.FLOAT if column in encoding.numeric else TensorProto.STRING, shape
        )
        for column in encoding.columns
    ]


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
    """The outputs are `Probabilities` (rows, classes) and, for an error label, `ErrorProbability` (rows).

    A regression has `Predictions` (rows, targets) instead, in the label's unit.
    """
    encoding, graph = model.blueprint.encoding, _Graph()
    if encoding.example.is_complex:
        raise FedlarkError("ONNX cannot compute on complex inputs: export the model as .safetensors")
    shapes, inputs = _outputs(graph, model), _inputs(encoding)
    outputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()
    ]
    written = helper.make_model(
        helper.make_graph(graph.nodes, "fedlark", inputs, outputs, graph.constants),
        producer_name="fedlark",
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
    )
    described = {"format": FORMAT, "classes": encoding.classes, "units": encoding.units}
    described |= {"targets": encoding.form.targets} if encoding.targets else {}
    helper.set_model_props(written, {key: json.dumps(value) for key, value in described.items()})
    onnx.checker.check_model(written)
    return bytes(written.SerializeToString())
