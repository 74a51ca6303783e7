"""How a controller has done, whether it decided or only watched."""

from dataclasses import dataclass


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
        carried, error, own_carried, own_failed, chance, loss, olla_loss, fell_back = values
        self.frames = frames = self.frames + 1
        self.throughput += (carried - self.throughput) / frames
        self.error_rate += (error - self.error_rate) / frames
        self.own_throughput += (own_carried - self.own_throughput) / frames
        self.own_error_rate += (own_failed - self.own_error_rate) / frames
        self.predicted_error_rate += (chance - self.predicted_error_rate) / frames
        self.log_loss += (loss - self.log_loss) / frames
        self.olla_log_loss += (olla_loss - self.olla_log_loss) / frames
        self.fallback_share += (fell_back - self.fallback_share) / frames


def own_error(own_chance: float, sent_chance: float, is_higher: bool, error: bool) -> float:
    """The chance that the controller's MCS would have failed, given how the one that was sent fared.

    Half of the cases need no model: above a failure all fails, and below a success all succeeds.
    """
    if is_higher:
        return 1.0 if error else (own_chance - sent_chance) / max(1 - sent_chance, 1e-12)
    return own_chance / max(sent_chance, 1e-12) if error else 0.0
