"""The nodes' channels at one moment, read only as far as they are needed, and their links."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from fedlark_cloud.rounds.cost import Tally
from fedlark_cloud.rounds.exchange import Exchange
from fedlark_cloud.rounds.line import Address
from fedlark_cloud.rounds.replies import Replies, require_enough
from fedlark_cloud.rounds.run import Run
from fedlark_core.arrays import Floats, Ints
from fedlark_core.radio.energy import Bill, Work, charge
from fedlark_core.radio.planning import Links, Plan
from fedlark_core.results import Cost, RoundChannel
from fedlark_core.tasks.basic import ChannelReport, ReportChannel, read_reports

NO_ROUTE = "no route can serve it"


class Channels:
    """Its arrays follow the run's nodes, and hold a gain of 0 for a node that has not reported."""

    def __init__(self, run: Run, address: Address, time_s: float, uses_uav: bool = True) -> None:
        self._run, self._address = run, address
        self._task = ReportChannel(time_s=time_s, radio=run.config.radio)
        self.relay_slots = run.config.radio.relay_slots if uses_uav else 0
        count = len(run.summaries)
        self.gain_bs, self.gain_uav, self.position_m = (
            np.zeros(count),
            np.zeros(count),
            np.full((count, 2), np.nan),
        )
        self.is_asked, self._sent_bytes, self._request_bytes = np.zeros(count, bool), np.zeros(count), 0
        self._is_owed = np.zeros(count, bool)
        self.absent: dict[str, str] = {}
        """Why a node that was asked has no report."""
        self.has_silent_nodes = False

    def request(self, nodes: Sequence[str]) -> Exchange[ChannelReport]:
        self.is_asked[self._run.places(nodes)] = True
        exchange = Exchange(self._run, self._address, self._task, nodes, {})
        self._request_bytes = exchange.shared_bytes
        return exchange

    def read(self, nodes: Sequence[str], needs_quorum: bool) -> None:
        """Asks those that have not been asked. For a quorum of `nodes`, the silent are asked again."""
        is_known = (self._sent_bytes > 0 if needs_quorum else self.is_asked)[self._run.places(nodes)].tolist()
        if unknown := [node for node, known in zip(nodes, is_known, strict=True) if not known]:
            self._run.say("reading channels", len(unknown))
            exchange = self.request(unknown)
            needs_quorum &= len(nodes) - len(unknown) < self._run.config.faults.quorum * len(nodes)
            replies = exchange.until_quorum() if needs_quorum else exchange.ask()
            require_enough(self._run, replies, set())
            self.absent |= {node: reason for node, (_, reason) in replies.left_out.items()}
            self.has_silent_nodes |= bool(replies.having("missing"))
            self.take(replies, list(replies))

    def take(self, reports: Replies[ChannelReport], nodes: Sequence[str]) -> None:
        places, values = self._run.places(nodes), read_reports(reports[node] for node in nodes)
        self.gain_bs[places], self.gain_uav[places], self.position_m[places] = *values.T[:2], values[:, 2:]
        self._sent_bytes[places] = [reports.usage[node].size_bytes for node in nodes]
        self._is_owed[places] = self._run.counts_whole_device
        for node in self.absent.keys() & nodes:
            del self.absent[node]

    def links(self, places: Ints, band_hz: ArrayLike | None = None, admits_all: bool = False) -> Links:
        """With no work yet. With `admits_all`, a node with no direct route gets the weakest usable."""
        run, radio = self._run, self._run.config.radio
        band_hz = run.equal_band_hz(len(places)) if band_hz is None else band_hz
        links = Links.of(
            *(self.gain_bs[places], self.gain_uav[places] * bool(self.relay_slots), 0, 0),
            *(radio, run.devices[places]),
            band_share=np.divide(band_hz, radio.bandwidth_hz),
            least_snr=run.outage_snr * run.counts_whole_device,
        ).above(run.outage_snr)
        if admits_all:
            links = replace(links, gain_bs=np.maximum(links.gain_bs, links.weakest_gain(run.outage_snr)))
        return replace(links, relay_slots=self.relay_slots)

    @property
    def has_uav(self) -> bool:
        return bool(self.relay_slots and self.gain_uav.any())

    def bill(self) -> tuple[Ints, Bill]:
        """Of the reports that have not been settled. They go before any plan."""
        places = np.flatnonzero(self._is_owed)
        work = Work(
            np.zeros(len(places)),
            8 * self._sent_bytes[places],
            np.full(len(places), 8.0 * self._request_bytes),
        )
        return places, unplanned_bill(self.links(places, admits_all=True), work)

    def settle(self, tally: Tally) -> Cost:
        if not self._is_owed.any():
            return Cost()
        places, bill = self.bill()
        self._is_owed[:] = False
        sizes = Cost(
            other_bytes=int(self._sent_bytes[places].sum()), downlink_bytes=len(places) * self._request_bytes
        )
        return tally.drain(bill, places, len(self.is_asked)) + sizes

    def record(self, nodes: Sequence[str]) -> RoundChannel:
        places = self._run.places(nodes)
        positions = zip(nodes, self.position_m[places].tolist(), strict=True)
        return RoundChannel(
            gain_bs=dict(zip(nodes, self.gain_bs[places].tolist(), strict=True)),
            gain_uav=dict(zip(nodes, self.gain_uav[places].tolist(), strict=True)),
            position_m={node: (x_m, y_m) for node, (x_m, y_m) in positions if x_m == x_m},
        )


def unplanned_bill(links: Links, work: Work) -> Bill:
    """At full speed and power, on the better route. It is infinitely slow for a node with none."""
    served, own = np.maximum(links.gain_bs, links.gain_uav) > 0, links.devices
    plan = plan_of(own.f_max_hz, own.p_max_w, links.gain_uav > links.gain_bs, served)
    bill = charge(links, plan, work)
    return bill._replace(time_s=np.where(served, bill.time_s, np.inf))


def plan_of(f_hz: Floats, p_w: Floats, relayed: ArrayLike, served: ArrayLike) -> Plan:
    """Enough of a plan to charge by."""
    relayed, served = np.asarray(relayed, bool), np.asarray(served, bool)
    return Plan(1.0, np.zeros(len(f_hz), np.int64), f_hz, p_w, relayed, served, 0.0, 1, False, 0.0, 0.0)
