"""Which model is trained, and how."""

from operator import not_
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedlark_core.config.section import Section

Width = Annotated[int, Field(ge=1, le=4096)]
BatchRows = Annotated[int, Field(ge=1, le=1_000_000)]


class ModelSpec(Section):
    """A model by name. Settings only ever name a model; its code never travels."""

    name: str = Field("student", min_length=1, max_length=100)
    """`student`, `softmax`, `cbsdnn`, `cnn`, or a name given to `register_model`."""
    hidden: tuple[Width, ...] = Field((50, 50, 50, 50), max_length=16)
    """Widths of the student's hidden layers."""
    dropout: float = Field(0.5, ge=0, le=0.95)
    """The student's alpha dropout, before its last layer."""
    activation: Literal["selu", "relu"] | None = Field(default=None, exclude_if=not_)
    """The student's. Unset, `selu`, but `relu` in a regression by `personal`. `relu` takes no dropout."""
    zero_start: bool = False
    """Start `softmax` from zeros, which is sound since it is convex."""

    @model_validator(mode="after")
    def _dropout_suits(self) -> Self:
        if self.activation == "relu" and self.dropout:
            raise ValueError("alpha dropout is for selu: with relu, set dropout to 0")
        return self


class Recipe(Section):
    """How a node takes its local steps. The defaults are the published student's."""

    optimizer: Literal["sgd", "adam"] = "sgd"
    """SGD with momentum, or Adam."""
    learning_rate: float = Field(0.001, gt=0, le=100)
    """Step size."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """SGD's momentum, or Adam's first beta."""
    weight_decay: float = Field(0.0, ge=0, le=100)
    """L2 penalty: this times the weights is added to every gradient."""
    batch_rows: BatchRows | None = 128
    """Rows of one step; unset, every step takes all rows."""
    patience: int | None = Field(None, ge=1, le=10_000)
    """Stop after this many epochs with no gain in validation accuracy or loss; unset, never stop early."""
    alpha: float = Field(0.5, ge=0, le=1)
    """In distillation, the weight of the true labels; the teacher gets the rest."""
    temperature: float = Field(10.0, ge=0.1, le=100)
    """In distillation, the temperature that softens both models' outputs."""
    proximal: float = Field(0.0, ge=0, le=1000)
    """Pull to the starting weights: this times the distance from them is added to every gradient."""
