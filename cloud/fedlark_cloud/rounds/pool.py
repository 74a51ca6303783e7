"""Asynchronous training: a pool of nodes at work, in which each that finishes is replaced at once.

In simulation an update arrives when the modelled clock reaches its end. From a live fleet it arrives when it
really does, and the clock moves up to its modelled end. Work under way is part of each checkpoint, and is
ordered again after a crash.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, groupby
from typing import Any, NamedTuple

import numpy as np

from fedlark_cloud.rounds.channels import NO_ROUTE, Channels, plan_of
from fedlark_cloud.rounds.checks import plausible_work
from fedlark_cloud.rounds.clock import Clock
from fedlark_cloud.rounds.cost import Tally
from fedlark_cloud.rounds.demand import request_for, unpaid, with_work
from fedlark_cloud.rounds.exchange import Exchange
from fedlark_cloud.rounds.held import Held
from fedlark_cloud.rounds.line import Line
from fedlark_cloud.rounds.mailroom import Mailroom
from fedlark_cloud.rounds.metering import Meter, luck
from fedlark_cloud.rounds.patience import LEAST_WAIT_S
from fedlark_cloud.rounds.replies import Replies, require_enough
from fedlark_cloud.rounds.round import training_options
from fedlark_cloud.rounds.scheduling import FLAT, IDLE_PAUSE_S, IDLE_SHARE, MAX_IDLE_WAITS
from fedlark_cloud.rounds.workload import Workload
from fedlark_core.arrays import Float32s
from fedlark_core.config.model import Recipe
from fedlark_core.config.privacy import LEVELS
from fedlark_core.errors import FedlarkError
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.radio.csi import Setting
from fedlark_core.radio.energy import Bill, Work, charge
from fedlark_core.radio.planning import Links, Plan
from fedlark_core.results import Cost
from fedlark_core.seeds import generator_for
from fedlark_core.tasks.basic import ChannelReport, Train, Update
from fedlark_core.wire.records import State, context_of


class Flight(NamedTuple):
    """One node's work under way."""

    node: str
    turn: int
    """Counts the orders to train."""
    exchange: int
    version: int
    """The server's steps before it was sent the model."""
    start_s: float
    setting: Setting
    gains: tuple[float, float]
    position_m: tuple[float, float] | None
    context_bytes: int


class Flights(State):
    """What of the pool is checkpointed."""

    turns: int = 0
    draws: int = 0
    flights: list[Flight] = []
    versions: list[int] = []
    models: Float32s | None = None
    """The weights of those versions."""


class Landing(NamedTuple):
    end_s: float
    flight: Flight
    reply: Update
    meter: Meter
    bill: Bill


@dataclass
class Pool:
    line: Line
    stage: str
    workload: Workload
    clock: Clock
    tally: Tally
    stored: Flights
    size: int
    """The nodes at work at once."""
    buffer: int
    """The updates of one server step."""
    cost: Cost = field(default_factory=Cost)
    """Since the last step, less the time."""
    dropped: dict[str, str] = field(default_factory=dict)
    solver_s: float = 0.0
    is_late: bool = False

    def __post_init__(self) -> None:
        stored = self.stored
        self._mail, self._everyone = Mailroom(self.line.run), sorted(self.workload.step_rows)
        self._flights = {flight.node: flight for flight in stored.flights}
        self._models = dict(zip(stored.versions, () if stored.models is None else stored.models, strict=True))
        self._reporting: dict[str, tuple[Exchange[ChannelReport], Channels]] = {}
        self._landed: dict[str, Landing] = {}
        self._resting: dict[str, bool] = {}
        """Nodes that could not work at this moment, and whether they were silent."""
        self._must_resend = bool(self._flights)

    def next_arrival(self, model: TrainedModel, recipe: Recipe) -> Landing | None:
        """Keeps the pool full, with this model for those that start. None once every battery is flat."""
        self._model, self._recipe, idle_waits = model, recipe, 0
        self._models[self.clock.rounds_done] = model.weights
        if self._must_resend:
            self._must_resend = False
            for _, flights in groupby(sorted(self._flights.values(), key=_turn), _turn):
                self._order(list(flights))
        while True:
            has_drawn = self._draw()
            for exchange, nodes in self._mail.collect(
                waits=not (has_drawn or self._landed) and self._is_busy
            ):
                (self._land if exchange.order.task_kind == Train.__name__ else self._start)(exchange, nodes)
            if self._landed and not has_drawn:
                return self._arrive(min(self._landed.values(), key=lambda own: (own.end_s, own.flight.node)))
            if not (has_drawn or self._is_busy):
                if all(self.tally.dropped.get(node) == FLAT for node in self._everyone):
                    return None
                idle_waits += self._wait(idle_waits)

    def store(self) -> int:
        """Brings `stored` up to date. Returns the first exchange that a crash would repeat."""
        stored, flights = self.stored, list(self._flights.values())
        stored.flights, stored.versions = flights, sorted({flight.version for flight in flights})
        self._models = {version: self._models[version] for version in stored.versions}
        stored.models = np.stack(list(self._models.values())) if flights else None
        return min((flight.exchange for flight in flights), default=self.line.tallies.total("exchanges"))

    def abandon(self) -> None:
        """Charges the work that is still under way, as planned, for the share of its time that has passed."""
        run = self.line.run
        for flight in self._flights.values():
            links = with_work(self.line, self.workload, self.clock, [flight.node], self._links(flight))
            cycles = flight.setting.steps * links.cycles_per_step + links.other_cycles
            bill = self._bill(flight, Work(cycles, links.payload_bits, links.download_bits))
            share = np.clip((self.clock.elapsed_s - flight.start_s) / bill.time_s, 0, 1)
            self._spend(
                self.tally.drain(
                    Bill(*(share * part for part in bill)), run.places([flight.node]), len(run.summaries)
                )
            )
        self._flights.clear()

    def close(self) -> None:
        self._mail.close()

    @property
    def band_hz(self) -> float:
        return self.line.run.equal_band_hz(self.size)

    @property
    def _is_busy(self) -> bool:
        return bool(self._flights or self._reporting)

    def _draw(self) -> bool:
        """Asks for the channels of idle nodes, at random. One that is slow to report holds no place."""
        run, stored = self.line.run, self.stored
        reporting = sum(self._mail.age_s(exchange) < LEAST_WAIT_S for exchange, _ in self._reporting.values())
        if (wanted := self.size - len(self._flights) - reporting) <= 0:
            return False
        flat = {node for node, reason in self.tally.dropped.items() if reason == FLAT}
        away = {*self._flights, *self._reporting, *self._resting, *flat}
        idle = [node for node in self._everyone if node not in away]
        doubted = run.patience.doubted()
        if not (idle := [node for node in idle if node not in doubted] or ([] if self._is_busy else idle)):
            return False
        stored.draws += 1
        picks = generator_for(run.config.seed, "pool", stored.draws).choice(
            len(idle), min(wanted, len(idle)), replace=False
        )
        address = self.line.address(self.stage, stored.turns + 1)
        channels = Channels(run, address, self.clock.start_s + self.clock.elapsed_s, self.workload.uses_uav)
        exchange = channels.request([idle[index] for index in sorted(picks)])
        self._reporting |= dict.fromkeys(exchange.order.nodes, (exchange, channels))
        self._mail.send(exchange)
        return True

    def _start(self, exchange: Exchange[ChannelReport], heard: list[str]) -> None:
        """Plans the nodes that have reported, within the relay slots that those at work leave free."""
        line, run, clock = self.line, self.line.run, self.clock
        for node in heard:
            _, channels = self._reporting.pop(node)
        if not (nodes := self._good(exchange, heard)[: max(self.size - len(self._flights), 0)]):
            return
        channels.take(exchange.replies, nodes)
        reports = channels.settle(self.tally)
        self._spend(reports)
        links = with_work(line, self.workload, clock, nodes, channels.links(run.places(nodes), self.band_hz))
        slots = links.relay_slots - sum(flight.setting.relayed for flight in self._flights.values())
        links = replace(links, relay_slots=slots, wait_s=reports.time_s)
        request = request_for(line, self.workload, clock, nodes, links)
        turns_left = math.ceil((request.rounds_left or 1) * self.buffer / self.size)
        started_s = time.perf_counter()
        request = replace(request, rounds_left=turns_left, turn_share=self.size / len(self._everyone))
        plan = run.patiently(lambda: run.services.planner.plan(request))
        self.solver_s, self.is_late = (
            self.solver_s + time.perf_counter() - started_s,
            self.is_late or plan.late,
        )
        for i in np.flatnonzero(~plan.served).tolist():
            self._rest(nodes[i], FLAT if unpaid(links, plan)[i] else NO_ROUTE, is_silent=False)
        if plan.served.any():
            self._launch(nodes, plan, channels, clock.elapsed_s + reports.time_s)

    def _launch(self, nodes: list[str], plan: Plan, channels: Channels, start_s: float) -> None:
        line, seen = self.line, channels.record(nodes)
        self.stored.turns += 1
        context, places = context_of((self._model.blueprint.text,)), line.run.places(nodes)
        context_bytes = (len(context) * line.held.untold(context, places)).tolist()
        line.held.tell(context, places[plan.served])
        when = self.stored.turns, line.tallies.total("exchanges"), self.clock.rounds_done, start_s
        flights = [
            Flight(
                *(node, *when, plan.setting(i), (seen.gain_bs[node], seen.gain_uav[node])),
                *(seen.position_m.get(node), context_bytes[i]),
            )
            for i, node in compress(enumerate(nodes), plan.served)
        ]
        self.tally.exchanges += 1
        self._flights |= {flight.node: flight for flight in flights}
        self._order(flights)

    def _order(self, flights: Sequence[Flight]) -> None:
        run, first, monitor = self.line.run, flights[0], self.line.run.config.monitor
        model = self._model.with_weights(self._models[first.version])
        options = training_options(self.workload, monitor)
        options["layout"] = {**options["layout"], "update": (np.float32, model.weights.shape)}
        settings = {flight.node: flight.setting for flight in flights}
        address = self.line.address(self.stage, first.turn)._replace(exchange=first.exchange)
        task, told = Train(model=model, recipe=self._recipe, monitor=monitor), Held.of(len(run.summaries))
        told.tell(context_of((model.blueprint.text,)), run.places(settings))
        is_plausible = plausible_work(run.summaries, self.workload, settings)
        self._mail.send(
            Exchange(run, address, task, list(settings), options, told, False, settings, is_plausible)
        )

    def _land(self, exchange: Exchange[Update], heard: list[str]) -> None:
        run, good = self.line.run, self._good(exchange, heard)
        for node in set(heard).difference(good):
            del self._flights[node]
        for node in good:
            flight, usage = self._flights[node], exchange.replies.usage[node]
            meter = Meter.of(
                run, {node: usage._replace(received_bytes=usage.received_bytes + flight.context_bytes)}
            )
            bill = self._bill(flight, meter.work(run.config.planning, run.config.payload_bits))
            self._landed[node] = Landing(
                flight.start_s + float(bill.time_s[0]), flight, exchange.replies.pop(node), meter, bill
            )

    def _arrive(self, landing: Landing) -> Landing:
        del self._landed[landing.flight.node], self._flights[landing.flight.node]
        self.clock.elapsed_s = max(self.clock.elapsed_s, landing.end_s)
        self._resting.clear()
        spent = self.tally.drain(landing.bill, landing.meter.places, len(self.line.run.summaries))
        self._spend(spent + landing.meter.sizes(is_round=True))
        self.tally.level, self.tally.sent_plain_tensors = (
            max(self.tally.level, "updates", key=LEVELS.index),
            True,
        )
        return landing

    def _good(self, exchange: Exchange[Any], heard: list[str]) -> list[str]:
        """Those of the nodes that answered well. The others rest."""
        latest = Replies[Any]()
        for node in heard:
            if absence := exchange.replies.left_out.get(node):
                latest.left_out[node] = absence
                self._rest(node, absence[1], is_silent=absence[0] == "missing")
            else:
                latest[node] = None
        if exchange.order.task_kind == Train.__name__ and not (latest.having("refused") and self._is_busy):
            require_enough(self.line.run, latest, self.line.faulty)
        return list(latest)

    def _rest(self, node: str, reason: str, is_silent: bool) -> None:
        self.dropped[node] = self.tally.dropped[node] = reason
        self._resting[node] = is_silent

    def _wait(self, idle_waits: int) -> int:
        """Nobody can work. Silence is waited out in real time, and bad channels on the modelled clock."""
        run, clock, is_silent = self.line.run, self.clock, any(self._resting.values())
        self._resting.clear()
        if is_silent:
            run.wait("waiting for a node that answers")
            return 0
        if idle_waits >= MAX_IDLE_WAITS:
            raise FedlarkError(f"no node has been able to work for {clock.elapsed_s:.3g} s of modelled time")
        clock.elapsed_s += IDLE_SHARE * clock.budget_s
        run.stop.wait(IDLE_PAUSE_S)
        return 1

    def _spend(self, cost: Cost) -> None:
        self.cost += cost.model_copy(update={"time_s": 0.0})

    def _links(self, flight: Flight) -> Links:
        run = self.line.run
        devices, share = run.devices[run.places([flight.node])], self.band_hz / run.config.radio.bandwidth_hz
        return Links.of(
            [flight.gains[0]], [flight.gains[1]], 0, 0, run.config.radio, devices, band_share=share
        )

    def _bill(self, flight: Flight, work: Work) -> Bill:
        run, own = self.line.run, flight.setting
        plan = plan_of(np.array([own.f_hz]), np.array([own.p_w]), [own.relayed], [True])
        return charge(self._links(flight), plan, work, luck(run, run.places([flight.node]), flight.turn))


def _turn(flight: Flight) -> int:
    return flight.turn
