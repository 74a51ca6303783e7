"""Divide the fleet's total bandwidth so that one more hertz is worth the same to every node."""

import numpy as np

from fedlark_core.arrays import Floats
from fedlark_core.radio.planning import Links
from fedlark_optimizer.routes import Routes, on_route
from fedlark_optimizer.vehicle import Allocation, choose_routes, operate

MAX_TRIALS = 20
LEAST_SAVING = 1e-5


def share_band(links: Links, cycles: Floats, round_s: float) -> tuple[Floats, Allocation]:
    """Shares that average 1 and cost no more than equal ones. Noise grows with the band."""
    share = np.ones(len(cycles))
    allocation, move = _try_shares(links, share, cycles, round_s)
    for _ in range(MAX_TRIALS):
        trial_share = share * np.exp(move - move.max())
        trial_share /= trial_share.mean()
        trial, next_move = _try_shares(links, trial_share, cycles, round_s)
        saving = 1 - trial.energy_j / allocation.energy_j
        if saving > 0:
            share, allocation, move = trial_share, trial, next_move
        else:
            move = move / 2
        if abs(saving) < LEAST_SAVING:
            break
    return share, allocation


def _try_shares(links: Links, share: Floats, cycles: Floats, round_s: float) -> tuple[Allocation, Floats]:
    """The allocation at these shares, and a Newton step in ln(share) towards equal worth."""
    routes = Routes.of(links, share)
    operation = operate(routes, cycles, round_s)
    allocation = choose_routes(routes, operation, operation.feasible)
    nats = np.log1p(on_route(routes.snr_per_w, allocation.relayed) * allocation.p_w)
    # A wider band shortens the airtime by this share of its own growth, and time has a price.
    shortening = np.maximum(1 + np.expm1(-nats) / nats, 1e-12)
    second_j = allocation.p_w + on_route(operation.price_w, allocation.relayed)
    log_worth = np.log(second_j * routes.nat_s / nats * shortening / share)
    give = 1 / (2 + nats)  # worth falls about as share^-(2 + nats)
    return allocation, np.clip(give * (log_worth - np.average(log_worth, weights=give * share)), -1, 1)
