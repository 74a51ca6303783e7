"""What a run produces: `result.json` and the lines of `rounds.jsonl`. Accuracies are fractions.

Energy and time are modelled from the plan, the channel and the work really done; they are not measured.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from fedlark_core.config.devices import Declared
from fedlark_core.config.privacy import MAX_GROUP, Level
from fedlark_core.config.run import RunConfig
from fedlark_core.config.section import Section

FORMAT = 2
Coverage = Literal["all sent", "uploads only", "uploads only, understated"]
"""What an epsilon covers. The last is for results of format 1."""
Fraction = Annotated[float, Field(ge=0, le=1)]
GALLERY_DIGITS, GALLERY_POINTS, MAX_PICTURE_SIDE = 40, 600, 100
Label = Annotated[str, Field(max_length=200)]
Count = Annotated[int, Field(ge=0, le=10**12)]
Metrics = Annotated[
    dict[Annotated[str, Field(max_length=250)], Annotated[float, Field(ge=-1e100, le=1e100)]],
    Field(max_length=64),
]
_CLASS_METRICS = ("accuracy", "balanced_accuracy", "log_loss")


class Headline(Section):
    """The metric that a result's methods are ranked by."""

    name: str = "accuracy"
    """Its key in a method's `metrics`, and in a score's `figures`."""
    title: str = "accuracy"
    unit: str = "%"
    """With `%`, the values are fractions. It is empty where the label's cells name no unit."""
    higher_is_better: bool = True

    def shown(self, value: float) -> float:
        """In `unit`."""
        return 100 * value if self.unit == "%" else value

    def gain(self, value: float, reference: float) -> float:
        """Above 0 where `value` is the better: points of accuracy, or the percentage of the error saved."""
        if self.higher_is_better:
            return 100 * (value - reference)
        return 100 * (1 - value / reference) if reference else -100.0 * (value > 0)


class Score(Section):
    """A model on one node's test rows."""

    accuracy: Fraction | None = None
    """None for regression."""
    test_rows: Count
    balanced_accuracy: Fraction | None = None
    log_loss: float | None = Field(default=None, ge=0, le=1e6)
    metrics: Metrics = {}
    """Any others, by name, such as `rmse` and `mae`."""
    epsilon: float | None = None
    """What the node spent on this method. The method's `epsilon_covers` says on what."""
    noisy: bool = False
    """The metrics are a DP release, with noise in them."""

    @classmethod
    def of(cls, figures: Mapping[str, float], test_rows: int, noisy: bool = False) -> Self:
        own = {name: value for name, value in figures.items() if name in _CLASS_METRICS}
        others = {name: value for name, value in figures.items() if name not in own}
        return cls.model_validate({**own, "metrics": others, "test_rows": test_rows, "noisy": noisy})

    @property
    def figures(self) -> dict[str, float]:
        """All its metrics, by name."""
        own = {name: value for name in _CLASS_METRICS if (value := getattr(self, name)) is not None}
        return self.metrics | own


def mean_figures(scores: Iterable[Score]) -> dict[str, float]:
    """Each metric's mean over the scores that have it."""
    values = defaultdict(list)
    for score in scores:
        for name, value in score.figures.items():
            values[name].append(value)
    return {name: fmean(each) for name, each in values.items()}


class NodeSummary(Section):
    """A node's data. Below sharing level `updates`, only the row counts are known."""

    train_rows: Count
    validation_rows: Count
    test_rows: Count
    dropped_rows: Count = 0
    error_rate: Fraction | None = None
    """The share of its rows that are errors, if the label says which those are."""
    majority_accuracy: Fraction | None = None
    """On its test rows, of always answering the commonest training class."""
    repeat_accuracy: Fraction | None = None
    """On its test rows, of repeating the last outcome."""
    baselines: dict[Literal["node mean", "repeat last"], Metrics] = {}
    """For regression: on its test rows, the metrics of answering without a model."""
    is_shaped: bool = False
    """Its examples are arrays."""
    label_unit: str | None = Field(default=None, max_length=20)
    """For regression, if the label's cells name one."""
    digest: str | None = Field(default=None, max_length=128)
    device: Declared = {}
    """What its edge declared of its hardware."""
    min_group: int | None = Field(default=None, ge=2, le=MAX_GROUP)
    """At sharing level `sums`, the fewest nodes that its operator lets it be summed among."""


class Digit(Section):
    label: Label
    predicted: Label
    pixels: str = Field(max_length=2 * MAX_PICTURE_SIDE**2, pattern="^[0-9a-f]*$")
    """One byte a pixel, row by row, in hexadecimal."""

    @field_validator("pixels")
    @classmethod
    def _square(cls, pixels: str) -> str:
        if not pixels or 2 * math.isqrt(len(pixels) // 2) ** 2 != len(pixels):
            raise ValueError("the picture is not square")
        return pixels


class MapPoint(Section):
    label: Label
    predicted: Label
    x: float
    y: float


class Gallery(Section):
    """A random sample of the images that no node holds."""

    digits: tuple[Digit, ...] = Field(max_length=GALLERY_DIGITS)
    points: tuple[MapPoint, ...] = Field(max_length=GALLERY_POINTS)
    """A t-SNE map of the images."""


class HeldOut(Section):
    accuracy: Fraction
    loss: float = Field(ge=0, le=1e6)
    images: Count
    shared_images: Count
    """Images that more than one node holds."""
    gallery: Gallery | None = None


class RoundPlan(Section):
    eta: float
    steps: int
    """Local steps; the largest number, where nodes differ."""
    f: dict[str, float]
    """CPU frequency in Hz, by node id."""
    p: dict[str, float]
    """Transmit power in W."""
    x: dict[str, int]
    """1 where the node goes through the UAV."""
    band_hz: dict[str, float] | None = None
    """Unless each node had `radio.bandwidth_hz`."""
    uav_m: tuple[float, float, float] | None = None
    """Where the UAV was, if the plan placed it."""


class RoundChannel(Section):
    """The reported CSI that the round was planned from, as linear power gains by node id."""

    gain_bs: dict[str, float]
    gain_uav: dict[str, float]
    position_m: dict[str, tuple[float, float]]


class Cost(Section):
    """Of some work, over all nodes."""

    compute_j: float = 0
    uplink_j: float = 0
    downlink_j: float = 0
    uav_j: float = 0
    time_s: float = 0
    uplink_bytes: int = 0
    other_bytes: int = 0
    downlink_bytes: int = 0
    resent_bytes: int = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def __sub__(self, other: "Cost") -> "Cost":
        return Cost(**{name: value - getattr(other, name) for name, value in vars(self).items()})

    def figures(self) -> dict[str, Any]:
        """As the fields of `Costed`."""
        rest = dict(vars(self))
        parts = {name: rest.pop(f"{name}_j") for name in ("compute", "uplink", "downlink")}
        return {
            "energy_j": sum(parts.values()),
            "energy_parts_j": parts,
            "uav_energy_j": rest.pop("uav_j"),
            **rest,
        }


class Costed(Section):
    """What a round or a method cost. Results of format 1 lack the figures that may be None."""

    energy_j: float
    """Of all nodes."""
    energy_parts_j: dict[str, float] | None = None
    """`compute`, `uplink` and `downlink`, which sum to `energy_j`."""
    uav_energy_j: float = 0
    """For hovering. It is no part of `energy_j`."""
    time_s: float
    uplink_bytes: int
    """Serialized in replies to the rounds' tasks."""
    other_bytes: int = 0
    """Sent as statistics, scores and channel reports."""
    downlink_bytes: int | None = None
    """All that the nodes were sent."""
    resent_bytes: int = 0
    """Sent again after packet errors."""

    @property
    def all_bytes(self) -> int:
        return self.uplink_bytes + self.other_bytes + self.resent_bytes + (self.downlink_bytes or 0)

    @property
    def cost(self) -> Cost:
        parts = {
            f"{name}_j": part for name, part in (self.energy_parts_j or {"uplink": self.energy_j}).items()
        }
        rest = {name: getattr(self, name) or 0 for name in Cost.model_fields if not name.endswith("_j")}
        return Cost(**parts, **rest, uav_j=self.uav_energy_j)


class ToTarget(Section):
    """The cost up to the first round whose test metric reached the run's `target`."""

    rounds: int
    time_s: float
    energy_j: float
    bytes: int
    """Both ways."""


class RoundRecord(Costed):
    method: str
    stage: str
    round: int
    """From 1, within the method."""
    wall_s: float
    solver_s: float
    remaining_s: float
    """Time left to the stage's deadline after this round; negative after an overrun."""
    late: bool
    """True if no plan could meet the deadline, so that the round ran as fast as it could."""
    plan: RoundPlan
    channel: RoundChannel
    metrics: dict[str, float] = {}
    """Such as `loss` and `accuracy`."""
    epsilon: dict[str, float] = {}
    """What each node's uploads have cost it so far in the method."""
    dropped: dict[str, str] = {}
    """Nodes left out of the round, and why."""
    outside: Cost | None = None
    """The part of its cost that is for statistics before it, or for the scores after a last round."""

    def carrying(self, outside: Cost | None) -> Self:
        """With this as its `outside`, in place of what it had."""
        if outside == self.outside or (self.outside is None and outside == Cost()):
            return self
        cost = self.cost - (self.outside or Cost()) + (outside or Cost())
        return self.model_copy(update={**cost.figures(), "outside": outside})


class MethodResult(Costed):
    """Metrics are over the result's `compared_nodes`; `nodes` has every score."""

    metrics: dict[str, float] = {}
    """The mean over nodes of each metric, by name."""
    edge_accuracy: float | None = None
    """The mean of the nodes' test accuracies. Regression has none."""
    frame_accuracy: float | None = None
    """Accuracy over all test rows."""
    balanced_accuracy: float | None = None
    log_loss: float | None = None
    nodes: dict[str, Score]
    epsilon: float | None = None
    """The most that any node spent, for one changed row, at `delta`."""
    epsilon_covers: Coverage | None = None
    """All that the nodes sent, or only their uploads: not the exact scores, nor the models that they keep."""
    noisy_scores: bool = False
    delta: float | None = None
    node_energy_j: dict[str, float] = {}
    to_target: ToTarget | None = None
    deadline_s: float
    missed_deadline: bool
    rounds: int
    train_loss: float | None = None
    test_accuracy: float | None = None
    dropped: dict[str, str] = {}
    """Nodes that missed any part of the method, each with the latest reason."""
    has_global_model: bool = False
    scores_global_model: bool = False
    """Or else the scores are of models that stay on the nodes."""
    details: dict[str, JsonValue] = {}

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, stored: Any) -> Any:
        if not isinstance(stored, dict) or "metrics" in stored:
            return stored
        found = {name: stored.get(name) for name in _CLASS_METRICS} | {
            "accuracy": stored.get("edge_accuracy")
        }
        return {**stored, "metrics": {name: value for name, value in found.items() if value is not None}}


class DataSummary(Section):
    dataset: str
    simulated: bool
    credit: str | None = None
    kind: Literal["tables", "images"] = "tables"
    digest: str | None = None
    """Of all nodes' rows, as read."""


class Result(Section):
    format: Literal[2] = 2
    run_id: str
    name: str = ""
    """The label that the run was submitted with."""
    config: RunConfig
    data: DataSummary
    versions: dict[str, str]
    share: Level
    """The highest sharing level that the run used."""
    nodes: dict[str, NodeSummary]
    skipped: dict[str, str] = {}
    """Nodes that took no part at all, and why."""
    methods: dict[str, MethodResult]
    headline: Headline = Headline()
    compared_nodes: tuple[str, ...] | None = None
    """The nodes that every method scored, if some nodes are not among them."""
    refused: dict[str, str] = {}
    """Methods that the edges would not run, and why."""
    notes: tuple[str, ...] = ()
    """What must be read beside the figures."""

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, stored: Any) -> Any:
        if not (
            isinstance(stored, dict) and stored.get("format") == 1 and isinstance(stored.get("methods"), dict)
        ):
            return stored
        methods, notes = dict(stored["methods"]), list(stored.get("notes", ()))
        for name, method in methods.items():
            if not isinstance(method, dict):
                continue
            is_global = method.get("has_global_model", False) and name != "personal"
            methods[name] = method = {**method, "scores_global_model": is_global}
            if method.get("epsilon") is not None:
                methods[name] = {**method, "epsilon_covers": "uploads only, understated"}
                notes.append(_UNDERSTATED)
        if stored.get("config", {}).get("study") == "vehicles":
            stored = {**stored, "data": {**stored["data"], "kind": "images"}}
        return {**stored, "format": FORMAT, "methods": methods, "notes": list(dict.fromkeys(notes))}


_UNDERSTATED = (
    "These epsilons were counted for an added row. For a changed row they are about twice as large."
)
