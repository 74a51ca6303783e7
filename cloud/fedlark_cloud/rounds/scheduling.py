"""The start of a round: gather channel state, draw the participants, and have the optimizer plan."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from pydantic import BaseModel

from fedlark_cloud.rounds.exchange import Address, Replies, require_enough, until_quorum
from fedlark_cloud.rounds.run import Run
from fedlark_cloud.rounds.workload import Workload
from fedlark_core.errors import FedlarkError
from fedlark_core.radio.csi import Csi
from fedlark_core.radio.planning import Links, Placement, Plan, PlanRequest
from fedlark_core.seeds import seed_for
from fedlark_core.tasks.basic import ChannelReport, ReportChannel

BASE_DEADLINE_S = 20.0
DEADLINE_SLACK = 3.0
"""With no deadline set, a stage gets at least this many times its shortest feasible time."""
_IDLE_SHARE = 0.02
_MAX_IDLE_WAITS = 200
_IDLE_PAUSE_S = 0.05


class Clock(BaseModel):
    """Where a stage stands on its way to the target, in modelled time."""

    start_s: float
    progress_left: float
    budget_s: float = 0
    """0 until the first round is planned."""
    elapsed_s: float = 0
    rounds_done: int = 0
    last_rounds_left: int | None = None
    last_round_s: float = 0
    uav_m: tuple[float, float, float] | None = None
    """Where a plan has moved the UAV."""

    @property
    def remaining_s(self) -> float:
        return self.budget_s - self.elapsed_s


@dataclass(frozen=True)
class PlannedRound:
    """A plan with what it was made from. The arrays follow `nodes`."""

    nodes: list[str]
    links: Links
    plan: Plan
    reports: Replies[ChannelReport]
    solver_s: float


def plan_round(run: Run, address: Address, workload: Workload, clock: Clock) -> PlannedRound:
    """Plans the next round. While no node has a route, the clock runs on and the channels are read again."""
    deadline_s = run.config.deadline_s
    clock.budget_s = clock.budget_s or (deadline_s or BASE_DEADLINE_S) * workload.deadline_share
    for _ in range(_MAX_IDLE_WAITS):
        reports = _read_channels(run, address, workload, clock)
        nodes, links = _participants(run, workload, clock, reports)
        if nodes:
            started_s = time.perf_counter()
            plan = _plan(run, workload, clock, nodes, links, reports)
            if plan.served.any():
                plan = workload.amend(nodes, links, plan) if workload.amend else plan
                return PlannedRound(nodes, links, plan, reports, time.perf_counter() - started_s)
        clock.elapsed_s += _IDLE_SHARE * clock.budget_s
        workload = replace(workload, stops_moving=False)  # or an outage would never end
        run.stop.wait(_IDLE_PAUSE_S)
    raise FedlarkError(f"no node has had a usable channel for {clock.elapsed_s:.3g} s of modelled time")


def _read_channels(run: Run, address: Address, workload: Workload, clock: Clock) -> Replies[ChannelReport]:
    run.say("reading channels", len(workload.step_rows))
    moved_s = min(clock.elapsed_s, clock.budget_s) if workload.stops_moving else clock.elapsed_s
    task = ReportChannel(time_s=clock.start_s + moved_s, radio=run.config.radio)
    reports = until_quorum(run, address, task, sorted(workload.step_rows))
    require_enough(run, reports, set())
    return reports


def _participants(
    run: Run, workload: Workload, clock: Clock, reports: Replies[ChannelReport]
) -> tuple[list[str], Links]:
    config = run.config
    nodes = list(reports)
    if workload.participation < 1:
        count = min(len(nodes), max(1, round(workload.participation * len(workload.step_rows))))
        # Keyed by round and node alone, so that every method meets the same draw, whoever is away.
        by_luck = sorted(nodes, key=lambda node: seed_for(config.seed, "draw", clock.rounds_done, node))
        nodes = sorted(by_luck[:count])
    sizes, cycles_per_row = workload.upload_bytes, (workload.planning or config.planning).cycles_per_row
    bits = [8 * sizes[node] for node in nodes] if isinstance(sizes, Mapping) else 8 * sizes
    return nodes, Links.from_csi(
        [Csi(reports[node].gain_bs, reports[node].gain_uav) for node in nodes],
        workload.radio or config.radio,
        config.payload_bits or bits,
        [cycles_per_row * workload.step_rows[node] for node in nodes],
    )


def _plan(
    run: Run,
    workload: Workload,
    clock: Clock,
    nodes: list[str],
    links: Links,
    reports: Replies[ChannelReport],
) -> Plan:
    planning = workload.planning or run.config.planning
    request = PlanRequest(
        links,
        remaining_progress=max(clock.progress_left, 0.0),
        remaining_s=clock.remaining_s,
        steps_per_halving=planning.steps_per_halving,
        solver=planning.solver,
        rounds_left=None if workload.rounds is None else workload.rounds - clock.rounds_done,
        steps=None if workload.steps is None else np.array([workload.steps[node] for node in nodes]),
        previous_rounds=clock.last_rounds_left,
        share_band=workload.share_band,
    )
    if workload.uav_speed_m_s:
        placement = Placement(
            np.array([reports[node].position_m or (np.nan, np.nan) for node in nodes]),
            run.config.radio.uav_position_m,
            reach_m=workload.uav_speed_m_s * clock.last_round_s,
            from_m=clock.uav_m and clock.uav_m[:2],
        )
        request = replace(request, placement=placement)

    def solve(remaining_s: float) -> Plan:
        return run.patiently(lambda: run.services.planner.plan(replace(request, remaining_s=remaining_s)))

    if run.config.deadline_s is None and not clock.rounds_done:
        hurried = solve(clock.budget_s / DEADLINE_SLACK)
        clock.budget_s = max(clock.budget_s, DEADLINE_SLACK * hurried.shortest_s) + clock.elapsed_s
    return solve(clock.remaining_s)
