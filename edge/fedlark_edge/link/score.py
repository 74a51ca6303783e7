"""How a controller has done, whether it decided or only watched."""

from dataclasses import dataclass, fields


@dataclass(slots=True)
class Score:
    """Means over the frames whose outcome is known. Throughput is in the unit of the table's rates."""

    frames: int = 0
    throughput: float = 0.0
    error_rate: float = 0.0
    """These two are of what was really sent."""
    own_throughput: float = 0.0
    own_error_rate: float = 0.0
    """These two are of the controller's own choices. Where another MCS was sent, they are estimates."""
    predicted_error_rate: float = 0.0
    log_loss: float = 0.0
    olla_log_loss: float = 0.0
    """These three are of predictions for what was sent. The model is of use if its loss is below OLLA's."""
    fallback_share: float = 0.0

    def add(self, *values: float) -> None:
        """One frame's value for each mean, in their order."""
        self.frames += 1
        for name, value in zip(_MEANS, values, strict=True):
            mean = getattr(self, name)
            setattr(self, name, mean + (value - mean) / self.frames)


_MEANS = [field.name for field in fields(Score)[1:]]


def own_error(own_chance: float, sent_chance: float, is_higher: bool, error: bool) -> float:
    """The chance that the controller's MCS would have failed, given how the one that was sent fared.

    Half of the cases need no model: above a failure all fails, and below a success all succeeds.
    """
    if is_higher:
        return 1.0 if error else (own_chance - sent_chance) / max(1 - sent_chance, 1e-12)
    return own_chance / max(sent_chance, 1e-12) if error else 0.0
