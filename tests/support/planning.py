"""Solved instances, random fleets, and the model's equations written out apart from the solvers."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline

from fedlark_core.config.radio import RadioConfig
from fedlark_core.radio.devices import Devices
from fedlark_core.radio.planning import Links

CASES = {
    case["name"]: case
    for case in json.loads(Path(__file__).with_name("optimizer-cases.json").read_text())["cases"]
}


def random_links(seed, most_nodes=8):
    """Nodes that differ a hundredfold and more in channel, payload and work."""
    generator = np.random.default_rng(seed)
    nodes = int(generator.integers(1, most_nodes + 1))

    def spread(low, high, count=nodes):
        return 10 ** generator.uniform(low, high, count)

    gains_and_work = spread(-14, -10), spread(-14, -10), spread(4, 6.5), spread(5, 7.5)
    limits = {"f_max_hz": spread(8.5, 9.5), "p_max_w": spread(-2, 0)}
    radio = RadioConfig(
        relay_slots=int(generator.integers(0, nodes + 1)),
        relay_delay_s=float(generator.choice([0, spread(-3, -0.5, None)])),
    )
    return Links.of(*gains_and_work, radio, Devices.of(nodes, kappa=spread(-29, -27, None), **limits))


def whole_devices(seed, most_nodes=8):
    """Like `random_links`, with every part of the device, some pinned speeds and powers, and losses."""
    links, generator = random_links(seed, most_nodes), np.random.default_rng([seed, 1])
    own, nodes = links.devices, len(links.gain_bs)

    def spread(low, high, share=0.85):
        return 10 ** generator.uniform(low, high, nodes) * (generator.random(nodes) < share)

    devices = replace(
        own,
        f_min_hz=own.f_max_hz * np.minimum(spread(-2, 0.2), 1),
        p_min_w=own.p_max_w * np.minimum(spread(-2, 0.5, 0.3), 1),
        kappa=spread(-29, -27, 1),
        static_w=spread(-3, 0),
        efficiency=spread(-1, 0, 1),
        circuit_w=spread(-3, 0),
        receive_w=spread(-2, 0),
    )
    links = replace(
        links,
        devices=devices,
        download_bits=spread(4, 6.5),
        other_cycles=spread(5, 8),
        band_share=spread(-0.5, 0.5, 1),
        is_lossy=seed % 3 == 0,
        wait_s=float(spread(-4, -2)[0]),
    )
    best_snr = np.minimum(links.gain_bs, links.gain_uav) * own.p_max_w / (links.noise_w * links.band_share)
    return replace(links, least_snr=float(best_snr.min() * generator.choice([0, 0.5])))


@cache
def _best_goodput():
    """ln(bits a second and hertz) by ln(SNR), from a plain search over the rate at each SNR."""
    log_snr = np.linspace(-25, 25, 2001)
    snr, low, high = np.exp(log_snr), np.full(2001, -30.0), np.full(2001, 4.0)

    def log_goodput(log_rate):
        return log_rate - np.expm1(np.exp(log_rate) * np.log(2)) / snr

    for _ in range(90):
        left, right = (2 * low + high) / 3, (low + 2 * high) / 3
        rising = log_goodput(left) < log_goodput(right)
        low, high = np.where(rising, left, low), np.where(rising, high, right)
    return CubicSpline(log_snr, log_goodput(low))


def _snr_per_w(links, relayed):
    return np.where(relayed, links.gain_uav, links.gain_bs) / (links.noise_w * links.band_share)


def _radio_cost(links, relayed, p_w):
    own, snr_per_w, band_hz = links.devices, _snr_per_w(links, relayed), links.bandwidth_hz * links.band_share
    snr = snr_per_w * p_w
    efficiency = np.exp(_best_goodput()(np.log(snr))) if links.is_lossy else np.log1p(snr) / np.log(2)
    up_s = links.payload_bits / (band_hz * efficiency) + links.relay_delay_s * np.asarray(relayed)
    down_s = links.download_bits / (band_hz * np.log2(1 + snr_per_w * links.sender_w))
    return (
        p_w / own.efficiency + own.circuit_w
    ) * up_s + own.receive_w * down_s, up_s + down_s + links.wait_s


def round_cost(links, relayed, f_hz, p_w, cycles):
    """Each node's (joules, seconds), for these cycles of steps."""
    own, cycles, (radio_j, radio_s) = (
        links.devices,
        cycles + links.other_cycles,
        _radio_cost(links, relayed, p_w),
    )
    return radio_j + own.kappa * cycles * f_hz**2 + own.static_w * cycles / f_hz, radio_s + cycles / f_hz


def searched_energy_j(links, relayed, cycles, round_s):
    """Each node's least energy by a search on its power; infinite where it cannot finish."""
    own, all_cycles = links.devices, cycles + links.other_cycles
    spare_s = round_s - all_cycles / own.f_max_hz
    feasible = _radio_cost(links, relayed, own.p_max_w)[1] <= spare_s
    least_w = np.maximum(
        np.maximum(own.p_min_w, links.least_snr / _snr_per_w(links, relayed)), 1e-9 * own.p_max_w
    )
    low, high = np.broadcast_arrays(np.log(least_w), np.log(own.p_max_w) + 0 * spare_s)

    def energy_j(log_w):
        radio_s = _radio_cost(links, relayed, np.exp(log_w))[1]
        needed_hz = all_cycles / np.maximum(round_s - radio_s, 1e-30)
        f_hz = np.maximum(
            needed_hz, np.clip(np.cbrt(own.static_w / own.kappa / 2), own.f_min_hz, own.f_max_hz)
        )
        return np.where(
            radio_s <= spare_s, round_cost(links, relayed, f_hz, np.exp(log_w), cycles)[0], np.inf
        )

    for _ in range(40):
        left, right = (low + high) / 2 - (high - low) / 1000, (low + high) / 2 + (high - low) / 1000
        rising = energy_j(left) < energy_j(right)
        low, high = np.where(rising, low, left), np.where(rising, right, high)
    return np.where(feasible, energy_j(high), np.inf)
