"""What a faster upload costs in power. Rates are those delivered, in nats a second and hertz.

With s(u) the SNR that rate u needs, and w the relay's delay over the airtime at a rate of one, a second
more of airtime saves u s' - s + w u^2 s' of radiated power, in units of noise over gain: its worth.
"""

from typing import NamedTuple

import numpy as np

from fedlark_core.arrays import Floats
from fedlark_core.radio.packets import loss_exponent

# Newton's method converges quadratically, so the error left is about the square of this.
LAST_STEP = 1e-4
MAX_NEWTON_STEPS = 60
# Below this rate u + expm1(-u) loses its digits, and its series takes over.
SERIES_BELOW_NATS = 1e-4
_INVERSION_STEPS = 4
_MOST_NATS = 500.0


class Curve(NamedTuple):
    """The worth is e^lead times `curve`, where `lead` is the rate sent."""

    lead: Floats
    curve: Floats
    growth: Floats
    """The derivative of ln(worth) in the delivered rate."""
    is_lossy: bool

    def snr(self) -> Floats:
        return self.lead * np.exp(self.lead) if self.is_lossy else np.expm1(self.lead)


def radio_curve(nats: Floats, delay_weight: Floats, is_lossy: bool) -> Curve:
    delay_term = delay_weight * nats
    if not is_lossy:
        decay = np.expm1(-nats)
        curve = _bend(nats, decay) + delay_term * nats
        return Curve(nats, curve, 1 + (2 * delay_term - decay) / curve, False)
    # The rate sent is r, and u = r exp(-q(r)). Then s = r e^r, and s' = s / (u q).
    nats = np.minimum(nats, _MOST_NATS)
    rate = nats * np.exp(loss_exponent(nats + 1 - np.exp(-np.e * nats)))
    for _ in range(_INVERSION_STEPS):
        exponent = loss_exponent(rate)
        rate = rate * np.exp((np.log(nats / rate) + exponent) / (1 + exponent - np.exp(-rate)))
    exponent = loss_exponent(rate)
    rest, exponent_slope = _bend(rate, np.expm1(-rate)) / rate, (np.exp(-rate) - exponent) / rate
    bending = (1 - exponent_slope * rest / exponent) * rate / (1 - rate * exponent_slope)
    growth = (bending * (1 + delay_term) + 2 * delay_term) / (nats * (rest + delay_term))
    return Curve(rate, rate * (rest + delay_term) / exponent, growth, True)


def cheapest_nats(worth: Floats, delay_weight: Floats, top_nats: Floats, is_lossy: bool) -> Floats:
    """The rate up to `top_nats` at which airtime has this worth, as when it must pay for the circuit."""
    worth = np.maximum(worth, 1e-200)
    level = np.log(worth)
    # Both bounds lie above the root, from where Newton's method in ln(rate) comes straight down.
    nats: Floats = np.minimum(np.minimum(np.sqrt(2 * worth), 1 + np.log1p(worth)), top_nats)
    for _ in range(MAX_NEWTON_STEPS):
        radio = radio_curve(nats, delay_weight, is_lossy)
        step = (level - radio.lead - np.log(radio.curve)) / (radio.growth * nats)
        before, nats = nats, np.minimum(nats * np.exp(step), top_nats)
        if np.abs(nats / before - 1).max() < LAST_STEP:
            break
    return nats


def _bend(nats: Floats, decay: Floats) -> Floats:
    """u + expm1(-u), given its second term."""
    if nats.min() >= SERIES_BELOW_NATS:
        return nats + decay
    small = np.minimum(nats, SERIES_BELOW_NATS)
    return np.where(
        nats < SERIES_BELOW_NATS, small * small * (1 / 2 - small * (1 / 6 - small / 24)), nats + decay
    )
