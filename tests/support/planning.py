"""Solved instances, random fleets, and the model's equations written out apart from the solvers."""

import json
from pathlib import Path

import numpy as np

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

    return Links(
        gain_bs=spread(-14, -10),
        gain_uav=spread(-14, -10),
        payload_bits=spread(4, 6.5),
        cycles_per_step=spread(5, 7.5),
        f_max_hz=spread(8.5, 9.5),
        p_max_w=spread(-2, 0),
        relay_slots=int(generator.integers(0, nodes + 1)),
        relay_delay_s=float(generator.choice([0, spread(-3, -0.5, None)])),
        kappa=float(spread(-29, -27, None)),
        bandwidth_hz=1e6,
        noise_w=4e-15,
    )


def round_cost(links, relayed, f_hz, p_w, cycles):
    """Each node's (joules, seconds)."""
    gain = np.where(relayed, links.gain_uav, links.gain_bs)
    radio_s = links.payload_bits / (links.bandwidth_hz * np.log2(1 + gain * p_w / links.noise_w))
    radio_s = radio_s + links.relay_delay_s * np.asarray(relayed)
    return p_w * radio_s + links.kappa * cycles * f_hz**2, radio_s + cycles / f_hz


def searched_energy_j(links, relayed, cycles, round_s):
    """Each node's least energy by ternary search on its airtime; infinite where it cannot finish."""
    gain = np.where(relayed, links.gain_uav, links.gain_bs)
    usable_s = round_s - links.relay_delay_s * np.asarray(relayed)
    low = links.payload_bits / (links.bandwidth_hz * np.log2(1 + gain * links.p_max_w / links.noise_w))
    high = usable_s - cycles / links.f_max_hz
    feasible, high = low <= high, np.maximum(low, high)

    def energy_j(airtime_s):
        p_w = (2 ** (links.payload_bits / links.bandwidth_hz / airtime_s) - 1) * links.noise_w / gain
        return round_cost(links, relayed, cycles / (usable_s - airtime_s), p_w, cycles)[0]

    for _ in range(60):
        left, right = (2 * low + high) / 3, (low + 2 * high) / 3
        falling = energy_j(left) > energy_j(right)
        low, high = np.where(falling, left, low), np.where(falling, high, right)
    return np.where(feasible, energy_j(low), np.inf)
