"""Modelled time and energy of a round. Downlink, idle power and the UAV's own energy are left out."""

import numpy as np

from fedlark_core.arrays import Floats
from fedlark_core.radio.planning import Links, Plan


def charge(links: Links, plan: Plan, cycles: Floats, bits: Floats) -> tuple[Floats, Floats]:
    """Each node's (energy_j, time_s) for the work that it really did, at the plan's f, p and route.

    time = cycles / f + radio, and energy = kappa cycles f^2 + p radio, where
    radio = bits / (B log2(1 + gain p / noise)), plus the relay's delay. An unserved node costs nothing.
    """
    share = 1.0 if plan.band_share is None else np.where(plan.served, plan.band_share, 1.0)
    gain_uav = links.gain_uav if plan.gain_uav is None else plan.gain_uav
    snr = np.where(plan.relayed, gain_uav, links.gain_bs) * plan.p_w / (links.noise_w * share)
    rate_bps = np.where(plan.served, links.bandwidth_hz * share * np.log1p(snr) / np.log(2), np.inf)
    radio_s = bits / rate_bps + links.relay_delay_s * (plan.relayed & (bits > 0))
    compute_s = cycles / np.where(plan.served, plan.f_hz, np.inf)
    return links.kappa * cycles * plan.f_hz**2 + plan.p_w * radio_s, compute_s + radio_s
