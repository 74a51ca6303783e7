"""From what the nodes did to what it cost."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fedlark_cloud.rounds.channels import Channels
from fedlark_cloud.rounds.cost import Tally
from fedlark_cloud.rounds.replies import Usage
from fedlark_cloud.rounds.run import Run
from fedlark_core.arrays import Floats, Ints
from fedlark_core.config.limits import RANGES
from fedlark_core.config.radio import PlanningConfig
from fedlark_core.radio.energy import Luck, Work, charge
from fedlark_core.radio.planning import PlanRequest
from fedlark_core.results import Cost
from fedlark_core.seeds import generator_for


class Meter:
    """Adds up the work of some of the run's nodes."""

    def __init__(self, run: Run, places: Ints) -> None:
        self._run, self.places = run, places
        self._counts = np.zeros((len(places), 4))

    @classmethod
    def of(cls, run: Run, usage: Mapping[str, Usage]) -> "Meter":
        meter = cls(run, np.sort(run.places(usage)))
        meter.add(usage)
        return meter

    def add(self, usage: Mapping[str, Usage]) -> None:
        if usage:
            self._counts[self.places.searchsorted(self._run.places(usage))] += [
                own[:4] for own in usage.values()
            ]

    @property
    def flops(self) -> Floats:
        return self._counts[:, 1]

    @property
    def received_bytes(self) -> Floats:
        return self._counts[:, 3]

    def work(self, planning: PlanningConfig, payload_bits: float | None = None) -> Work:
        run, (rows, flops, sent_bytes, received_bytes) = self._run, self._counts.T
        counted = flops / run.devices.flops_per_cycle[self.places]
        return Work(
            counted if run.counts_flops else rows * planning.cycles_per_row,
            np.where(sent_bytes > 0, payload_bits or 8 * sent_bytes, 0.0),
            8 * received_bytes * run.counts_whole_device,
        )

    def sizes(self, is_round: bool) -> Cost:
        sent, received = (int(total) for total in self._counts[:, 2:].sum(axis=0))
        return Cost(uplink_bytes=sent * is_round, other_bytes=sent * (not is_round), downlink_bytes=received)


def luck(run: Run, places: Ints, *key: int | str) -> Luck | None:
    """Keyed by the moment and the node alone, so that all methods of a run lose the same packets."""
    radio = run.config.radio
    if not radio.packet_errors:
        return None
    return Luck(
        radio.packet_bits, generator_for(run.config.seed, "packets", *key).random(len(run.summaries))[places]
    )


def with_hovering(run: Run, cost: Cost, has_uav: bool) -> Cost:
    return cost + Cost(
        uav_j=run.config.radio.uav_hover_w * cost.time_s * (has_uav and run.counts_whole_device)
    )


def charge_outside(run: Run, tally: Tally, channels: Channels, meter: Meter) -> Cost:
    """For an exchange outside the rounds. It has no deadline. A node out of reach gets the weakest link."""
    work, planning = meter.work(run.config.planning), run.config.planning
    links = replace(
        channels.links(meter.places, admits_all=True),
        payload_bits=work.sent_bits,
        other_cycles=work.cycles,
        download_bits=work.received_bits,
    )
    links = replace(links, devices=replace(links.devices, battery_j=np.full(len(meter.places), np.inf)))
    no_steps = np.zeros(len(meter.places), np.int64)
    request = PlanRequest(
        links, 0, RANGES["remaining_s"][1], 1, rounds_left=1, steps=no_steps, objective=planning.objective
    )
    plan = run.patiently(lambda: run.services.planner.plan(request))
    bill = charge(links, plan, work, luck(run, meter.places, "outside", tally.exchanges))
    return tally.drain(bill, meter.places, len(run.summaries))
