"""The links in the form that the solvers use, and the choice of who is relayed."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fedlark_core.arrays import Bools, Floats
from fedlark_core.radio.planning import Links

DIRECT, RELAY = 0, 1

# Stands in for a gain of zero: such a route misses every deadline, and no NaN arises.
NO_SIGNAL = 1e-50


@dataclass(frozen=True)
class Routes:
    """Arrays are (K,), or (..., 2, K) with the direct route first."""

    nat_s: Floats
    """Airtime at one nat per second per hertz: payload ln 2 / bandwidth."""
    snr_per_w: Floats
    delay_s: Floats
    """(2, 1)."""
    cycles_per_step: Floats
    f_max_hz: Floats
    p_max_w: Floats
    top_nats: Floats
    """Spectral efficiency at full power."""
    relay_slots: int
    kappa: float

    @classmethod
    def of(cls, links: Links, band_share: Floats | float = 1.0) -> "Routes":
        gains = np.empty((*links.gain_uav.shape[:-1], 2, len(links.gain_bs)))
        gains[..., DIRECT, :], gains[..., RELAY, :] = links.gain_bs, links.gain_uav
        snr_per_w = np.maximum(gains / (links.noise_w * band_share), NO_SIGNAL)
        return cls(
            np.maximum(links.payload_bits, 1.0) * (math.log(2) / (links.bandwidth_hz * band_share)),
            snr_per_w,
            np.array([[0.0], [links.relay_delay_s]]),
            np.maximum(links.cycles_per_step, 1.0),
            links.f_max_hz,
            links.p_max_w,
            np.log1p(snr_per_w * links.p_max_w),
            links.relay_slots,
            links.kappa,
        )

    def __len__(self) -> int:
        return len(self.nat_s)

    def __getitem__(self, nodes: slice) -> "Routes":
        return replace(
            self,
            nat_s=self.nat_s[nodes],
            snr_per_w=self.snr_per_w[..., nodes],
            cycles_per_step=self.cycles_per_step[nodes],
            f_max_hz=self.f_max_hz[nodes],
            p_max_w=self.p_max_w[nodes],
            top_nats=self.top_nats[..., nodes],
        )

    @property
    def fastest_upload_s(self) -> Floats:
        return self.nat_s / self.top_nats + self.delay_s

    def shortest_round_s(self, cycles: Floats) -> Floats:
        """The least time in which every node finishes, for cycles (..., 1, K)."""
        return least_worst(self.fastest_upload_s + cycles / self.f_max_hz, self.relay_slots)


def servable(links: Links) -> Bools:
    """Nodes with a direct route, and as many of those that only the UAV hears as it has slots, best first."""
    served = links.gain_bs > 0
    if not served.all():
        relay_only = np.flatnonzero(~served & (links.gain_uav > 0))
        best_first = np.argsort(-links.gain_uav[relay_only], kind="stable")
        served[relay_only[best_first[: links.relay_slots]]] = True
    return served


def least_worst(values: Floats, slots: int) -> Floats:
    """The largest of the nodes' values (..., 2, K), when the relays are picked to make it least."""
    worst: Floats = values.min(axis=-2).max(axis=-1)
    if slots >= values.shape[-1]:
        return worst
    return np.maximum(worst, np.partition(values[..., DIRECT, :], -slots - 1)[..., -slots - 1])


def pick_relays(cost: Floats, slots: int) -> Bools:
    """Relay the nodes that save most by it, at most `slots`. Costs (..., 2, K) may be infinite."""
    with np.errstate(invalid="ignore"):
        extra = cost[..., RELAY, :] - cost[..., DIRECT, :]
    relayed = extra < 0
    nodes = extra.shape[-1]
    if slots < nodes:
        rows = relayed.reshape(-1, nodes)
        left_out = extra.reshape(-1, nodes).argpartition(slots)[:, slots:]
        rows[np.arange(len(rows))[:, None], left_out] = False
    return relayed


def on_route(values: Floats, relayed: Bools) -> Floats:
    """From (..., 2, K), each node's value on the route that it takes."""
    return np.where(relayed, values[..., RELAY, :], values[..., DIRECT, :])


def least_total(cost: Floats, slots: int) -> Floats:
    """The fleet's cost under the best relay pick: infinite if that leaves a node without a route."""
    total: Floats = on_route(cost, pick_relays(cost, slots)).sum(axis=-1)
    return total
