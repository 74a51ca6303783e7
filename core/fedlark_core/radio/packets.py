"""Lossy uplinks. Rates are in nats a second and hertz.

Each packet meets a Rayleigh fade of its own around the reported gain. It is lost if the faded channel cannot
carry the rate r, which has probability 1 - exp(-(e^r - 1) / SNR), and is then sent again. A sender takes the
rate that delivers most, for which SNR = r e^r.
"""

import numpy as np

from fedlark_core.arrays import Floats


def sending_nats(snr: Floats) -> Floats:
    from scipy.special import lambertw  # slow to import, and most runs lose no packet

    rate: Floats = lambertw(snr).real
    return rate


def loss_exponent(rate: Floats) -> Floats:
    """At the SNR for which this rate is best, a packet arrives with probability exp(-this)."""
    rate = np.maximum(rate, 1e-300)
    return -np.expm1(-rate) / rate


def goodput_nats(snr: Floats, is_lossy: bool) -> Floats:
    """What arrives, on average."""
    if not is_lossy:
        return np.log1p(snr)
    rate = sending_nats(snr)
    return rate * np.exp(-loss_exponent(rate))


def tries_per_packet(snr: Floats, packets: Floats, luck: Floats) -> Floats:
    """The mean over each node's packets. `luck` is uniform, so a worse channel never needs fewer tries."""
    from scipy.stats import nbinom

    packets = np.maximum(packets, 1)
    lost: Floats = nbinom.ppf(luck, packets, np.exp(-loss_exponent(sending_nats(snr))))
    return 1 + np.maximum(lost, 0) / packets
