"""What all exchanges of one method share."""

from dataclasses import dataclass, field
from typing import NamedTuple

from fedlark_cloud.rounds.cost import Tallies
from fedlark_cloud.rounds.held import Held
from fedlark_cloud.rounds.run import Run
from fedlark_core.arrays import Floats


class Address(NamedTuple):
    """Where in a run an exchange stands. The fields are those of an order."""

    method: str
    stage: str
    round: int = 0
    exchange: int = 0
    safe_exchange: int = 0


@dataclass
class Line:
    """A method's line to its nodes."""

    run: Run
    method: str
    """The method whose code is running."""
    held: Held
    tallies: Tallies = field(default_factory=Tallies)
    faulty: set[str] = field(default_factory=set)
    """The nodes whose latest reply was bad."""
    safe_exchange: int = 0

    def address(self, stage: str, round_number: int = 0) -> Address:
        return Address(self.method, stage, round_number, self.tallies.total("exchanges"), self.safe_exchange)

    @property
    def spent_j(self) -> Floats:
        """By each of the run's nodes. Every method starts on full batteries."""
        return self.tallies.node_j(len(self.run.summaries))
