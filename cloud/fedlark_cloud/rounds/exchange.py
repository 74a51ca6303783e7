"""One exchange: a task goes to nodes as an order, and their replies are checked."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, TypedDict, TypeVar

from numpy.typing import NDArray
from pydantic import ValidationError

from fedlark_cloud.rounds.checks import Layout, check_tensors
from fedlark_cloud.rounds.held import Held
from fedlark_cloud.rounds.line import Address
from fedlark_cloud.rounds.patience import GivenUpError, Wait
from fedlark_cloud.rounds.replies import Replies, Usage
from fedlark_cloud.rounds.run import Run
from fedlark_core.config.build import explain
from fedlark_core.errors import FedlarkError, UnavailableError
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.radio.csi import Setting
from fedlark_core.results import Score
from fedlark_core.tasks import Task
from fedlark_core.tensors import load_tensors, save_tensors
from fedlark_core.wire.codecs import Codec, Packing
from fedlark_core.wire.messages import Order, Reply
from fedlark_core.wire.records import context_of, join, record_for, split

R = TypeVar("R")
_MOST_FLOPS = 1e21


class Options(TypedDict, total=False):
    """How a task travels, and what a reply must be like."""

    each: Mapping[str, Mapping[str, NDArray[Any]]]
    """Arguments that differ by node: an array for each node, by the name of an argument left at None."""
    down: Mapping[str, Codec]
    """Codecs for the task's arrays and models, by name. The first model travels as its change."""
    up: Mapping[str, Codec]
    """Codecs for the reply's arrays."""
    layout: Layout
    check: Callable[[str, Any], None]
    """Is given each node and its reply as it arrives, and raises FedlarkError to reject it."""


class Exchange(Generic[R]):
    """With `held`, what the nodes already have is not charged again; with `keep`, they store the model."""

    def __init__(
        self,
        run: Run,
        address: Address,
        task: Task[R],
        nodes: Sequence[str],
        options: Options,
        held: Held | None = None,
        keep: bool = False,
        settings: Mapping[str, Setting] | None = None,
        is_plausible: Callable[[Reply], bool] = lambda reply: True,
    ) -> None:
        self.replies = Replies[R]()
        self._run, self._task, self._options, self._is_plausible = run, task, options, is_plausible
        blueprints: list[str] = []
        task_json, tensors = split(task, blueprints)
        each, packing = (
            options.get("each", {}),
            Packing(dict(options.get("down", {})), dict(options.get("up", {})), {}),
        )
        for name, codec in packing.down.items():
            if held and not packing.changes and isinstance(model := getattr(task, name, None), TrainedModel):
                packing.changes[name], packing.down[name], tensors[name] = held.change(
                    model, codec, run.places(nodes), run.initial_seed, keep and codec.feedback
                )
            else:
                tensors[name] = codec.pack(tensors[name])
        self.order = order = Order(
            run_id=run.record.id,
            reading_json=run.reading_json,
            dataset=run.roster.dataset,
            **address._asdict(),
            task_kind=type(task).__name__,
            task_json=task_json,
            payload=save_tensors(tensors),
            nodes=tuple(nodes),
            codecs_json=packing.text,
            context=context_of(tuple(blueprints)),
            settings=settings or {},
            own_payloads={
                node: save_tensors({name: own[node] for name, own in each.items() if node in own})
                for node in (nodes if each else ())
            },
        )
        self.shared_bytes = len(order.task_json.encode()) + len(order.payload) + len(order.codecs_json)
        self._held, self._is_kept, self._untold = (
            held,
            any(change.keep for change in packing.changes.values()),
            set[str](),
        )
        if held and order.context:
            untold = held.untold(order.context, run.places(nodes)).tolist()
            self._untold = {node for node, lacks in zip(nodes, untold, strict=True) if lacks}

    @property
    def context_bytes(self) -> int:
        """What the blueprints add for a node that lacked them, if any did."""
        return len(self.order.context) * bool(self._untold)

    def ask(self, nodes: Sequence[str] | None = None, is_patient: bool = False) -> Replies[R]:
        """Asks once, and adds what comes to `replies`. Nodes that have hung before are not waited for."""
        run, faults, kind = self._run, self._run.config.faults, self.order.task_kind
        order = self.order if nodes is None else replace(self.order, nodes=tuple(nodes))
        doubted = run.patience.doubted(kind)
        is_patient |= len(doubted) > (1 - faults.quorum) * len(run.summaries)
        wait = Wait(order.nodes, set() if is_patient else doubted)

        def check() -> None:
            run.check()
            wait.check()

        try:
            for reply in run.services.fleet.ask(order, faults.round_timeout_s, check):
                run.check()
                run.count_reply()
                wait.heard(reply.node)
                if reply.absence == "missing" and time.monotonic() - wait.started_s >= faults.round_timeout_s:
                    run.patience.hung(reply.node, kind)
                self.take(reply)
        except GivenUpError:
            for node in sorted(wait.waiting):
                self.replies.leave_out(run, node, "missing", "it has hung before, so it was not waited for")
        for node in sorted(self.replies):
            self.replies[node] = self.replies.pop(node)
        self._note_held(list(self.replies))
        return self.replies

    def until_quorum(self) -> Replies[R]:
        """Asks again, for as long as it takes, while too many nodes are silent."""
        replies, quorum, asked = self.replies, self._run.config.faults.quorum, len(self.order.nodes)

        def attempt() -> None:
            missing = replies.having("missing")
            if self.ask(missing or None, is_patient=bool(missing)).lacks_quorum(quorum):
                heard, needed = asked - len(replies.having("missing")), math.ceil(quorum * asked)
                raise UnavailableError(
                    f"waiting for a quorum: {heard} of {asked} nodes answer, and {needed} must"
                )

        self._run.patiently(attempt)
        return replies

    def take(self, reply: Reply) -> None:
        run, replies, node = self._run, self.replies, reply.node
        if reply.absence != "missing":
            run.patience.answered(node, self.order.task_kind)
        if reply.absence:
            replies.leave_out(run, node, reply.absence, reply.reason)
            return
        try:
            if not self._is_plausible(reply):
                raise FedlarkError(
                    f"it claims {reply.rows:,} rows of work and {reply.flops:.3g} FLOPs, far beyond its plan"
                )
            replies[node] = _checked(run, self._task, reply, self._options)
        except FedlarkError as error:
            replies.leave_out(run, node, "rejected", str(error))
        else:
            received = self.shared_bytes + len(self.order.own_payloads.get(node, b""))
            received += len(self.order.context) * (node in self._untold)
            has_tensors = bool(reply.payload)
            replies.usage[node] = Usage(
                reply.rows, reply.flops, reply.size_bytes, received, reply.epsilon, has_tensors
            )
            replies.left_out.pop(node, None)

    def _note_held(self, nodes: Sequence[str]) -> None:
        """These nodes have shown that they got the order."""
        if self._held and self.order.context:
            places = self._run.places(nodes)
            self._held.tell(self.order.context, places)
            self._held.holders[places] |= self._is_kept


def _checked(run: Run, task: Task[Any], reply: Reply, options: Options) -> Any:
    if reply.rows < 0 or not 0 <= reply.flops < _MOST_FLOPS or not 0 <= (reply.epsilon or 0) < math.inf:
        raise FedlarkError("it reported impossible rows, FLOPs or epsilon")
    value = _decoded(task, reply, options)
    if isinstance(value, Score) and value.test_rows != run.summaries[reply.node].test_rows:
        raise FedlarkError("its rows have changed since the run began")
    if check := options.get("check"):
        check(reply.node, value)
    return value


def _decoded(task: Task[Any], reply: Reply, options: Options) -> Any:
    tensors, up = load_tensors(reply.payload), options.get("up", {})
    if up:
        check_tensors(tensors, dict.fromkeys(up, ("uint8", (None,))))
        tensors |= {name: codec.unpack(tensors[name]) for name, codec in up.items()}
    check_tensors(tensors, options.get("layout", {}))
    kind, is_wrapped = record_for(task.replies_with)
    try:
        record = join(kind, reply.facts_json, tensors)
    except (ValueError, RecursionError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else str(error)
        raise FedlarkError(f"its reply is malformed ({cause})") from None
    return getattr(record, "value", None) if is_wrapped else record
