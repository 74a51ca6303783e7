"""The links in the form that the solvers use, and the choice of who is relayed."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedlark_core.arrays import Bools, Floats
from fedlark_core.radio.packets import goodput_nats
from fedlark_core.radio.planning import Links, arrays_of
from fedlark_optimizer.rates import cheapest_nats

DIRECT, RELAY = 0, 1

# Stands in for a gain of zero: such a route misses every deadline, and no NaN arises.
NO_SIGNAL = 1e-50
_SNR_SLACK = 1 - 1e-12


@dataclass(frozen=True)
class Routes:
    """Arrays are (K,), or (..., 2, K) with the direct route first. Rates are in nats a second and hertz."""

    nat_s: Floats
    """Airtime at a rate of one: payload ln 2 / bandwidth."""
    snr_per_w: Floats
    delay_weight: Floats
    """The relay's delay over `nat_s`."""
    fixed_s: Floats
    """What no choice shortens: that delay, the download and the wait."""
    download_j: Floats
    cycles_per_step: Floats
    other_cycles: Floats
    cheap_hz: Floats
    """The speed at which a cycle costs least. Nothing is gained by going slower."""
    f_max_hz: Floats
    p_min_w: Floats
    p_max_w: Floats
    cheap_nats: Floats
    """Likewise, the rate at which an upload costs least."""
    top_nats: Floats
    """The rate at full power."""
    kappa: Floats
    static_w: Floats
    efficiency: Floats
    circuit_w: Floats
    battery_j: Floats
    relay_slots: int
    is_lossy: bool
    has_unequal_draws: bool
    """Whether a node's CPU and radio differ in what they draw at no speed."""

    @classmethod
    def of(cls, links: Links) -> "Routes":
        own, is_lossy = links.devices, links.is_lossy
        gains = np.empty((*links.gain_uav.shape[:-1], 2, len(links.gain_bs)))
        gains[..., DIRECT, :], gains[..., RELAY, :] = links.gain_bs, links.gain_uav
        snr_per_w = gains / (links.noise_w * links.band_share)
        snr_per_w[snr_per_w * own.p_max_w < links.least_snr * _SNR_SLACK] = 0
        snr_per_w = np.maximum(snr_per_w, NO_SIGNAL)
        bit_s = math.log(2) / (links.bandwidth_hz * links.band_share)
        nat_s, delay_s = np.maximum(links.payload_bits, 1.0) * bit_s, np.array([[0.0], [links.relay_delay_s]])
        download_s = links.download_bits * bit_s / np.log1p(snr_per_w * links.sender_w)
        top_nats = goodput_nats(snr_per_w * own.p_max_w, is_lossy)
        cheap_nats = goodput_nats(np.maximum(snr_per_w * own.p_min_w, links.least_snr), is_lossy)
        if own.circuit_w.any():
            worth = own.circuit_w * own.efficiency * snr_per_w
            cheap_nats = np.maximum(cheap_nats, cheapest_nats(worth, delay_s / nat_s, top_nats, is_lossy))
        return cls(
            nat_s,
            snr_per_w,
            delay_s / nat_s,
            delay_s + download_s + links.wait_s,
            own.receive_w * download_s,
            np.maximum(links.cycles_per_step, 1.0),
            links.other_cycles,
            np.minimum(np.maximum(np.cbrt(own.static_w / (2 * own.kappa)), own.f_min_hz), own.f_max_hz),
            own.f_max_hz,
            own.p_min_w,
            own.p_max_w,
            np.minimum(cheap_nats, top_nats),
            top_nats,
            own.kappa,
            own.static_w,
            own.efficiency,
            own.circuit_w,
            own.battery_j,
            links.relay_slots,
            is_lossy,
            bool((own.static_w != own.circuit_w).any()),
        )

    def __len__(self) -> int:
        return len(self.nat_s)

    def __getitem__(self, nodes: slice) -> "Routes":
        parts: dict[str, Any] = {name: values[..., nodes] for name, values in arrays_of(self).items()}
        return replace(self, **parts)

    @property
    def fastest_radio_s(self) -> Floats:
        """All of a round but its computing, at full power."""
        return self.nat_s / self.top_nats + self.fixed_s

    def cycles(self, steps: Floats) -> Floats:
        """At least one, so that a round which only uploads needs no case of its own."""
        return np.maximum(steps * self.cycles_per_step + self.other_cycles, 1.0)

    def fastest_round_s(self, cycles: Floats) -> Floats:
        """On each route, for cycles (..., 1, K)."""
        return self.fastest_radio_s + cycles / self.f_max_hz


def servable(links: Links) -> Bools:
    """Nodes with a direct route, and as many of those that only the UAV hears as it has slots, best first."""
    weakest = np.maximum(links.weakest_gain(links.least_snr * _SNR_SLACK), 5e-324)
    served: Bools = links.gain_bs >= weakest
    if not served.all():
        relay_only = np.flatnonzero(~served & (links.gain_uav >= weakest))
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
