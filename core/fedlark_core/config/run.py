"""The settings of one run. The defaults are the `frames` preset."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from fedlark_core.config.data import MAX_NODES, DataConfig
from fedlark_core.config.model import ModelSpec, Recipe, TeacherConfig
from fedlark_core.config.personal import PersonalConfig
from fedlark_core.config.privacy import PrivacyConfig
from fedlark_core.config.radio import PlanningConfig, RadioConfig
from fedlark_core.config.section import Section
from fedlark_core.config.vehicles import LeanConfig, VehiclesConfig

MethodName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,39}$")]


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


class FaultConfig(Section):
    """How long to wait for nodes, and how many are enough. These are wall-clock times."""

    min_nodes: int = Field(default=1, ge=1, le=MAX_NODES)
    """A deployed run waits until this many nodes have joined."""
    quorum: float = Field(default=0.5, gt=0, le=1)
    """The share of the asked nodes that must answer well for the run to go on."""
    round_timeout_s: float = Field(default=600, ge=0.1, le=604_800)
    """How long the cloud waits for the answers to one task."""


class BaselineConfig(Section):
    """Settings of the comparison methods."""

    fedprox_mu: float = Field(default=0.01, gt=0, le=1000)
    """The strength of FedProx's pull to the global model."""
    fedadam_rate: float = Field(default=0.02, gt=0, le=100)
    """FedAdam's step size on the server."""
    scaffold_rate: float = Field(default=0.05, gt=0, le=100)
    """SCAFFOLD's local step size. Its control variates assume plain SGD, so it does not use `recipe`'s."""


class RunConfig(Section):
    study: Literal["frames", "vehicles"] = "frames"
    """Frame-error prediction on tables, or images on the road."""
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
    participation: float = Field(default=1.0, gt=0, le=1)
    """The share of nodes drawn for each round."""
    deadline_s: float | None = Field(default=None, ge=1e-6, le=1e9)
    """Modelled time for each method. Unset: 20 s, or three times the shortest feasible if that is longer."""
    payload_bits: float | None = Field(default=None, ge=1, le=1e12)
    """Plan and charge every upload as this many bits, in place of the bytes really serialized."""
    update_bits: float | None = Field(default=None, ge=0.1, le=8)
    """Compress plain model updates to this many bits a weight, with error feedback. Unset, they take 32."""
    scaling: Literal["robust", "standard"] = "robust"
    """How numeric columns are scaled: `robust` tames heavy tails, `standard` uses mean and deviation."""
    monitor: bool = True
    """Have nodes report the global model's validation loss and accuracy with each plain update."""

    data: DataConfig = DataConfig()
    model: ModelSpec = ModelSpec(dropout=0.0)
    recipe: Recipe = Recipe(learning_rate=0.02)
    alone: AloneConfig = AloneConfig()
    teacher: TeacherConfig = TeacherConfig()
    privacy: PrivacyConfig = PrivacyConfig()
    personal: PersonalConfig = PersonalConfig()
    aggregation: AggregationConfig = AggregationConfig()
    baselines: BaselineConfig = BaselineConfig()
    planning: PlanningConfig = PlanningConfig(progress=12, steps_per_halving=12, cycles_per_row=5e4)
    radio: RadioConfig = RadioConfig()
    faults: FaultConfig = FaultConfig()
    vehicles: VehiclesConfig = VehiclesConfig()
    lean: LeanConfig = LeanConfig()

    @field_validator("methods")
    @classmethod
    def _distinct(cls, methods: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(methods)) < len(methods):
            raise ValueError("a method is listed twice")
        return methods
