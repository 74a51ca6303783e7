"""The cloud's side of what nodes serve: it passes on deletions, the fleet's models and commands, and asks."""

import logging
import threading
import time
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Protocol

from pydantic import ValidationError

from fedlark_cloud.gateway.link import Link
from fedlark_cloud.runs.handover import fleet_models
from fedlark_cloud.runs.queue import RunQueue
from fedlark_cloud.storage.run_store import State
from fedlark_core.errors import FedlarkError, UnavailableError
from fedlark_core.wire.serving import Answer, Changes, Command, Request, ServedNode

log = logging.getLogger(__name__)
_LOOK_EVERY_S, _REMIND_EVERY_S = 0.2, 60.0
_REPORT_FRESH_S, _REPORT_WAIT_S, _COMMAND_WAIT_S = 1.0, 2.0, 30.0
_DATASETS_A_NODE = 8
"""Bounds what a device can make the cloud remember."""


class Agents(Protocol):
    def links(self) -> list[Link]: ...

    def request(self, link: Link, request_json: str, model: bytes = b"") -> Future[str]: ...


@dataclass
class _Peer:
    told: Request | None = None
    told_at_s: float = 0.0
    syncing: Future[str] | None = None
    reporting: Future[str] | None = None
    nodes: dict[tuple[str, str], ServedNode] = field(default_factory=dict)


class Served:
    """Its methods may be called from any thread."""

    def __init__(self, queue: RunQueue, agents: Agents) -> None:
        self._queue, self._agents = queue, agents
        self._peers: dict[Link, _Peer] = {}
        self._away: dict[tuple[str, str], ServedNode] = {}
        self._lock, self._asking, self._closed = threading.Lock(), threading.Lock(), threading.Event()
        self._reported_at_s = -_REPORT_FRESH_S
        self._states: dict[str, State] | None = None
        self._news = Request()

    def start(self) -> None:
        threading.Thread(target=self._serve, name="served", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def nodes(self) -> list[ServedNode]:
        """In order of node. Where agents share a state folder, the one that predicts most speaks for it."""
        with self._asking:
            if time.monotonic() - self._reported_at_s > _REPORT_FRESH_S:
                self._gather_reports()
                self._reported_at_s = time.monotonic()
        told = [node for peer in self._present().values() for node in peer.nodes.values()]
        told.sort(key=lambda node: node.live.predictions + node.live.outcomes if node.live else -1)
        found = self._away | {(node.node, node.dataset): node for node in told}
        return [found[key] for key in sorted(found)]

    def command(self, command: Command) -> Changes:
        """It reaches the agents that are connected."""
        links = [
            link
            for link in self._agents.links()
            if not link.device or command.nodes == "all" or set(command.nodes) & set(link.device.nodes)
        ]
        request = Request(command=command).model_dump_json()
        answers = {link: self._agents.request(link, request) for link in links}
        due_s = time.monotonic() + _COMMAND_WAIT_S
        while time.monotonic() < due_s and any(
            not (answers[link].done() or link.ending.done()) for link in links
        ):
            wait(answers.values(), _LOOK_EVERY_S)
        self._reported_at_s = -_REPORT_FRESH_S
        changed, unconfirmed, refused = set[str](), set[str](), dict[str, str]()
        for link, answer in answers.items():
            changes = _read(link, answer).changes
            changed.update(node for node in changes.changed if _may_speak_for(link, node))
            unconfirmed.update(node for node in changes.unconfirmed if _may_speak_for(link, node))
            refused |= {node: why for node, why in changes.refused.items() if _may_speak_for(link, node)}
        named = [node.node for node in self._away.values()] if command.nodes == "all" else command.nodes
        refused = dict.fromkeys(named, "no agent that answered keeps a model for it") | refused
        return Changes(
            changed=tuple(sorted(changed)),
            refused={node: why for node, why in refused.items() if node not in changed},
            unconfirmed=tuple(sorted(unconfirmed & changed)),
        )

    def _present(self) -> dict[Link, _Peer]:
        with self._lock:
            before, self._peers = (
                self._peers,
                {link: self._peers.get(link) or _Peer() for link in self._agents.links()},
            )
            for link in before.keys() - self._peers.keys():
                self._away = self._away | {
                    key: node.model_copy(update={"connected": False})
                    for key, node in before[link].nodes.items()
                }
            return self._peers

    def _gather_reports(self) -> None:
        """An agent that is too slow for this call is heard at the next."""
        peers, request = self._present(), Request(report=True).model_dump_json()
        for link, peer in peers.items():
            self._take_report(link, peer)
            peer.reporting = peer.reporting or self._agents.request(link, request)
        wait([peer.reporting for peer in peers.values() if peer.reporting], _REPORT_WAIT_S)
        for link, peer in peers.items():
            self._take_report(link, peer)

    def _take_report(self, link: Link, peer: _Peer) -> None:
        if not (peer.reporting and peer.reporting.done()):
            return
        nodes = [node for node in _read(link, peer.reporting).nodes if _may_speak_for(link, node.node)]
        most = _DATASETS_A_NODE * len(link.device.nodes) if link.device else None
        peer.nodes = {
            (node.node, node.dataset): ServedNode(**dict(node), agent=link.name) for node in nodes[:most]
        }
        peer.reporting = None
        with self._lock:
            heard = {node for node, _ in peer.nodes} | set(link.device.nodes if link.device else ())
            if not heard.isdisjoint(node for node, _ in self._away):
                self._away = {key: node for key, node in self._away.items() if node.node not in heard}

    def _serve(self) -> None:
        while not self._closed.wait(_LOOK_EVERY_S):
            try:
                self._pass_on_news()
            except UnavailableError:
                continue
            except Exception:
                log.exception("the agents cannot be told of the fleet's models")
                self._closed.wait(_REMIND_EVERY_S)

    def _pass_on_news(self) -> None:
        """To each agent as it joins, so that they reach those that were away too."""
        runs = self._queue.runs
        if (states := runs.states()) != self._states:
            news = Request(deleted=tuple(self._queue.deleted()), fleet_models=fleet_models(runs))
            self._news, self._states = self._news if news == self._news else news, states
        news, now_s = self._news, time.monotonic()
        for link, peer in self._present().items():
            if peer.syncing and not peer.syncing.done():
                continue
            answer, peer.syncing = _read(link, peer.syncing), None
            for wanted in (model for model in news.fleet_models if model in answer.wanted):
                request = Request(attached=wanted).model_dump_json()
                self._agents.request(link, request, runs.model(wanted.run, wanted.method) or b"")
            if peer.told is not news or now_s - peer.told_at_s > _REMIND_EVERY_S:
                request = (
                    Request(fleet_models=news.fleet_models) if peer.told is news else news
                ).model_dump_json()
                if news.deleted or news.fleet_models or (peer.told and peer.told is not news):
                    peer.syncing = self._agents.request(link, request)
                peer.told, peer.told_at_s = news, now_s


def _may_speak_for(link: Link, node: str) -> bool:
    return not link.device or node in link.device.nodes


def _read(link: Link, answer: Future[str] | None) -> Answer:
    try:
        return Answer.model_validate_json(answer.result()) if answer and answer.done() else Answer()
    except (FedlarkError, ValidationError):
        log.warning("agent %r gave no sound answer about its models", link.name)
        return Answer()
