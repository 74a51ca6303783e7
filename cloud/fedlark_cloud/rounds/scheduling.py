"""The start of a round: the scheduler picks nodes, they report their channels, and the optimizer plans."""

import time
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress, count

import numpy as np

from fedlark_cloud.rounds.channels import NO_ROUTE, Channels
from fedlark_cloud.rounds.choices import Pins, checked
from fedlark_cloud.rounds.clock import Clock
from fedlark_cloud.rounds.cost import Tally
from fedlark_cloud.rounds.demand import closing_bill, request_for, unpaid, with_work
from fedlark_cloud.rounds.line import Address, Line
from fedlark_cloud.rounds.view import History, Radios, View
from fedlark_cloud.rounds.workload import Workload, by_node
from fedlark_core.arrays import Bools, Tensors
from fedlark_core.config.methods import SCHEDULERS, settings_of
from fedlark_core.errors import FedlarkError
from fedlark_core.radio.planning import Links, Placement, Plan, arrays_of
from fedlark_core.results import Cost
from fedlark_core.seeds import generator_for

DEADLINE_SLACK = 3.0
"""With no deadline set, a stage gets at least this many times its shortest feasible time."""
IDLE_SHARE = 0.02
MAX_IDLE_WAITS = 200
IDLE_PAUSE_S = 0.05
FLAT = "its battery cannot pay for a round"
NO_ROUND_PAID = "no node's battery can pay for one round: raise devices.battery_j"
STOPPED_FLAT = "{} stopped after round {}: the batteries were flat."
_MOST_PICKS = 4


class AllFlatError(Exception):
    """No node can pay for another round, so the loop is over."""


@dataclass(frozen=True)
class PlannedRound:
    """A plan with what it was made from. The arrays follow `nodes`."""

    nodes: list[str]
    links: Links
    plan: Plan
    channels: Channels
    dropped: dict[str, str]
    waiting: Cost
    """Of the channel reports, and of any time in which no node could be served."""
    solver_s: float


@dataclass
class Scheduling:
    """Of one round. It brings `state`, the scheduler's own, up to date."""

    line: Line
    address: Address
    workload: Workload
    clock: Clock
    tally: Tally
    history: History
    state: Tensors
    _dropped: dict[str, str] = field(default_factory=dict)
    _solver_s: float = 0.0

    def plan(self) -> PlannedRound:
        """While no node can be served, the clock runs on and the channels are read again."""
        run, clock, waiting, stops_moving = self.line.run, self.clock, Cost(), self.workload.stops_moving
        for _ in range(MAX_IDLE_WAITS):
            moved_s = min(clock.elapsed_s, clock.budget_s) if stops_moving else clock.elapsed_s
            channels = Channels(run, self.address, clock.start_s + moved_s, self.workload.uses_uav)
            found = self._attempt(channels)
            waiting += channels.settle(self.tally)
            if found:
                return PlannedRound(*found, channels, self._dropped, waiting, self._solver_s)
            clock.elapsed_s += IDLE_SHARE * clock.budget_s
            waiting, stops_moving = waiting + Cost(time_s=IDLE_SHARE * clock.budget_s), False
            run.stop.wait(IDLE_PAUSE_S)
        cause = f", or the scheduler {self._name!r} has picked none" if self.workload.scheduler else ""
        raise FedlarkError(
            f"no node has had a usable channel for {clock.elapsed_s:.3g} s of modelled time{cause}"
        )

    def _attempt(self, channels: Channels) -> tuple[list[str], Links, Plan] | None:
        """If a node that was picked cannot be served, the scheduler picks again without it."""
        run, everyone, tally = self.line.run, self.workload.step_rows, self.tally
        self._dropped = {node: FLAT for node, reason in tally.dropped.items() if reason == FLAT}
        for picks in count(1):
            available = np.zeros(len(run.nodes), bool)
            available[run.places(everyone)], available[run.places(self._dropped)] = True, False
            state = {name: values.copy() for name, values in self.state.items()}
            if not (available.any() and (pins := self._pick(available, channels, state)).nodes):
                break
            is_sample = len(pins.nodes) < available.sum()
            channels.read(pins.nodes, needs_quorum=not is_sample)
            links, plan = self._planned(pins, channels)
            is_flat = unpaid(links, plan)
            for i in np.flatnonzero(~plan.served).tolist():
                self._dropped[pins.nodes[i]] = (
                    FLAT if is_flat[i] else channels.absent.get(pins.nodes[i], NO_ROUTE)
                )
            if plan.served.all() or (plan.served.any() and (picks >= _MOST_PICKS or not is_sample)):
                self.state.clear()
                self.state.update(state)
                return pins.nodes, links, plan
            if picks == _MOST_PICKS:
                radios = self._radios(available, channels)
                for node in compress(run.nodes, available & (radios.snr == 0)):
                    self._dropped.setdefault(node, channels.absent.get(node, NO_ROUTE))
        tally.dropped |= self._dropped
        if all(self._dropped.get(node) == FLAT for node in everyone):
            raise AllFlatError
        return None

    @property
    def _name(self) -> str:
        return str(getattr(self.workload.scheduler, "__name__", self.workload.scheduler))

    @property
    def _count(self) -> int:
        return self.line.run.wanted_nodes(self.workload.participation, len(self.workload.step_rows))

    def _pick(self, available: Bools, channels: Channels, state: Tensors) -> Pins:
        run, clock, scheduler, settings = self.line.run, self.clock, self.workload.scheduler, None
        if scheduler is None:
            return checked(run, available, available, channels.relay_slots)
        if isinstance(scheduler, str):
            settings = settings_of(scheduler, run.config, SCHEDULERS)
            scheduler = SCHEDULERS[scheduler].function
        devices, spent_j = run.devices[np.arange(len(available))], self.line.spent_j
        view = View(
            round=clock.rounds_done + 1,
            nodes=list(run.nodes),
            available=available.copy(),
            count=self._count,
            rows=run.row_counts[:, 0].copy(),
            devices=replace(devices, battery_j=np.maximum(devices.battery_j - spent_j, 0)),
            spent_j=spent_j,
            history=self.history.model_copy(deep=True),
            luck=generator_for(run.config.seed, "draw", clock.rounds_done).random(len(available)),
            bandwidth_hz=run.config.radio.bandwidth_hz,
            total_bandwidth_hz=run.config.radio.total_bandwidth_hz,
            relay_slots=channels.relay_slots,
            remaining_s=clock.remaining_s,
            settings=settings,
            state=state,
            _read=partial(self._radios, available, channels),
        )
        answer = scheduler(view)
        try:
            for name in state:
                state[name] = np.asarray(state[name])
                if state[name].dtype.kind not in "biuf":
                    raise FedlarkError(f"must keep only numbers in its state, which {name!r} is not")
            return checked(run, answer, available, channels.relay_slots)
        except FedlarkError as error:
            raise FedlarkError(f"the scheduler {self._name!r} {error}") from None

    def _radios(self, available: Bools, channels: Channels) -> Radios:
        run, workload, clock = self.line.run, self.workload, self.clock
        nodes, places = list(compress(run.nodes, available)), np.flatnonzero(available)
        if not channels.is_asked[places].all():
            channels.read(nodes, needs_quorum=True)
        links = with_work(
            self.line, workload, clock, nodes, channels.links(places, run.equal_band_hz(self._count))
        )
        return Radios.of(links, by_node(workload.steps or clock.last_steps, nodes), available)

    def _planned(self, pins: Pins, channels: Channels) -> tuple[Links, Plan]:
        line, run, workload, clock = self.line, self.line.run, self.workload, self.clock
        links = with_work(
            line, workload, clock, pins.nodes, channels.links(pins.places, pins.band_hz, workload.admits_all)
        )
        clock.closing_s = float(closing_bill(line, workload, pins.nodes, links).time_s.max())
        links = replace(pins.applied(links), wait_s=float(channels.bill()[1].time_s.max(initial=0)))
        request = request_for(line, workload, clock, pins.nodes, links)
        if workload.uav_speed_m_s:
            radio = run.config.radio
            placement = Placement(
                channels.position_m[pins.places],
                radio.uav_position_m,
                workload.uav_speed_m_s * clock.last_round_s,
                clock.uav_m and clock.uav_m[:2],
                radio.relay_exponent,
                radio.blocked_gain,
            )
            request = replace(request, placement=placement)

        def solve(remaining_s: float) -> Plan:
            started_s = time.perf_counter()
            plan = run.patiently(lambda: run.services.planner.plan(replace(request, remaining_s=remaining_s)))
            self._solver_s += time.perf_counter() - started_s
            return plan

        if run.config.deadline_s is None and not clock.rounds_done:
            hurried = solve(clock.remaining_s / DEADLINE_SLACK)
            clock.budget_s += max(DEADLINE_SLACK * hurried.shortest_s - clock.remaining_s, 0)
        plan = solve(clock.remaining_s)
        for values in arrays_of(plan).values():  # Only a scheduler may choose, since its choice is checked.
            values.flags.writeable = False
        return links, plan
