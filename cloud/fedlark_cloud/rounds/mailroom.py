"""Many exchanges under way at once, whose replies are taken as they come."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from fedlark_cloud.rounds.exchange import Exchange
from fedlark_cloud.rounds.fleet import LiveFleet
from fedlark_cloud.rounds.patience import LEAST_WAIT_S
from fedlark_cloud.rounds.run import Run
from fedlark_core.wire.messages import Reply

_POLL_S = 0.1
_HUNG_RATIO = 10
"""At the end, a node counts as hung if it has taken this many times as long as any other reply."""


@dataclass
class _Sent:
    waiting: set[str]
    at_s: float
    cancel: Callable[[], None] = lambda: None


class Mailroom:
    """A fleet that is not live answers at once, so that only the modelled clock orders its replies."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._inbox = SimpleQueue[tuple[Exchange[Any], list[Reply]]]()
        self._sent: dict[Exchange[Any], _Sent] = {}
        self._slowest_s = LEAST_WAIT_S

    def send(self, exchange: Exchange[Any]) -> None:
        run, fleet, order = self._run, self._run.services.fleet, exchange.order
        sent = self._sent[exchange] = _Sent(set(order.nodes), time.monotonic())
        deliver = partial(lambda exchange, replies: self._inbox.put((exchange, replies)), exchange)
        if isinstance(fleet, LiveFleet):
            sent.cancel = fleet.start(order, deliver)
        else:
            deliver(list(fleet.ask(order, run.config.faults.round_timeout_s, run.check)))

    def age_s(self, exchange: Exchange[Any]) -> float:
        return time.monotonic() - self._sent[exchange].at_s if exchange in self._sent else 0.0

    def collect(self, waits: bool) -> Iterator[tuple[Exchange[Any], list[str]]]:
        """Each exchange with the nodes that it has just heard, until no reply is at hand."""
        run = self._run
        self._expire()
        while True:
            run.check()
            try:
                exchange, replies = self._inbox.get(waits, _POLL_S)
            except Empty:
                return
            waits, sent = False, self._sent.get(exchange)
            if sent and (replies := [reply for reply in replies if reply.node in sent.waiting]):
                for reply in replies:
                    sent.waiting.remove(reply.node)
                    exchange.take(reply)
                if any(reply.absence != "missing" for reply in replies):
                    self._slowest_s = max(self._slowest_s, self.age_s(exchange))
                if not sent.waiting:
                    self._sent.pop(exchange).cancel()
                yield exchange, sorted(reply.node for reply in replies)

    def close(self) -> None:
        """So that what follows does not wait for a node that has plainly hung."""
        for exchange, sent in self._sent.items():
            sent.cancel()
            for node in sent.waiting if self.age_s(exchange) > _HUNG_RATIO * self._slowest_s else ():
                self._run.patience.hung(node, exchange.order.task_kind)
        self._sent.clear()

    def _expire(self) -> None:
        timeout_s = self._run.config.faults.round_timeout_s
        for exchange, sent in self._sent.items():
            if self.age_s(exchange) < timeout_s:
                break
            for node in sent.waiting:
                self._run.patience.hung(node, exchange.order.task_kind)
            reason = f"it did not answer within {timeout_s:g} s"
            self._inbox.put(
                (exchange, [Reply(node, absence="missing", reason=reason) for node in sent.waiting])
            )
