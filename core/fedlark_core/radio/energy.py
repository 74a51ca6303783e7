"""Modelled time and energy of the nodes' work and messages. Waiting costs a node nothing."""

from typing import NamedTuple

import numpy as np

from fedlark_core.arrays import Floats
from fedlark_core.radio.packets import goodput_nats, sending_nats, tries_per_packet
from fedlark_core.radio.planning import Links, Plan


class Work(NamedTuple):
    """By node."""

    cycles: Floats
    sent_bits: Floats
    received_bits: Floats


class Luck(NamedTuple):
    """What decides how often each node's packets are lost."""

    packet_bits: float
    draws: Floats


class Bill(NamedTuple):
    """By node."""

    compute_j: Floats
    uplink_j: Floats
    downlink_j: Floats
    time_s: Floats
    resent_bits: Floats

    @property
    def energy_j(self) -> Floats:
        return self.compute_j + self.uplink_j + self.downlink_j


def charge(links: Links, plan: Plan, work: Work, luck: Luck | None = None) -> Bill:
    """The cost of this work at the plan's f, p, band and route. An unserved node costs nothing.

    A node receives, computes and sends in turn:
        downlink = receive_w x received bits / (B log2(1 + gain sender_w / noise))
        compute  = cycles (kappa f^2 + static_w / f)
        uplink   = (p / efficiency + circuit_w) (airtime + the relay's delay)
    On a lossy uplink the airtime is the expected one, or with `luck` that of the packets really lost.
    """
    own, served = links.devices, plan.served
    share = np.where(served, links.band_share if plan.band_share is None else plan.band_share, 1.0)
    gain = np.where(plan.relayed, links.gain_uav if plan.gain_uav is None else plan.gain_uav, links.gain_bs)
    snr_per_w = np.where(served, gain / (links.noise_w * share), 1.0)
    cycles, sent_bits, received_bits = (np.where(served, amount, 0.0) for amount in work)
    f_hz, p_w = np.where(served, plan.f_hz, 1.0), np.where(served, plan.p_w, 1.0)

    snr, bits_per_nat, resent_bits = snr_per_w * p_w, links.bandwidth_hz * share / np.log(2), 0 * sent_bits
    if links.is_lossy and luck:
        tries = tries_per_packet(snr, np.ceil(sent_bits / luck.packet_bits), luck.draws)
        airtime_s, resent_bits = (
            tries * sent_bits / (bits_per_nat * sending_nats(snr)),
            (tries - 1) * sent_bits,
        )
    else:
        airtime_s = sent_bits / (bits_per_nat * goodput_nats(snr, links.is_lossy))
    sending_s = airtime_s + links.relay_delay_s * (plan.relayed & (sent_bits > 0))
    receiving_s = received_bits / (bits_per_nat * np.log1p(snr_per_w * links.sender_w))
    computing_s = cycles / f_hz
    return Bill(
        own.kappa * cycles * f_hz**2 + own.static_w * computing_s,
        (p_w / own.efficiency + own.circuit_w) * sending_s,
        own.receive_w * receiving_s,
        receiving_s + computing_s + sending_s,
        resent_bits,
    )
