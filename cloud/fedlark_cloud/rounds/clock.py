"""Where a loop of rounds stands."""

from pydantic import BaseModel

BASE_DEADLINE_S = 20.0


class Clock(BaseModel):
    """Where a stage stands on its way to the target, in modelled time."""

    start_s: float
    progress_left: float
    budget_s: float = 0
    """0 until the first round is planned."""
    lost_s: float = 0
    """The part of the budget that went on statistics before the rounds."""
    closing_s: float = 0
    """The part that is kept for the scores after them."""
    elapsed_s: float = 0
    rounds_done: int = 0
    last_rounds_left: int | None = None
    last_round_s: float = 0
    last_steps: int = 1
    unplanned_flops: float = 0
    """The most by which a node's last round exceeded its workload. The next plan allows for as much."""
    unplanned_bytes: float = 0
    """Likewise, of its download."""
    uav_m: tuple[float, float, float] | None = None
    """Where a plan has moved the UAV."""

    @property
    def remaining_s(self) -> float:
        return self.budget_s - self.lost_s - self.closing_s - self.elapsed_s
