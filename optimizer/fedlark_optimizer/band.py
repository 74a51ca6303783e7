"""Divide the fleet's total bandwidth so that one more hertz is worth the same to every node."""

from dataclasses import replace

import numpy as np

from fedlark_core.arrays import Floats
from fedlark_core.radio.packets import goodput_nats, loss_exponent, sending_nats
from fedlark_core.radio.planning import Links
from fedlark_optimizer.routes import Routes, on_route
from fedlark_optimizer.vehicle import Allocation, choose_routes, operate

MAX_TRIALS = 20
LEAST_SAVING = 1e-5


def share_band(
    links: Links, cycles: Floats, round_s: float, allowed_j: Floats | float
) -> tuple[Floats, Allocation]:
    """Shares with the links' own total, which cost no more than those. Noise grows with the band."""
    share = links.band_share
    allocation, move = _try_shares(links, cycles, round_s, allowed_j)
    for _ in range(MAX_TRIALS):
        trial_share = share * np.exp(move - move.max())
        trial_share *= share.sum() / trial_share.sum()
        trial, next_move = _try_shares(replace(links, band_share=trial_share), cycles, round_s, allowed_j)
        saving = 1 - trial.energy_j / allocation.energy_j
        if saving > 0:
            share, allocation, move = trial_share, trial, next_move
        else:
            move = move / 2
        if abs(saving) < LEAST_SAVING:
            break
    return share, allocation


def _try_shares(
    links: Links, cycles: Floats, round_s: float, allowed_j: Floats | float
) -> tuple[Allocation, Floats]:
    """The allocation at the links' shares, and a Newton step in ln(share) towards equal worth."""
    routes, share, own = Routes.of(links), links.band_share, links.devices
    operation = operate(routes, cycles, round_s)
    allocation = choose_routes(routes, operation, operation.feasible & (operation.energy_j <= allowed_j))
    snr_per_w, price_w = (
        on_route(each, allocation.relayed) for each in (routes.snr_per_w, operation.price_w)
    )
    snr, down_nats = snr_per_w * allocation.p_w, np.log1p(snr_per_w * links.sender_w)
    nats = goodput_nats(snr, links.is_lossy)
    # A wider band shortens an airtime by 1 - this of its own growth, and time has a price.
    noisier = loss_exponent(sending_nats(snr) if links.is_lossy else nats)
    up_j = (allocation.p_w / own.efficiency + own.circuit_w + price_w) * routes.nat_s / nats
    down_j = (
        (own.receive_w + price_w) * links.download_bits * np.log(2) / (links.bandwidth_hz * share * down_nats)
    )
    saved_j = up_j * np.maximum(1 - noisier, 1e-12) + down_j * (1 - loss_exponent(down_nats))
    log_worth, give = np.log(saved_j / share), 1 / (2 + nats)  # worth falls about as share^-(2 + nats)
    return allocation, np.clip(give * (log_worth - np.average(log_worth, weights=give * share)), -1, 1)
