"""The edge agent, apart from any transport: it holds nodes and answers orders for them."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

import fedlark_edge.tasks  # noqa: F401  (registers the built-in handlers)
from fedlark_core import codec
from fedlark_core.config.privacy import allows
from fedlark_core.config.run import RunConfig
from fedlark_core.errors import FedlarkError, RefusedError
from fedlark_core.messages import OWN_DATASET, STUDY_DATASETS, Announcement, Assignment, Order, Reply
from fedlark_core.tasks import Task
from fedlark_edge.catalog import Catalog
from fedlark_edge.data.datasets import Dataset, NodeRows
from fedlark_edge.data.inspection import findings
from fedlark_edge.options import EdgeOptions
from fedlark_edge.privacy.sources import carry_ledgers
from fedlark_edge.snapshots import load_snapshot, save_snapshot
from fedlark_edge.state import NodeState
from fedlark_edge.work import HANDLERS, Holding, Node, Work

log = logging.getLogger(__name__)
BATCH_NODES = 128
"""Nodes handled at once. It bounds memory, and lets replies flow while the rest still train."""


@dataclass
class _Opened:
    key: tuple[str, str, str]
    config: RunConfig
    dataset: Dataset
    nodes: frozenset[str]
    is_blind: bool
    has_snapshots: bool
    inspected: dict[str, NodeRows] = field(default_factory=dict)
    holdings: dict[str, Holding] = field(default_factory=dict)

    def inspect(self, node: str) -> NodeRows:
        self.inspected[node] = self.dataset.read(node, self.is_blind)
        return self.inspected[node]

    def hold(self, state: NodeState) -> Holding:
        node, run_id = state.node, self.key[0]
        if node not in self.nodes:
            raise FedlarkError(f"this agent has no node {node!r}")
        if node not in self.holdings:
            inspected = self.inspected.pop(node, None)
            rows = load_snapshot(state, run_id) if self.has_snapshots else None
            if rows is None:
                rows = inspected or self.dataset.read(node, self.is_blind)
                if self.has_snapshots:
                    save_snapshot(state, run_id, rows)
            self.holdings[node] = Holding(rows)
        return self.holdings[node]


class Agent:
    """Serves one run at a time, from one thread."""

    def __init__(self, catalog: Catalog, options: EdgeOptions) -> None:
        self.catalog = catalog
        self.options = options
        self._opened: _Opened | None = None

    def announce(self, config: RunConfig, dataset: str | None, allowed: Collection[str] = ()) -> Announcement:
        """The nodes that this agent can read, in the named dataset or else in the one that suits the run."""
        fallback = OWN_DATASET if self.catalog.suits(config) else STUDY_DATASETS[config.study]
        name = dataset or config.data.source or fallback
        opened = self._open("", name, config.model_dump_json())
        found = opened.dataset
        nodes = tuple(node for node in found.nodes if not allowed or node in allowed)
        if not nodes and name in self.catalog.own:
            raise FedlarkError(
                f"the credential names {min(allowed)!r}, but the data has nodes such as {found.nodes[0]!r}"
            )
        warnings = self._findings(opened, nodes) if name in self.catalog.own else ()
        return Announcement(name, nodes, found.simulated, found.credit, self.catalog.stated(name), warnings)

    def _findings(self, opened: _Opened, nodes: Sequence[str]) -> tuple[str, ...]:
        """What `fedlark data check` would say. At level `private` only the edge's own log gets it."""
        try:
            found = (*opened.dataset.notes, *findings(opened.inspect, nodes))
        except FedlarkError:  # The node that cannot be read will say so itself.
            return ()
        if self.options.share != "private":
            return found
        for finding in found:
            log.warning("%s", finding)
        return ()

    def handle(self, order: Order) -> Iterator[Reply]:
        """One reply for each assignment. Only a fault in the code itself is raised."""
        waiting = {assignment.node for assignment in order.assignments}
        try:
            for reply in self._replies(order):
                waiting.discard(reply.node)
                yield reply
        except FedlarkError as error:
            for node in sorted(waiting):
                refused = isinstance(error, RefusedError)
                yield Reply(node, problem="refused" if refused else "failed", reason=str(error))

    def retain(self, nodes: Collection[str]) -> None:
        """Frees the rows of all other nodes, whose leases have moved."""
        if self._opened:
            self._opened.inspected.clear()
            self._opened.holdings = {
                node: held for node, held in self._opened.holdings.items() if node in nodes
            }

    def _replies(self, order: Order) -> Iterator[Reply]:
        if order.task_kind not in HANDLERS:
            raise FedlarkError(
                f"this agent has no task {order.task_kind!r}: is a plugin missing on the edge?"
            )
        task = _parse_task(order.task_kind, order.task_json)
        if not allows(self.options.share, task.level):
            raise RefusedError(
                f"this needs sharing level {task.level!r}, and the edge allows {self.options.share!r}"
            )
        opened = self._open(order.run_id, order.dataset, order.config_json)
        tensors = codec.decode(order.payload)
        _, handler = HANDLERS[order.task_kind]
        for start in range(0, len(order.assignments), BATCH_NODES):
            nodes = [
                self._node(opened, order, part) for part in order.assignments[start : start + BATCH_NODES]
            ]
            yield from handler(Work(task, order, opened.config, tensors, nodes, opened.dataset, self.options))

    def _node(self, opened: _Opened, order: Order, assignment: Assignment) -> Node:
        options, setting = self.options, assignment.setting
        if setting and options.on_setting:
            options.on_setting(assignment.node, setting)
        state = NodeState(options.state_dir, order.dataset, assignment.node, assignment.fence, options.cap)
        hold = partial(opened.hold, state)
        return Node(
            assignment.node, state, setting.steps if setting else 0, codec.decode(assignment.payload), hold
        )

    def _open(self, run_id: str, name: str, config_json: str) -> _Opened:
        """Each run reads the files afresh. The first order takes over the dataset that was just announced."""
        key = (run_id, name, config_json)
        if self._opened and run_id and self._opened.key == ("", name, config_json):
            self._opened.key = key
        elif self._opened is None or self._opened.key != key or not run_id:
            self._opened = None
            config = RunConfig.model_validate_json(config_json)
            dataset = self.catalog.open(name, config)
            source, options = self.catalog.own.get(name), self.options
            is_private = options.share == "private"
            if is_private and source is not None and dataset.is_dealt_by_label:
                raise RefusedError("a deal by label shows exact label counts, so it needs level 'updates'")
            if isinstance(source, Path):
                rule = self.catalog.division(config) if dataset.is_dealt else dataset.config.node
                carry_ledgers(options.state_dir, source, name, rule, dataset.nodes)
            has_snapshots = options.snapshots and isinstance(source, Path)
            self._opened = _Opened(key, config, dataset, frozenset(dataset.nodes), is_private, has_snapshots)
        return self._opened


@lru_cache(maxsize=4)
def _parse_task(kind: str, task_json: str) -> Task:
    return HANDLERS[kind][0].model_validate_json(task_json)
