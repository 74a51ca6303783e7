"""The settings of the vehicles study."""

from typing import Self

from pydantic import Field, model_validator

from fedlark_core.config.section import Section

REFERENCE = "bs-uav-dyni"
"""The published proposal, which other methods are measured against."""


class VehiclesConfig(Section):
    """The vehicle count is `data.nodes`, and the labels of each are `data.classes_per_node`."""

    pictures: bool = True
    """Keep sample digits and a t-SNE map of the held-out images with the last method, for the report."""
    xi: float = Field(default=1.0, gt=0, le=1)
    """The weight of the mean gradient in each vehicle's local loss. The planned progress goes as 1 / xi."""
    freeze_resources: bool = False
    """The fixed-i scenarios also keep the first round's f and p, as in the slides, and pick only relays."""


class LeanConfig(Section):
    """With no target set, `lean` aims at the training loss that `bs-uav-dyni` reaches."""

    target_loss: float | None = Field(default=None, ge=1e-6, le=100)
    """Stop at this mean loss on the vehicles' training rows."""
    target_accuracy: float | None = Field(default=None, gt=0, le=1)
    """Stop at this accuracy on the vehicles' training rows."""
    update_bits: float | None = Field(default=2, ge=0.1, le=8)
    """Bits a weight in an upload. Unset, uploads are plain floats."""
    momentum: float = Field(default=0.6, ge=0, lt=1)
    """The share of the server's last move that it repeats, whenever that lowers the loss."""
    pace: float | None = Field(default=0.15, ge=0.001, le=5)
    """The step size is steered so that ln(loss) falls by this much a round. Unset, it only ever backs off."""
    correct_drift: bool = True
    """Cancel each vehicle's pull to its own labels, with gradients inferred from its last upload."""
    share_band: bool = False
    """Let the optimizer divide the vehicles' bands among them by need."""
    uav_speed_m_s: float = Field(default=0, ge=0, le=1e3)
    """Above 0, the optimizer moves the UAV between rounds, at up to this speed."""

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if self.target_loss is not None and self.target_accuracy is not None:
            raise ValueError("set target_loss or target_accuracy, not both")
        return self
