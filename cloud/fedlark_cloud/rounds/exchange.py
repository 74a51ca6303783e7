"""One exchange: a task goes to nodes as an order, and their replies are checked."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, TypedDict, TypeVar

from numpy.typing import NDArray
from pydantic import ValidationError

from fedlark_cloud.rounds.checks import Layout, check_tensors
from fedlark_cloud.rounds.folding import FOLDED, Folding
from fedlark_cloud.rounds.held import Held
from fedlark_cloud.rounds.line import Address
from fedlark_cloud.rounds.patience import GivenUpError, Wait
from fedlark_cloud.rounds.replies import Replies, Usage
from fedlark_cloud.rounds.run import Run
from fedlark_core.arrays import Tensors
from fedlark_core.config.build import explain
from fedlark_core.errors import FedlarkError, UnavailableError
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.radio.csi import Setting
from fedlark_core.results import Score
from fedlark_core.secure.steps import refuse_unmasked
from fedlark_core.tasks import Task
from fedlark_core.tensors import load_tensors, save_tensors
from fedlark_core.wire.bundles import SUMMED, Bundle, Bundling
from fedlark_core.wire.codecs import Codec, Packing
from fedlark_core.wire.messages import Order, Reply
from fedlark_core.wire.records import context_of, join, record_for, split

R = TypeVar("R")
_MOST_FLOPS = 1e21
_FEWEST_BUNDLED = 16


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
    """With `held`, what the nodes already have is not charged again; with `keep`, they store the model.

    With `folding`, the replies' updates go to it as they arrive.
    """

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
        is_plausible: Callable[[str, int, float], bool] = lambda node, rows, flops: True,
        folding: Folding | None = None,
    ) -> None:
        if run.config.aggregation.secure:
            refuse_unmasked(task, options.get("up", {}))
        self.replies = Replies[R]()
        self._run, self._task, self._options, self._is_plausible = run, task, options, is_plausible
        self._folding, self._layout = folding, options.get("layout", {})
        self._summing = folding.summing if folding and "check" not in options else None
        self._kind, self._is_wrapped = record_for(task.replies_with)
        self._is_score = issubclass(self._kind, Score)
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
        order = self.order if nodes is None else replace(self.order, nodes=tuple(nodes))
        if len(order.nodes) >= _FEWEST_BUNDLED and not self._options.get("up"):
            order = replace(order, bundling_json=Bundling(summing=self._summing).model_dump_json())
        if singly := self._gather(order, is_patient):
            self._gather(replace(order, nodes=tuple(sorted(singly)), bundling_json=""), is_patient)
        ordered = {node: self.replies[node] for node in sorted(self.replies)}
        self.replies.clear()
        self.replies.update(ordered)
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
        run, node = self._run, reply.node
        if reply.absence != "missing":
            run.patience.answered(node, self.order.task_kind)
        if reply.absence:
            self.replies.leave_out(run, node, reply.absence, reply.reason)
            return
        try:
            self._check_work(node, reply.rows, reply.flops, reply.epsilon)
            value = self._value(node, reply.facts_json, self._tensors(reply.payload))
            self._check_and_fold(node, value)
        except FedlarkError as error:
            self.replies.leave_out(run, node, "rejected", str(error))
        else:
            work = reply.rows, reply.flops, reply.size_bytes, reply.epsilon, bool(reply.payload)
            self._accept(node, value, *work)

    def _gather(self, order: Order, is_patient: bool) -> list[str]:
        """Returns the nodes of faulty bundles, which must be asked singly to find the one at fault."""
        run, faults, kind, singly = self._run, self._run.config.faults, order.task_kind, list[str]()
        doubted = run.patience.doubted(kind)
        is_patient |= len(doubted) > (1 - faults.quorum) * len(run.summaries)
        wait = Wait(order.nodes, set() if is_patient else doubted)

        def check() -> None:
            run.check()
            wait.check()

        try:
            for reply in run.services.fleet.ask(order, faults.round_timeout_s, check):
                run.check()
                run.record.answered += len(reply.others)
                run.count_reply()
                wait.heard(reply.nodes)
                if reply.absence == "missing" and time.monotonic() - wait.started_s >= faults.round_timeout_s:
                    run.patience.hung(reply.node, kind)
                if not reply.others:
                    self.take(reply)
                elif not self._take_bundle(reply):
                    singly += reply.nodes
        except GivenUpError:
            for node in sorted(wait.waiting):
                self.replies.leave_out(run, node, "missing", "it has hung before, so it was not waited for")
        for node in singly if not order.bundling_json else ():
            self.replies.leave_out(run, node, "rejected", "it replied in a bundle that is malformed")
        return singly

    def _take_bundle(self, reply: Reply) -> bool:
        """False, with nothing taken, if any part of it is faulty."""
        nodes, values = reply.nodes, []
        try:
            bundle, stacked = Bundle.from_bytes(reply.payload, len(nodes))
            folded = {SUMMED: FOLDED} if bundle.total is not None and self._summing else {}
            layout = {name: (kind, (None, *shape)) for name, (kind, shape) in self._layout.items()}
            check_tensors(stacked, {name: own for name, own in layout.items() if name not in folded})
            work = list(zip(bundle.rows.tolist(), bundle.flops.tolist(), bundle.epsilon, strict=True))
            for i, node in enumerate(nodes):
                self._check_work(node, *work[i])
                tensors = {name: each[i, ...] for name, each in stacked.items()} if stacked else {}
                values.append(self._value(node, bundle.facts_json[i], tensors | folded))
            if self._folding and folded:
                self._folding.add_sum(nodes, bundle)
        except FedlarkError:
            return False
        for node, value, facts_json, (rows, flops, epsilon) in zip(
            nodes, values, bundle.facts_json, work, strict=True
        ):
            self._run.patience.answered(node, self.order.task_kind)
            try:
                if not folded:
                    self._check_and_fold(node, value)
            except FedlarkError as error:
                self.replies.leave_out(self._run, node, "rejected", str(error))
            else:
                size_bytes = bundle.tensor_bytes + len(facts_json.encode())
                self._accept(node, value, rows, flops, size_bytes, epsilon, bundle.tensor_bytes > 0)
        return True

    def _check_work(self, node: str, rows: int, flops: float, epsilon: float | None) -> None:
        if not self._is_plausible(node, rows, flops):
            raise FedlarkError(f"it claims {rows:,} rows of work and {flops:.3g} FLOPs, far beyond its plan")
        if rows < 0 or not 0 <= flops < _MOST_FLOPS or not 0 <= (epsilon or 0) < math.inf:
            raise FedlarkError("it reported impossible rows, FLOPs or epsilon")

    def _tensors(self, payload: bytes) -> Tensors:
        tensors, up = load_tensors(payload), self._options.get("up", {})
        if up:
            check_tensors(tensors, dict.fromkeys(up, ("uint8", (None,))))
            tensors |= {name: codec.unpack(tensors[name]) for name, codec in up.items()}
        check_tensors(tensors, self._layout)
        return tensors

    def _value(self, node: str, facts_json: str, tensors: Tensors) -> Any:
        try:
            record = join(self._kind, facts_json, tensors)
        except (ValueError, RecursionError) as error:
            cause = explain(error) if isinstance(error, ValidationError) else str(error)
            raise FedlarkError(f"its reply is malformed ({cause})") from None
        if self._is_wrapped:
            return getattr(record, "value", None)
        if self._is_score and vars(record)["test_rows"] != self._run.summaries[node].test_rows:
            raise FedlarkError("its rows have changed since the run began")
        return record

    def _check_and_fold(self, node: str, value: Any) -> None:
        if check := self._options.get("check"):
            check(node, value)
        if self._folding:
            self._folding.add(node, value)

    def _accept(
        self,
        node: str,
        value: R,
        rows: int,
        flops: float,
        sent: int,
        epsilon: float | None,
        has_tensors: bool,
    ) -> None:
        replies, order = self.replies, self.order
        received = self.shared_bytes + len(order.own_payloads.get(node, b""))
        received += len(order.context) * (node in self._untold)
        replies[node], replies.usage[node] = value, Usage(rows, flops, sent, received, epsilon, has_tensors)
        replies.left_out.pop(node, None)

    def _note_held(self, nodes: Sequence[str]) -> None:
        """These nodes have shown that they got the order."""
        if self._held and self.order.context:
            places = self._run.places(nodes)
            self._held.tell(self.order.context, places)
            self._held.holders[places] |= self._is_kept
