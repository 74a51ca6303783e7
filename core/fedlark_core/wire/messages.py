"""What passes between the cloud and an agent. The fields are flat, so they map one to one onto the wire."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from pydantic import JsonValue

from fedlark_core.config.data import DataConfig
from fedlark_core.config.link import LinkSettings
from fedlark_core.config.section import Section
from fedlark_core.radio.csi import Setting

OWN_DATASET = "own"
"""The name of the dataset that an agent's operator gave it with `--data PATH`."""
DEFAULT_DATASET = "simulated"
"""What a run uses when it names no dataset and no agent has its own."""
NO_SUCH_DATASET = "no dataset is named"
"""Starts the answer of an agent that was not given the run's dataset, which is no fault if others were."""
OTHER_READING = "a run cannot change how an edge reads its own data"
"""Starts an error that names only settings, so that the open status page may show it."""

Absence = Literal["refused", "skipped", "failed", "missing", "rejected"]
"""Why a node's reply holds no result.

refused: its privacy policy forbids the task. skipped: the task does not apply to it, as with too few rows.
failed: the task went wrong. The cloud alone sets missing (no reply in time) and rejected (a bad one).
"""


class Reading(Section):
    """How a dataset is to be read. It is all of a run's settings that an agent gets outside a task."""

    data: DataConfig = DataConfig()
    seed: int = 0
    link: LinkSettings | None = None
    """In a run of link adaptation, the simulator makes the logs of such links."""

    @property
    def text(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


class Offer(Section):
    """The nodes that an agent can read in one dataset."""

    dataset: str
    nodes: tuple[str, ...]
    simulated: bool = False
    credit: str | None = None
    kind: Literal["tables", "images"] = "tables"
    has_held_out: bool = False
    """Some rows belong to no node, and can score a global model."""
    stated: dict[str, JsonValue] = {}
    """The data settings that the agent's operator gave."""
    findings: tuple[str, ...] = ()
    """What about the data would spoil a run."""


@dataclass(frozen=True, slots=True)
class Order:
    """One task, addressed to some nodes. Sending an order again is harmless."""

    run_id: str
    reading_json: str
    dataset: str
    method: str
    stage: str
    round: int
    """Within the stage; 0 outside planned rounds."""
    task_kind: str
    task_json: str
    payload: bytes
    nodes: tuple[str, ...]
    exchange: int = 0
    """Counts the method's exchanges, so that a node can take its state back to before a repeated one."""
    safe_exchange: int = 0
    """The exchanges before this one are in the cloud's checkpoint."""
    codecs_json: str = ""
    context: bytes = b""
    """The blueprints of the task's models. On the wire it is empty if it is the one last sent."""
    bundling_json: str = ""
    """If it is given, an agent of the operator's own may answer for many nodes in one reply."""
    settings: Mapping[str, Setting] = field(default_factory=dict)
    """Each node's part of the round's plan."""
    own_payloads: Mapping[str, bytes] = field(default_factory=dict)
    fences: Mapping[str, int] = field(default_factory=dict)
    """The number of each node's lease, filled in by the fleet."""


@dataclass(frozen=True, slots=True)
class Reply:
    """What one node sends back."""

    node: str
    payload: bytes = b""
    facts_json: str = ""
    rows: int = 0
    """Rows trained on, for which `published` devices are charged."""
    epsilon: float | None = None
    """What the node has spent on the method so far, if the reply is differentially private."""
    absence: Absence | None = None
    reason: str = ""
    flops: float = 0
    """Of all its passes over rows."""
    others: tuple[str, ...] = ()
    """More nodes that it answers for. Its payload is then a `Bundle`, which holds all else."""

    @property
    def nodes(self) -> tuple[str, ...]:
        return self.node, *self.others

    @property
    def size_bytes(self) -> int:
        return len(self.payload) + len(self.facts_json.encode())
