"""What passes between the cloud and an agent. The fields are flat, so they map one to one onto the wire."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from fedlark_core.radio.csi import Setting

OWN_DATASET = "own"
"""The name of the dataset that an agent's operator gave it with `--data PATH`."""
STUDY_DATASETS = {"frames": "simulated", "vehicles": "mnist"}
"""What a run uses when it names no dataset and no agent has its own."""
OTHER_READING = "a run cannot change how an edge reads its own data"
"""Starts an error that names only settings, so that the open status page may show it."""

Problem = Literal["refused", "skipped", "failed", "missing", "rejected"]
"""Why a node has no answer.

refused: its privacy policy forbids the task. skipped: the task does not apply to it, as with too few rows.
failed: the task went wrong. The cloud alone sets missing (no answer in time) and rejected (a bad answer).
"""


@dataclass(frozen=True, slots=True)
class Announcement:
    """The nodes that an agent can read in one dataset."""

    dataset: str
    nodes: tuple[str, ...]
    simulated: bool = False
    credit: str | None = None
    stated: Mapping[str, Any] = field(default_factory=dict)
    """The data settings that the agent's operator gave."""
    findings: tuple[str, ...] = ()
    """What about the data would spoil a run."""


@dataclass(frozen=True, slots=True)
class Assignment:
    """One node's part of an order."""

    node: str
    setting: Setting | None = None
    """Its share of the round's plan; None outside planned rounds."""
    payload: bytes = b""
    fence: int = 0
    """The number of the lease, filled in by the fleet."""


@dataclass(frozen=True, slots=True)
class Order:
    """One task for some nodes. Sending an order again is harmless."""

    run_id: str
    config_json: str
    dataset: str
    stage: str
    round: int
    task_kind: str
    task_json: str
    payload: bytes
    assignments: tuple[Assignment, ...]


@dataclass(frozen=True, slots=True)
class Reply:
    """One node's answer to an order."""

    node: str
    payload: bytes = b""
    facts_json: str = ""
    rows: int = 0
    """Rows processed, on which computing energy is charged."""
    epsilon: float | None = None
    """What the node has spent on the method so far, if the reply is differentially private."""
    problem: Problem | None = None
    reason: str = ""

    @property
    def size_bytes(self) -> int:
        return len(self.payload) + len(self.facts_json.encode())
