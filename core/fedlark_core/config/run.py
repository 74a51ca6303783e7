"""The settings of one run. The defaults are the `frames` preset."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fedlark_core.config.data import MAX_NODES, DataConfig
from fedlark_core.config.devices import DevicesConfig
from fedlark_core.config.model import ModelSpec, Recipe
from fedlark_core.config.privacy import MAX_GROUP, PrivacyConfig
from fedlark_core.config.radio import PlanningConfig, RadioConfig
from fedlark_core.config.section import Section

METHOD_NAME = r"^[a-z0-9][a-z0-9_-]{0,39}$"
MethodName = Annotated[str, Field(pattern=METHOD_NAME)]
MOVED = {
    "baselines.fedprox_mu": "fedprox.mu",
    "baselines.fedadam_rate": "fedadam.rate",
    "baselines.scaffold_rate": "scaffold.rate",
    "vehicles.pictures": "pictures",
}
"""Keys that settings of format 1 have, and where they are now."""


class AloneConfig(Section):
    """Training that a node does by itself, to the end: `local`, and the students of distillation."""

    recipe: Recipe = Recipe(optimizer="adam", learning_rate=0.002, patience=8)
    max_epochs: int = Field(default=100, ge=1, le=10_000)
    """Most passes over the node's rows."""
    max_steps: int | None = Field(default=1500, ge=1, le=10**9)
    """Most steps, whatever the number of rows."""


class AggregationConfig(Section):
    """How the cloud combines a round's updates."""

    rule: Literal["mean", "median", "trimmed-mean"] = "mean"
    """The median and the trimmed mean are taken weight by weight, and withstand a minority of bad nodes."""
    weight_by_rows: bool = False
    """Weight the mean by training rows. The published FedAvg does not."""
    trim_share: float = Field(default=0.1, gt=0, lt=0.5)
    """The share of nodes that the trimmed mean cuts from each end; at least one node, given three."""
    secure: bool = False
    """Mask updates and the survey, so that the cloud sees only sums. An edge at level `sums` turns it on."""
    neighbours: int | None = Field(default=None, ge=2, le=MAX_GROUP)
    """How many others a node masks with; most must stay. Unset, 12 for each doubling of the group."""
    bound: float | None = Field(default=None, ge=1e-6, le=1e9)
    """The norm to which an update is shortened before masking. Unset, twice the model's, and at least 10."""

    @model_validator(mode="after")
    def _sums_give_a_mean(self) -> Self:
        if self.secure and self.rule != "mean":
            raise ValueError(f"the rule {self.rule!r} needs each node's update, which `secure` hides")
        return self


class FaultConfig(Section):
    """How long to wait for nodes, and how many are enough. These are wall-clock times."""

    min_nodes: int = Field(default=1, ge=1, le=MAX_NODES)
    """A deployed run waits until this many nodes have joined."""
    quorum: float = Field(default=0.5, gt=0, le=1)
    """The share of the asked nodes that must answer well for the run to go on."""
    round_timeout_s: float = Field(default=600, ge=0.1, le=604_800)
    """How long the cloud waits for the answers to one task."""


class RunConfig(Section, extra="allow"):
    """Any further key is the section of a method's own settings, as plain data."""

    methods: tuple[MethodName, ...] = Field(
        default=("local", "fedavg", "dp-fed", "kd-smote", "personal"), min_length=1, max_length=64
    )
    """The methods to run, in order."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Keys all randomness but that of differential privacy."""
    rounds: int | None = Field(default=None, ge=1, le=1_000_000)
    """Rounds of each federated method. Unset, the optimizer chooses."""
    local_epochs: int | None = Field(default=None, ge=1, le=10_000)
    """Passes over a node's rows in each round. Unset, the optimizer chooses the steps."""
    local_steps: int | None = Field(default=None, ge=1, le=10**9)
    """Steps of every node in each round, in place of `local_epochs`."""
    scheduler: MethodName = "random"
    """Who takes part in a round: `random`, `round-robin`, `best-channel`, `proportional-fair`, `quickest`,
    or your own."""
    participation: float = Field(default=1.0, gt=0, le=1)
    """The share of nodes that the scheduler is asked to pick for each round."""
    deadline_s: float | None = Field(default=None, ge=1e-6, le=1e9)
    """Modelled time for each method. Unset: 20 s, or three times the shortest feasible if that is longer."""
    payload_bits: float | None = Field(default=None, ge=1, le=1e12)
    """Plan and charge every upload as this many bits, in place of the bytes really serialized."""
    update_bits: float | None = Field(default=None, ge=0.1, le=8)
    """Compress plain model updates to this many bits a weight, with error feedback. Unset, they take 32."""
    downlink_bits: float | None = Field(default=None, ge=0.1, le=8)
    """Send nodes the model's change, in this many bits a weight. Unset, the whole model takes 32."""
    scaling: Literal["robust", "standard", "none"] = "robust"
    """`robust` tames heavy tails, and keeps pixels from 0 to 1; `standard` uses mean and deviation;
    `none` gives the model the cells as they are."""
    objective: MethodName | None = None
    """A name given to `register_objective`. Unset, cross-entropy, or for regression squared error."""
    survey: Literal["full", "brief"] = "full"
    """`brief` fits a coarser scaling on one small message from each of up to 32 nodes, as `lean` does."""
    monitor: bool = True
    """Have nodes report the global model's validation loss and accuracy with each plain update."""
    test_every: int = Field(default=0, ge=0, le=1_000_000)
    """Score the global model on the test rows every so many rounds, free of charge, to draw its curve.
    A sweep or a `target` makes the default 1."""
    target: float | None = Field(default=None, ge=0)
    """Report the time, energy and bytes at which the test metric first reaches this. It stops nothing."""
    target_metric: str = Field(default="accuracy", pattern=r"^[a-z_]{1,40}$")
    """The test metric of `target`. An accuracy must rise to it, and any other must fall to it. For
    regression the default is `rmse`."""
    pictures: bool = True
    """Where images are held out, keep samples and a t-SNE map with the last method, for the report."""
    start_from: str | None = Field(default=None, min_length=1, max_length=4096)
    """Each method carries on from its global model of this run, with its encoding: an id or `latest`, or in
    `fedlark run` a run's folder."""
    serve: bool = True
    """At the end, have each node fit the model to its newest rows, and serve it if it is no worse."""

    data: DataConfig = DataConfig()
    model: ModelSpec = ModelSpec(dropout=0.0)
    recipe: Recipe = Recipe(learning_rate=0.02)
    alone: AloneConfig = AloneConfig()
    privacy: PrivacyConfig = PrivacyConfig()
    aggregation: AggregationConfig = AggregationConfig()
    planning: PlanningConfig = PlanningConfig(progress=12, steps_per_halving=12, cycles_per_row=5e4)
    devices: DevicesConfig = DevicesConfig()
    radio: RadioConfig = RadioConfig()
    faults: FaultConfig = FaultConfig()
    unused: tuple[str, ...] = ()
    """Not a setting: the keys that were given, but have no effect on these methods."""

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, stored: Any) -> Any:
        """Format 1 knew only `published` devices. Its `study` implied what the `vehicles` preset now says."""
        if not (isinstance(stored, dict) and "study" in stored):
            return stored
        now = {key: dict(value) if isinstance(value, dict) else value for key, value in stored.items()}
        now["devices"] = {"profile": "published"}
        for old, new in MOVED.items():
            (table, key), (section, _, name) = old.split("."), new.rpartition(".")
            (now.setdefault(section, {}) if section else now)[name] = now[table][key]
        if now["study"] == "vehicles":
            now["scaling"], now["data"]["partition"], now["model"]["zero_start"] = (
                "standard",
                "vehicles",
                True,
            )
            now["data"]["source"] = now["data"]["source"] or "mnist"
        return {key: value for key, value in now.items() if key not in ("study", "baselines", "vehicles")}

    @model_validator(mode="after")
    def _one_count_of_steps(self) -> Self:
        if self.local_epochs and self.local_steps:
            raise ValueError("set local_epochs or local_steps, not both")
        return self

    @property
    def targeted_metric(self) -> str:
        return "rmse" if self.data.is_regression and self.target_metric == "accuracy" else self.target_metric

    @model_validator(mode="after")
    def _accuracy_is_a_fraction(self) -> Self:
        if self.targeted_metric.endswith("accuracy") and (self.target or 0) > 1:
            raise ValueError(f"target = {self.target:g}: an accuracy is a fraction, such as 0.85")
        return self

    @field_validator("methods")
    @classmethod
    def _distinct(cls, methods: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(methods)) < len(methods):
            raise ValueError("a method is listed twice")
        return methods
