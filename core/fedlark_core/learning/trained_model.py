"""A model with all that it needs to read rows, and its stored form."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from fedlark_core.arrays import Float32s
from fedlark_core.config.model import ModelSpec, Recipe
from fedlark_core.config.section import Section
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.encoding import Encoding
from fedlark_core.learning.losses import SquaredError, errors, own_objective
from fedlark_core.learning.objectives import CLASSIFICATION, Fit, Objective, Targets
from fedlark_core.learning.training.inputs import Trained, Training
from fedlark_core.rows import Rows
from fedlark_core.tensors import load_tensors, save_tensors

if TYPE_CHECKING:
    from fedlark_core.learning.models.architecture import Architecture

FORMAT = 2
"""Format 1 is the same, less some optional keys of the encoding."""
_SQUARED_DEVIATIONS = 6.0
"""A larger error pulls no harder, so that one wild label cannot make a model diverge."""


class Blueprint(Section):
    """A model less its weights."""

    spec: ModelSpec
    encoding: Encoding
    controller: dict[str, JsonValue] | None = None
    """For a link model: how its controller derives the inputs and reads the outputs. It is no predictor."""

    @property
    def architecture(self) -> "Architecture":
        from fedlark_core.learning.models.architecture import architecture  # imports torch

        shape, is_complex = self.encoding.example
        return architecture(self.spec, shape, self.encoding.outputs, is_complex)

    @property
    def objective(self) -> Objective:
        encoding = self.encoding
        if encoding.objective:
            return own_objective(encoding.objective, encoding.form.target_shape if encoding.targets else None)
        if not encoding.targets:
            return CLASSIFICATION
        return SquaredError() if encoding.scaling == "none" else SquaredError(_SQUARED_DEVIATIONS)

    def metrics(self, outputs: Float32s, rows: Rows) -> dict[str, float]:
        """Of the model's outputs for these rows. Those of regression are in the label's unit."""
        encoding = self.encoding
        if not encoding.targets:
            labels = encoding.labels(rows)
            own = self.objective.metrics(outputs, labels)
            return own if "accuracy" in own else CLASSIFICATION.metrics(outputs, labels) | own
        predicted = encoding.predictions(outputs, rows)
        found = errors(predicted, rows.labels)
        if encoding.objective:
            found |= self.objective.metrics(predicted.astype(np.float32), rows.labels) | found
        for index, name in enumerate(encoding.form.targets if len(encoding.form.targets) > 1 else ()):
            own = errors(predicted[:, index], rows.labels[:, index])
            found |= {f"{metric} {name}": value for metric, value in own.items()}
        return found

    def named(self, fit: Fit) -> dict[str, float]:
        return {"loss": fit.loss} if self.encoding.targets else fit._asdict()

    @property
    def monitored(self) -> tuple[str, str]:
        """The names of what `monitor` gives."""
        return "loss", "rmse" if self.encoding.targets else "accuracy"

    def monitor(self, outputs: Float32s, y: Targets) -> tuple[float, float]:
        """For examples: the loss, and the accuracy or the RMSE."""
        if self.encoding.targets:
            return self.objective.fit(outputs, y).loss, errors(
                (outputs - y) * self.encoding.target_scale[1], 0 * y
            )["rmse"]
        if self.encoding.objective:
            return self.objective.fit(outputs, y)
        metrics = CLASSIFICATION.metrics(outputs, y)
        return metrics["log_loss"], metrics["accuracy"]

    @cached_property
    def text(self) -> str:
        return self.model_dump_json()

    def train(self, recipe: Recipe, training: Training, device: str = "cpu", threads: int = 1) -> Trained:
        """One training, where there is no node to stack it with. It uses at most `threads` of torch's."""
        import torch

        from fedlark_core.learning.training.trainer import train

        threads = min(threads, torch.get_num_threads())
        return train(self.architecture, recipe, [training], device, threads, self.objective)[0]

    def initial(self, seed: int) -> "TrainedModel":
        weights = self.architecture.initial(seed)
        if self.encoding.is_relative and (mlp := self.architecture.mlp):  # It starts by repeating the latest.
            weights[-(mlp.widths[-2] + 1) * mlp.widths[-1] :] = 0
        starts_at_zero = self.spec.name == "softmax" and self.spec.zero_start
        return TrainedModel(self, np.zeros_like(weights) if starts_at_zero else weights)


@dataclass(frozen=True)
class TrainedModel:
    blueprint: Blueprint
    weights: Float32s

    def with_weights(self, weights: Float32s) -> "TrainedModel":
        return TrainedModel(self.blueprint, weights)

    @property
    def encoding(self) -> Encoding:
        return self.blueprint.encoding

    @property
    def parameter_count(self) -> int:
        """The weights are these trainable parameters, then any buffers, such as BatchNorm's statistics."""
        return self.blueprint.architecture.parameter_count

    def outputs(self, x: NDArray[Any], device: str = "cpu") -> Float32s:
        """For encoded rows, in evaluation mode."""
        return self.blueprint.architecture.logits(self.weights, x, device)

    def fit(self, x: NDArray[Any], y: Targets, device: str = "cpu") -> Fit:
        return self.blueprint.objective.fit(self.outputs(x, device), y)

    def to_bytes(self) -> bytes:
        """A safetensors file: the flat `weights`, and a JSON `description` as bytes."""
        description = json.dumps({"format": FORMAT, **self.blueprint.model_dump(mode="json")})
        return save_tensors(
            {"weights": self.weights, "description": np.frombuffer(description.encode(), np.uint8)}
        )

    @classmethod
    def from_bytes(cls, blob: bytes) -> "TrainedModel":
        tensors = load_tensors(blob)
        if tensors.keys() != {"weights", "description"}:
            raise FedlarkError("this safetensors file is not a fedlark model")
        description = json.loads(tensors["description"].tobytes())
        if (found := description.pop("format")) not in range(1, FORMAT + 1):
            raise FedlarkError(
                f"the model has format {found} and this fedlark reads {FORMAT}: upgrade fedlark"
            )
        return cls(Blueprint.model_validate(description), tensors["weights"])
