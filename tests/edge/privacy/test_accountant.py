import math

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from fedlark_edge.privacy.accountant import ORDERS, Cost, affordable_steps, calibrate, gaussian

# From Google's dp-accounting 0.7.0: its RdpAccountant, and its PLDAccountant, which is nearly exact.
REFERENCE = [
    # noise multiplier, sample rate, steps, delta, RDP epsilon, PLD epsilon
    (4.0, 1, 1, 1e-5, 1.0126, 0.9263),
    (1.7, 1, 2, 1e-5, 3.8321, 3.5417),
    (1.5, 0.1, 100, 1e-5, 3.9235, 3.5359),
    (1.0, 0.01, 1000, 1e-5, 2.1014, 1.8289),
    (8.0, 0.05, 300, 1e-8, 0.5821, 0.5484),
    (0.7, 0.003, 5000, 1e-6, 4.0303, 3.354),
]


@pytest.mark.parametrize(("noise", "rate", "steps", "delta", "by_rdp", "exact"), REFERENCE)
def test_epsilon_matches_an_independent_accountant(noise, rate, steps, delta, by_rdp, exact):
    epsilon = (gaussian(noise, rate) * steps).epsilon(delta)
    assert epsilon == pytest.approx(by_rdp, rel=0.01)
    assert epsilon > exact


def test_a_large_epsilon_lies_between_the_exact_one_and_that_accountants_looser_bound():
    assert 43.4763 < (gaussian(1.0, 0.25) * 400).epsilon(1e-5) < 50.3383


@pytest.mark.parametrize("order", [1.25, 2, 3.5, 8])
def test_the_curve_is_the_renyi_divergence_by_integration(order):
    noise, rate = 1.0, 0.25

    def integrand(z):
        ratio = 1 - rate + rate * math.exp((2 * z - 1) / (2 * noise**2))
        return norm.pdf(z, scale=noise) * ratio**order

    divergence = math.log(quad(integrand, -15, 25, points=[0, order])[0]) / (order - 1)
    assert gaussian(noise, rate).rdp[ORDERS.index(order)] == pytest.approx(divergence, rel=1e-5)


@pytest.mark.parametrize(("epsilon", "steps", "rate"), [(4, 100, 0.1), (0.5, 2, 1), (20, 5000, 0.02)])
def test_calibration_spends_the_target_and_no_more(epsilon, steps, rate):
    earlier = gaussian(20.0)
    noise = calibrate(epsilon, 1e-5, earlier, steps, rate)
    assert 0.97 * epsilon < (earlier + gaussian(noise, rate) * steps).epsilon(1e-5) <= epsilon
    allowed = affordable_steps(epsilon, 1e-5, earlier, gaussian(noise, rate), 10 * steps)
    assert steps <= allowed < 1.1 * steps
    assert (earlier + gaussian(noise, rate) * (allowed + 1)).epsilon(1e-5) > epsilon


def test_a_spent_budget_allows_nothing():
    assert calibrate(1, 1e-5, gaussian(1.0)) is None
    assert affordable_steps(1, 1e-5, gaussian(1.0), gaussian(50.0), 10) == 0


def test_a_chance_of_failure_comes_out_of_delta():
    risky = gaussian(2.0) + Cost(failure=9e-6)
    assert risky.epsilon(1e-5) == pytest.approx(gaussian(2.0).epsilon(1e-6))
    assert np.isinf((risky * 2).epsilon(1e-5))
