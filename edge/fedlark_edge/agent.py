"""The edge agent, apart from any transport: it holds nodes and answers orders for them."""

import inspect
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

import fedlark_edge.adoption
import fedlark_edge.handlers  # noqa: F401  (registers them)
from fedlark_core.collector import collecting_for
from fedlark_core.config.build import explain
from fedlark_core.errors import FedlarkError, RefusedError, SkipError
from fedlark_core.tasks import HANDLERS
from fedlark_core.tensors import load_tensors
from fedlark_core.wire.bundles import Bundling
from fedlark_core.wire.codecs import Packing
from fedlark_core.wire.messages import DEFAULT_DATASET, OWN_DATASET, Absence, Offer, Order, Reading, Reply
from fedlark_core.wire.records import join, read_context, record_for, split
from fedlark_edge.bundling import Made, replies
from fedlark_edge.carried_ledgers import carry_ledgers
from fedlark_edge.catalog import Catalog
from fedlark_edge.commits import Commits
from fedlark_edge.data.datasets import Dataset, NodeRows
from fedlark_edge.data.inspection import findings
from fedlark_edge.masking import check_level
from fedlark_edge.node import Holding, Node
from fedlark_edge.options import EdgeOptions
from fedlark_edge.packing import Rebuilder, packed
from fedlark_edge.snapshots import load_snapshot, save_snapshot
from fedlark_edge.stacking import run_in_step
from fedlark_edge.state import NodeState

log = logging.getLogger(__name__)


@dataclass
class _Opened:
    key: tuple[str, str, str]
    seed: int
    dataset: Dataset
    nodes: frozenset[str]
    is_blind: bool
    has_snapshots: bool
    unnarrowed: Callable[[], Dataset]
    inspected: dict[str, NodeRows] = field(default_factory=dict)
    holdings: dict[str, Holding] = field(default_factory=dict)

    def expect(self, nodes: Sequence[str]) -> None:
        unread = [node for node in nodes if node not in self.holdings and node not in self.inspected]
        self.dataset.expect([node for node in unread if node in self.nodes])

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
        self.context = b""
        """The latest blueprints, which the cloud does not send again."""
        self.cloud = ""
        """Which cloud's orders these are."""

    def offer(self, reading: Reading, dataset: str | None, allowed: Collection[str] = ()) -> Offer:
        """The nodes that this agent can read, in the named dataset or else in its own or the default one."""
        fallback = OWN_DATASET if OWN_DATASET in self.catalog.own else DEFAULT_DATASET
        name = dataset or reading.data.source or fallback
        opened = self._open("", name, reading.text)
        found = opened.dataset
        nodes = tuple(node for node in found.nodes if not allowed or node in allowed)
        if not nodes and name in self.catalog.own:
            raise FedlarkError(
                f"the credential names {min(allowed)!r}, but the data has nodes such as {found.nodes[0]!r}"
            )
        warnings = self._findings(opened, nodes) if name in self.catalog.own else ()
        return Offer(
            dataset=name,
            nodes=nodes,
            simulated=found.simulated,
            credit=found.credit,
            kind=found.kind,
            has_held_out=found.held_out is not None,
            stated=self.catalog.stated(name),
            findings=warnings,
        )

    def _findings(self, opened: _Opened, nodes: Sequence[str]) -> tuple[str, ...]:
        """What `fedlark data check` would say. Below level `updates` only the edge's own log gets it."""

        def read(node: str) -> NodeRows:
            return opened.inspected.setdefault(node, opened.dataset.read(node, opened.is_blind))

        try:
            found = (*opened.dataset.notes, *findings(read, nodes))
        except FedlarkError:  # The node that cannot be read will say so itself.
            return ()
        if self.options.shares_statistics:
            return found
        for finding in found:
            log.warning("%s", finding)
        return ()

    def handle(self, order: Order) -> Iterator[Reply]:
        """Replies that answer once for each node. Only a fault in the code itself is raised."""
        waiting, self.context = set(order.nodes), order.context or self.context
        try:
            with collecting_for(len(order.nodes)):
                for reply in self._replies(order):
                    waiting.difference_update(reply.nodes)
                    yield reply
        except FedlarkError as error:
            yield from (_declined(node, error) for node in sorted(waiting))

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
        kind, handler = HANDLERS[order.task_kind]
        tensors, packing = load_tensors(order.payload), Packing.read(order.codecs_json)
        tensors |= {
            name: own.unpack(tensors[name]) for name, own in packing.down.items() if tensors[name].size
        }
        try:
            task = join(kind, order.task_json, tensors, read_context(self.context))
        except ValidationError as error:
            cause = f"this agent's task {order.task_kind!r} differs from the cloud's ({explain(error)})"
            raise RefusedError(f"{cause}: give both the same fedlark and plugins") from None
        check_level(task, packing, self.options.share)
        opened = self._open(order.run_id, order.dataset, order.reading_json)
        rebuilder = Rebuilder(task, packing.changes)
        bundling = Bundling.model_validate_json(order.bundling_json) if order.bundling_json else None
        at_once = task.nodes_at_once()
        for start in range(0, len(order.nodes), at_once):
            with Commits() as commits:
                ids = order.nodes[start : start + at_once]
                opened.expect(ids)
                nodes = [self._node(opened, order, node, commits if len(ids) > 1 else None) for node in ids]
                for node in nodes:
                    node.known = nodes[0].known
                ended = run_in_step({node.id: _make(node, rebuilder, handler, packing) for node in nodes})
                results = (
                    _declined(id_, made) if isinstance(made, FedlarkError) else made for id_, made in ended
                )
                yield from replies(results, bundling)

    def _node(self, opened: _Opened, order: Order, node: str, commits: Commits | None) -> Node:
        options, setting = self.options, order.settings.get(node)
        if setting and options.on_setting:
            options.on_setting(node, setting)
        fence = order.fences.get(node, 0)
        store = NodeState(options.state_dir, order.dataset, node, fence, options.cap, self.cloud, commits)
        steps = setting.steps if setting else 0
        return Node(
            node, steps, opened.seed, order, options, opened.dataset, store, opened.hold, opened.unnarrowed
        )

    def _open(self, run_id: str, name: str, reading_json: str) -> _Opened:
        """Each run reads the files afresh. The first order takes over the dataset that was just offered."""
        key = (run_id, name, reading_json)
        if self._opened and run_id and self._opened.key == ("", name, reading_json):
            self._opened.key = key
        elif self._opened is None or self._opened.key != key or not run_id:
            self._opened = None
            reading = Reading.model_validate_json(reading_json)
            dataset = self.catalog.open(name, reading)
            source, options = self.catalog.own.get(name), self.options
            is_private = options.share == "private"
            if is_private and source is not None and dataset.is_dealt_by_label:
                raise RefusedError("a deal by label shows exact label counts, so it needs level 'updates'")
            if isinstance(source, Path):
                rule = self.catalog.division(reading) if dataset.is_dealt else dataset.config.node
                rule += ", joined" * dataset.config.join_files
                carry_ledgers(options.state_dir, source, name, rule, dataset.nodes)
            has_snapshots = options.snapshots and isinstance(source, Path)
            unnarrowed = cache(partial(self.catalog.unnarrowed, name, reading))
            self._opened = _Opened(
                key, reading.seed, dataset, frozenset(dataset.nodes), is_private, has_snapshots, unnarrowed
            )
        return self._opened


async def _make(node: Node, rebuilder: Rebuilder, handler: Callable[..., Any], packing: Packing) -> Made:
    task = rebuilder.task_for(node)
    if own := load_tensors(node.order.own_payloads.get(node.id, b"")):
        task = task.model_copy(update={name: own[name] for name in own if getattr(task, name, 0) is None})
        check_level(task, packing, node.options.share)  # A blank that is filled in may raise the level.
    made = handler(node, task)
    made = await made if inspect.iscoroutine(made) else made
    kind, is_wrapped = record_for(task.replies_with)
    try:
        record = kind.model_validate({"value": made} if is_wrapped else made)
    except ValidationError as error:
        cause = error.errors()[0]["msg"]
        raise FedlarkError(
            f"the task {node.order.task_kind!r} returned what its annotation does not say: {cause}"
        ) from None
    facts_json, tensors = split(record)
    tensors |= {name: packed(node, task, name, codec, tensors[name]) for name, codec in packing.up.items()}
    if node.memory:
        node.memory.save()
    await node.written()  # No reply leaves before what it stands on is on disk.
    return Made(node, facts_json, tensors)


def _declined(node: str, error: FedlarkError) -> Reply:
    kinds: dict[type, Absence] = {RefusedError: "refused", SkipError: "skipped"}
    return Reply(node, absence=kinds.get(type(error), "failed"), reason=str(error))
