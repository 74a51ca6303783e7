"""One exchange: a task goes to nodes as an order, and their replies are checked."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict, TypeVar, Unpack

from numpy.typing import NDArray
from pydantic import ValidationError

from fedlark_cloud.rounds.checks import Layout, check_tensors
from fedlark_cloud.rounds.run import Run
from fedlark_core.config.build import explain
from fedlark_core.errors import FedlarkError, RefusedError, UnavailableError
from fedlark_core.radio.csi import Setting
from fedlark_core.results import Score
from fedlark_core.tasks import Task
from fedlark_core.tensors import load_tensors, save_tensors
from fedlark_core.wire.codecs import Codec, codecs_text
from fedlark_core.wire.messages import Absence, Order, Reply
from fedlark_core.wire.records import join, record_for, split

R = TypeVar("R")
MAX_REASON_CHARS = 500


class Options(TypedDict, total=False):
    """How a task travels, and what a reply must be like."""

    each: Mapping[str, Mapping[str, NDArray[Any]]]
    """Arguments that differ by node: an array for each node, by the name of an argument left at None."""
    down: Mapping[str, Codec]
    """Codecs for the task's arrays and models, by name."""
    up: Mapping[str, Codec]
    """Codecs for the reply's arrays. What one drops is added to the node's next reply."""
    layout: Layout
    check: Callable[[str, Any], None]
    """Is given each node and its reply as it arrives, and raises FedlarkError to reject it."""


class Address(NamedTuple):
    """Where in a run an exchange stands. The fields are those of an order."""

    method: str
    stage: str
    round: int = 0
    exchange: int = 0
    safe_exchange: int = 0


class Usage(NamedTuple):
    rows: int
    size_bytes: int
    epsilon: float | None
    has_tensors: bool


class Replies(dict[str, R]):
    """The good replies in node order, so that nothing depends on who answered first."""

    def __init__(self) -> None:
        self.left_out: dict[str, tuple[Absence, str]] = {}
        self.usage: dict[str, Usage] = {}

    def having(self, *absences: Absence) -> list[str]:
        return sorted(node for node, (absence, _) in self.left_out.items() if absence in absences)

    def lacks_quorum(self, quorum: float) -> bool:
        """Whether too many nodes are silent. One that declines or replies badly has still been heard."""
        asked = len(self) + len(self.left_out)
        return asked - len(self.having("missing")) < quorum * asked

    def first_reason(self, *absences: Absence) -> str:
        node = min(self.having(*absences) if absences else self.left_out)
        return f"node {node!r}: {self.left_out[node][1]}"

    def at_least_one(self, what: str) -> "Replies[R]":
        """With no reply at all the method cannot go on, but the run's other methods may."""
        if not self:
            raise RefusedError(f"no node took part in {what}; {self.first_reason()}")
        return self

    def leave_out(self, run: Run, node: str, absence: Absence, reason: str) -> None:
        entry = absence, " ".join(reason[:MAX_REASON_CHARS].split())
        self.pop(node, None)
        self.usage.pop(node, None)
        if self.left_out.get(node) != entry:
            self.left_out[node] = entry
            for observer in run.services.observers:
                observer.node_left_out(run.record.id, node, *entry)


def exchange(
    run: Run,
    address: Address,
    task: Task[R],
    nodes: Sequence[str],
    options: Options,
    replies: Replies[R],
    settings: Mapping[str, Setting] | None = None,
    most_rows: Callable[[str], float] = lambda node: math.inf,
) -> None:
    """Asks once, and adds what comes to `replies`."""
    task_json, tensors = split(task)
    each, down = options.get("each", {}), options.get("down", {})
    order = Order(
        run_id=run.record.id,
        reading_json=run.reading_json,
        dataset=run.roster.dataset,
        **address._asdict(),
        task_kind=type(task).__name__,
        task_json=task_json,
        payload=save_tensors(tensors | {name: codec.pack(tensors[name]) for name, codec in down.items()}),
        nodes=tuple(nodes),
        codecs_json=codecs_text(down, options.get("up", {})),
        settings=settings or {},
        own_payloads={
            node: save_tensors({name: own[node] for name, own in each.items() if node in own})
            for node in (nodes if each else ())
        },
    )
    for reply in run.services.fleet.ask(order, run.config.faults.round_timeout_s, run.check):
        run.check()
        run.count_reply()
        if reply.absence:
            replies.leave_out(run, reply.node, reply.absence, reply.reason)
            continue
        try:
            if reply.rows > most_rows(reply.node):
                raise FedlarkError(f"it claims {reply.rows:,} rows of work, far beyond its plan")
            replies[reply.node] = _checked(run, task, reply, options)
        except FedlarkError as error:
            replies.leave_out(run, reply.node, "rejected", str(error))
        else:
            replies.usage[reply.node] = Usage(
                reply.rows, reply.size_bytes, reply.epsilon, bool(reply.payload)
            )
            replies.left_out.pop(reply.node, None)
    for node in sorted(replies):
        replies[node] = replies.pop(node)


def until_quorum(
    run: Run, address: Address, task: Task[R], nodes: Sequence[str], **options: Unpack[Options]
) -> Replies[R]:
    """Asks again, for as long as it takes, while too many nodes are silent."""
    replies, quorum = Replies[R](), run.config.faults.quorum

    def attempt() -> None:
        exchange(run, address, task, replies.having("missing") or nodes, options, replies)
        if replies.lacks_quorum(quorum):
            heard, needed = len(nodes) - len(replies.having("missing")), math.ceil(quorum * len(nodes))
            raise UnavailableError(
                f"waiting for a quorum: {heard} of {len(nodes)} nodes answer, and {needed} must"
            )

    run.patiently(attempt)
    return replies


def require_enough(run: Run, replies: Replies[Any], faulty: set[str]) -> None:
    """Raises if no node is willing, or if so many are faulty that the fault must be the run's own.

    `faulty` gathers the nodes whose latest reply was bad, since a round may ask only a few.
    """
    if not replies and 0 < len(replies.left_out) == len(replies.having("refused")):
        raise RefusedError(replies.first_reason())
    bad = replies.having("failed", "rejected")
    faulty.difference_update(replies)
    faulty.update(bad)
    fleet_size = len(run.summaries)
    if bad and fleet_size - len(faulty) < run.config.faults.quorum * fleet_size:
        cause = replies.first_reason("failed", "rejected")
        raise FedlarkError(f"{len(faulty)} of {fleet_size} nodes failed, such as {cause}")


def _checked(run: Run, task: Task[Any], reply: Reply, options: Options) -> Any:
    if reply.rows < 0 or not 0 <= (reply.epsilon or 0) < math.inf:
        raise FedlarkError("it reported impossible rows or epsilon")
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
    if isinstance(record, Score) and record.test_rows != run.summaries[reply.node].test_rows:
        raise FedlarkError("its rows have changed since the run began")
    value = getattr(record, "value", None) if is_wrapped else record
    if check := options.get("check"):
        check(reply.node, value)
    return value
