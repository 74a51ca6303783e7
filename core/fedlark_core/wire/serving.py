"""What the cloud and an agent say about served models, apart from any run."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from fedlark_core.config.section import Section

Name = Annotated[str, Field(max_length=200)]
Reason = Annotated[str, Field(max_length=1000)]
Share = Annotated[float, Field(ge=0, le=1)]
Action = Literal["pin", "unpin", "rollback"]
MAX_SHELVED = 6


class Shelved(Section):
    """A model that a node has been offered to serve."""

    run: Name
    method: Name
    added_at: datetime
    origin: Literal["own", "fleet"] = "own"
    """Fitted on the node's rows, or the fleet's as it came."""
    verdict: Literal["admitted", "held back", "rolled back"] = "admitted"
    reason: Reason = ""
    loss: float | None = None
    """On the newest labelled rows, when it was judged."""
    present_loss: float | None = None
    """Of the model that was served then, on the same rows."""
    served: bool = False
    """A node serves one predictor, and one link controller."""


class Live(Section):
    """The served model at work, since the agent began to serve it. Means favour the latest few hundred."""

    predictions: int = Field(default=0, ge=0)
    outcomes: int = Field(default=0, ge=0)
    latency_s: float | None = None
    """To make one prediction, without the HTTP round trip."""
    error_rate: Share | None = None
    """The share of the outcomes that were errors."""
    predicted_error_rate: Share | None = None
    """What had been predicted for those outcomes."""
    accuracy: Share | None = None
    mae: float | None = None
    """Of a regression, in the label's unit."""
    drift: float | None = None
    """The furthest that the mean of an input has moved from the fitted rows', in deviations."""
    drift_column: Name | None = None


class NodeModels(Section):
    """What one node serves, and could."""

    node: Name
    dataset: Name
    withheld: bool = False
    """The node's sharing level is `private`, so the rest is not told."""
    serving: Name | None = None
    """The run whose model it serves."""
    pinned: bool = False
    models: tuple[Shelved, ...] = Field(default=(), max_length=MAX_SHELVED)
    """Newest first."""
    live: Live | None = None


class ServedNode(NodeModels):
    agent: str
    connected: bool = True
    """If not, this is what it last told this cloud process."""


class Command(Section):
    action: Action
    nodes: tuple[Name, ...] | Literal["all"]
    dataset: Name | None = None
    run: Name | None = None
    """The one to pin."""
    id: Name = ""
    """A state folder that several agents share obeys each id once."""


class Changes(Section):
    """What came of a command."""

    changed: tuple[Name, ...] = ()
    refused: dict[Name, Reason] = {}
    """Why, by node."""
    unconfirmed: tuple[Name, ...] = ()
    """Those of `changed` that got the command, but whose sharing level withholds what came of it."""


class FleetModel(Section):
    run: Name
    method: Name
    dataset: Name


class Request(Section):
    """From the cloud. Repeating any part but the command is harmless."""

    deleted: tuple[Name, ...] | None = None
    """All the runs whose models must go; None if they are as last said."""
    fleet_models: tuple[FleetModel, ...] = ()
    """The current one of each dataset, newest first."""
    attached: FleetModel | None = None
    """The model that travels with this request."""
    command: Command | None = None
    report: bool = False


class Answer(Section):
    wanted: tuple[FleetModel, ...] = Field(default=(), max_length=100)
    changes: Changes = Changes()
    nodes: tuple[NodeModels, ...] = ()
