"""One step of an asynchronous server, as a method sees it."""

from dataclasses import astuple, dataclass, field, replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from fedlark_cloud.rounds.channels import plan_of
from fedlark_cloud.rounds.checks import norm, oversized
from fedlark_cloud.rounds.metering import with_hovering
from fedlark_cloud.rounds.pool import Landing, Pool
from fedlark_cloud.rounds.round import Settled, plan_record
from fedlark_cloud.rounds.scheduling import NO_ROUND_PAID, STOPPED_FLAT
from fedlark_core.arrays import Float32s
from fedlark_core.config.model import Recipe
from fedlark_core.errors import RefusedError
from fedlark_core.learning.trained_model import TrainedModel
from fedlark_core.results import Cost, RoundChannel


class Arrival(NamedTuple):
    node: str
    update: Float32s
    staleness: int
    """The server's steps since the node was sent its model."""


@dataclass
class Buffer:
    _pool: Pool
    metrics: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        clock = self._pool.clock
        self.workload, self.number = self._pool.workload, clock.rounds_done + 1
        self.rounds_left = (self.workload.rounds or 1) - clock.rounds_done
        self.is_last = self.rounds_left <= 1
        self._started_s, self._landings = clock.elapsed_s, list[Landing]()

    def fill(self, model: TrainedModel, recipe: Recipe) -> list[Arrival]:
        """The next updates to arrive. Meanwhile, each node that starts trains this model."""
        pool, run, landings = self._pool, self._pool.line.run, self._landings
        run.say("training", pool.buffer)
        while len(landings) < pool.buffer:
            if (landing := pool.next_arrival(model, recipe)) is None:
                if not (landings or pool.line.tallies.total("rounds")):
                    raise RefusedError(NO_ROUND_PAID)
                pool.tally.notes.append(STOPPED_FLAT.format(pool.tally.method, self.number))
                self.is_last = True
                break
            landings.append(landing)
            run.count_reply()
        parameters = slice(model.parameter_count)
        norms = {str(i): norm(own.reply.update[parameters]) for i, own in enumerate(landings)}
        steps = {str(i): own.flight.setting.steps for i, own in enumerate(landings)}
        bad = oversized(norms, steps, norm(model.weights[parameters]))
        pool.dropped |= {landings[int(i)].flight.node: reason for i, reason in bad.items()}
        good = [own for i, own in enumerate(landings) if str(i) not in bad]
        arrivals = [
            Arrival(own.flight.node, own.reply.update, self.number - 1 - own.flight.version) for own in good
        ]
        if arrivals:
            self.metrics["staleness"] = fmean(arrival.staleness for arrival in arrivals)
        if fits := [own.reply.monitor for own in good if own.reply.monitor is not None]:
            self.metrics |= dict(zip(model.blueprint.monitored, np.mean(fits, axis=0).tolist(), strict=True))
        return arrivals

    def settle(self) -> Settled:
        pool, run, clock = self._pool, self._pool.line.run, self._pool.clock
        if self.is_last:
            pool.abandon()
        clock.last_rounds_left, clock.last_round_s = self.rounds_left, clock.elapsed_s - self._started_s
        if run.config.deadline_s is None:
            clock.budget_s -= min(clock.remaining_s, 0)
        flights = dict(sorted({own.flight.node: own.flight for own in self._landings}.items()))
        f_hz, p_w, relayed, steps, eta = np.reshape(
            [astuple(own.setting) for own in flights.values()], (-1, 5)
        ).T
        plan = replace(plan_of(f_hz, p_w, relayed, f_hz > 0), steps=steps, eta=float(eta.max(initial=0)))
        channel = RoundChannel(
            gain_bs={node: own.gains[0] for node, own in flights.items()},
            gain_uav={node: own.gains[1] for node, own in flights.items()},
            position_m={node: own.position_m for node, own in flights.items() if own.position_m},
        )
        radio = run.config.radio
        has_uav = bool(self.workload.uses_uav and radio.relay_slots and any(channel.gain_uav.values()))
        settled = Settled(
            with_hovering(run, pool.cost + Cost(time_s=clock.last_round_s), has_uav),
            plan_record(
                list(flights), plan, 0 * f_hz + pool.band_hz / radio.bandwidth_hz, radio.bandwidth_hz
            ),
            *(channel, pool.is_late and run.config.deadline_s is not None, pool.solver_s, {}, pool.dropped),
        )
        pool.cost, pool.dropped, pool.solver_s, pool.is_late = Cost(), {}, 0.0, False
        return settled
