"""The bodies of requests and responses. The Python client shares them, so this imports no web framework."""

from typing import Annotated, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from fedlark_cloud.gateway.devices import Device
from fedlark_cloud.storage.run_store import State
from fedlark_core.results import Coverage, RoundRecord

T = TypeVar("T")


class Body(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)


class Error(Body):
    """The body of every error."""

    code: str = Field(examples=["not_found"])
    """The HTTP status in words."""
    detail: str = Field(examples=["there is no run 'abc'"])
    """One line that names the cause."""


class Page(Body, Generic[T]):
    items: list[T]
    total: int
    next_offset: int | None
    """The `offset` of the next page; null on the last."""


class Health(Body):
    status: Literal["ok"] = "ok"


class RunStatus(Body):
    id: str = Field(examples=["20270102-101500-3fa9c1"])
    state: State
    method: str | None = Field(examples=["fedavg"])
    round: int = Field(examples=[7])
    """Rounds that the method has finished."""
    planned_rounds: int | None = Field(examples=[16])
    activity: str = Field(examples=["training"])
    """What the run is doing or waiting for."""
    error: str | None
    """Why it failed. A cause can name a node or a file, so it is given only with the token."""


class Status(Body):
    agents: int = Field(examples=[3])
    nodes: int = Field(examples=[89])
    run: RunStatus | None
    """The run in progress, or else the latest one."""


class Submission(Body, extra="forbid", defer_build=False):
    preset: str = Field("frames", max_length=100, examples=["frames"])
    settings: dict[str, JsonValue] = Field(
        default={}, examples=[{"methods": ["local", "fedavg"], "rounds": 5, "privacy.epsilon": 2}]
    )
    """Overrides of the preset, nested or with dotted keys. They can name no path and no code."""
    assignments: list[Annotated[str, Field(max_length=100_000)]] = Field(
        default=[], max_length=1000, examples=[["seed=1"]]
    )
    """More overrides, as they are typed after `--set`. They win over `settings`."""
    name: str = Field("", max_length=200, examples=["five rounds"])


class Setting(Body):
    key: str = Field(examples=["privacy.epsilon"])
    help: str
    default: JsonValue
    choices: list[JsonValue]
    """All its values, if they are few."""
    is_text: bool
    is_optional: bool
    """Whether `none` unsets it."""


class Fault(Body):
    key: str | None
    """The assignment that it is about, if it names one."""
    detail: str


class Check(Body):
    faults: list[Fault]
    unused: list[str]
    """Settings that were given, but have no effect on these methods."""


class Preset(Body):
    name: str
    methods: list[str]
    """Those that it runs."""
    all_methods: list[str]
    """All that this cloud has."""


class RoundSummary(Body):
    """A round in totals, whatever the number of nodes."""

    run_id: str
    method: str
    round: int
    wall_s: float
    energy_j: float
    energy_parts_j: dict[str, float] | None = None
    time_s: float
    remaining_s: float
    uplink_bytes: int
    downlink_bytes: int | None = None
    late: bool
    eta: float
    steps: int
    served: int
    relayed: int
    dropped: int
    metrics: dict[str, float] = Field(examples=[{"loss": 0.41, "accuracy": 0.83}])

    @classmethod
    def of(cls, run_id: str, record: RoundRecord) -> Self:
        plan = record.plan
        totals = {"served": len(plan.x), "relayed": sum(plan.x.values()), "dropped": len(record.dropped)}
        return cls.model_validate({"run_id": run_id, **dict(record), **dict(plan), **totals})


class Node(Body):
    """One node in one run. Its channel and plan are those of the run's latest round, if it was in it."""

    id: str = Field(examples=["car-7"])
    agent: str | None = None
    """The connected agent that holds it now."""
    gain_bs: float | None = Field(None, examples=[3.2e-12])
    """Linear power gain to the base station."""
    gain_uav: float | None = None
    position_m: tuple[float, float] | None = None
    f_hz: float | None = None
    p_w: float | None = None
    relayed: bool | None = None
    epsilon: dict[str, float] = {}
    """Privacy spent, by method, for one changed row."""
    epsilon_covers: dict[str, Coverage] = {}
    noisy: bool = False
    """Its accuracies are DP releases, with noise in them."""
    accuracy: dict[str, float] = {}
    """On its test rows, by finished method."""
    score: dict[str, float] = {}
    """The same for the result's `headline` metric, which for regression is an error."""
    gain_over_local: dict[str, float] = {}
    """By finished method: its accuracy less that of its `local` model, or the share of error saved."""
    left_out: str | None = None
    """Why it is out of the run's latest round or step. The run's `absences` has the earlier ones."""


class LeftOut(Body):
    """Nodes that missed the same part of a run, for the same reason."""

    method: str | None
    when: Literal["whole run", "rounds", "outside rounds", "latest"]
    """`outside rounds` are statistics and scores. `latest` is the step at which the run stands or stopped."""
    rounds: list[tuple[int, int]] = Field(default=[], examples=[[(3, 5), (9, 9)]])
    """The first and the last round of each stretch."""
    reason: str
    nodes: list[str]


class RunAbsences(Body):
    refused: dict[str, str]
    """Methods that could not run, and why."""
    left_out: list[LeftOut]


class StoreState(Body):
    problem: str | None
    """Why the store cannot be used; null once it can again."""


class Agent(Body):
    name: str
    device: bool
    """Whether it joined with a device's credential."""
    nodes: int
    """How many it holds."""
    version: str = ""
    """Its release of fedlark."""


class IssuedDevice(Body):
    device: Device
    credential: str
    """What the device joins with. It is shown only here."""
    gateway_port: int
    """Where it joins."""
