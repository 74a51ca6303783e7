"""Finding out which dataset a run uses, and which agents can serve which of its nodes."""

import logging
import time
from dataclasses import dataclass, field

from pydantic import ValidationError

from fedlark_cloud.gateway.link import Link
from fedlark_cloud.rounds.fleet import Roster
from fedlark_core.config.build import explain
from fedlark_core.config.data import MAX_NODES, DataConfig
from fedlark_core.errors import FedlarkError, UnavailableError
from fedlark_core.node_ids import check_node_ids
from fedlark_core.v1 import fleet_pb2 as pb
from fedlark_core.wire.messages import NO_SUCH_DATASET, OTHER_READING, OWN_DATASET, Offer

log = logging.getLogger(__name__)
SETTLE_S = 1.0
"""A run starts once no agent has joined for this long, so that agents started together all take part."""
OPEN_WAIT_S = 30.0
"""The longest that an agent which is still reading its data holds up the others."""
MAX_TEXT_CHARS = 1000
MAX_FINDINGS = 20


@dataclass
class Opening:
    id: int
    reading_json: str
    candidates: tuple[str, ...]
    """The datasets that the run could use, best first; one, once it is known."""
    started_s: float = field(default_factory=time.monotonic)
    is_spent: bool = False
    """It was used or it failed, so the next run must ask the agents afresh."""
    reading: set[Link] = field(default_factory=set)
    _offers: dict[Link, Offer] = field(default_factory=dict)
    _nodes: dict[Link, frozenset[str]] = field(default_factory=dict)
    _errors: dict[Link, str] = field(default_factory=dict)
    _first_offer_s: float | None = None

    @property
    def dataset(self) -> str | None:
        offered = {offer.dataset for offer in self._offers.values()}
        return next((name for name in self.candidates if name in offered), None)

    def offers(self) -> dict[Link, frozenset[str]]:
        dataset = self.dataset
        return {link: nodes for link, nodes in self._nodes.items() if self._offers[link].dataset == dataset}

    def invite(self, link: Link) -> None:
        self.reading.add(link)
        link.owed += 1
        dataset = self.candidates[0] if len(self.candidates) == 1 else ""
        link.send(pb.CloudMessage(open=pb.Open(id=self.id, reading_json=self.reading_json, dataset=dataset)))

    def take(self, link: Link, message: pb.Offer) -> None:
        if message.open_id != self.id or link not in self.reading:
            return
        self.reading.remove(link)
        try:
            offer, nodes = self._checked(link, message)
        except FedlarkError as error:
            self._errors[link] = str(error)
            log.warning("agent %r has no data for this run: %r", link.name, str(error))
            return
        if nodes:
            self._offers[link], self._nodes[link] = offer, nodes
            self._first_offer_s = self._first_offer_s or time.monotonic()

    def forget(self, link: Link) -> None:
        self.reading.discard(link)
        for by_link in (self._offers, self._nodes, self._errors):
            by_link.pop(link, None)

    def is_settled(self, last_join_s: float) -> bool:
        now_s = time.monotonic()
        if self._first_offer_s and now_s - self._first_offer_s > OPEN_WAIT_S:
            return True
        return not self.reading and now_s - last_join_s > SETTLE_S

    def roster(self) -> Roster:
        """A device cannot stop a run with its own trouble, but the operator's agents can."""
        offers = self.offers()
        errors = [error for link, error in self._errors.items() if not link.device]
        faults = [error for error in errors if not error.startswith(NO_SUCH_DATASET)]
        failure = next(iter(faults if faults or offers else errors), None)
        # An agent that cannot read its own data must not lead to a quiet run on the built-in one.
        if failure and (not offers or (len(self.candidates) > 1 and self.dataset != OWN_DATASET)):
            self.is_spent = True
            raise FedlarkError(failure)
        if not offers:
            cause = "".join(
                f": {error}" for error in self._errors.values() if error.startswith(OTHER_READING)
            )
            raise UnavailableError(f"waiting for an agent that has the run's data{cause[:MAX_TEXT_CHARS]}")
        pooled = set[str]().union(*{nodes for link, nodes in offers.items() if not link.device})
        nodes = pooled.union(*set(offers.values()))
        if len(nodes) > MAX_NODES:
            self.is_spent = True
            raise FedlarkError(f"the agents offer {len(nodes):,} nodes, above the limit of {MAX_NODES:,}")
        offered = [self._offers[link] for link in sorted(offers, key=lambda link: bool(link.device))]
        unreadable = {
            node: error for link, error in self._errors.items() if link.device for node in link.device.nodes
        }
        findings = [finding for offer in offered for finding in offer.findings]
        if failure:
            findings.insert(0, f"An agent could not open its data, so its nodes may be missing: {failure}")
        return Roster(
            dataset=offered[0].dataset,
            nodes=tuple(sorted(nodes)),
            simulated=any(offer.simulated for offer in offered),
            credit=offered[0].credit,
            kind=offered[0].kind,
            has_held_out=offered[0].has_held_out,
            devices=tuple(sorted(nodes - pooled)),
            unreadable={node: error for node, error in unreadable.items() if node not in nodes},
            stated={
                key: value
                for key, value in offered[0].stated.items()
                if all(other.stated.get(key) == value for other in offered)
            },
            findings=tuple(dict.fromkeys(findings))[:MAX_FINDINGS],
        )

    def _checked(self, link: Link, message: pb.Offer) -> tuple[Offer, frozenset[str]]:
        if message.error:
            raise FedlarkError(_one_line(message.error))
        try:
            offer = Offer.model_validate_json(message.offer_json)
            data = DataConfig.model_validate(offer.stated)
        except ValidationError as error:
            raise FedlarkError(f"its offer is malformed ({explain(error)})") from None
        if offer.dataset not in self.candidates:
            raise FedlarkError("it offers a dataset that was not asked for")
        if len(offer.credit or "") > MAX_TEXT_CHARS:
            raise FedlarkError(f"its data credit is over the limit of {MAX_TEXT_CHARS:,} characters")
        check_node_ids((node, "its offer") for node in offer.nodes)
        nodes = frozenset(offer.nodes)
        if link.device and not nodes.issubset(link.device.nodes):
            raise FedlarkError("it offers nodes that its credential does not name")
        if not link.device:  # Replicas share one set, which saves memory and makes them quick to compare.
            nodes = next((same for same in self._nodes.values() if same == nodes), nodes)
        stated = data.model_dump(mode="json", exclude_defaults=True, exclude={"source"})
        findings = tuple(map(_one_line, offer.findings[:MAX_FINDINGS]))
        return offer.model_copy(update={"nodes": (), "stated": stated, "findings": findings}), nodes


def _one_line(text: str) -> str:
    return " ".join("".join(char if char.isprintable() else " " for char in text[:MAX_TEXT_CHARS]).split())
