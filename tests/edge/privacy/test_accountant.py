import numpy as np
import pytest
from opacus.accountants.analysis.rdp import compute_rdp, get_privacy_spent
from scipy.integrate import quad
from scipy.stats import binom, norm

from fedlark_edge.privacy.accountant import (
    ORDERS,
    Cost,
    affordable_steps,
    calibrate,
    changed_row_bound,
    dp_sgd_step,
    gaussian,
)

# From the PLDAccountant of Google's dp-accounting 0.7.0 under REPLACE_ONE, which is nearly exact.
REFERENCE = [
    # noise multiplier, sample rate, steps, delta, epsilon
    (8.0, 1, 1, 1e-5, 0.9263),
    (3.4, 1, 2, 1e-5, 3.5417),
    (10, 0.21, 504, 1e-5, 4.0859),
    (2.5, 0.1, 100, 1e-5, 3.378),
    (1.2, 0.01, 1000, 1e-5, 2.2058),
    (16, 0.05, 300, 1e-8, 0.5356),
    (0.8, 0.003, 5000, 1e-6, 3.0136),
    (1.0, 0.25, 400, 1e-5, 83.8508),
]


@pytest.mark.parametrize(("noise", "rate", "steps", "delta", "exact"), REFERENCE)
def test_epsilon_is_a_close_upper_bound_on_an_independent_accountants(noise, rate, steps, delta, exact):
    assert exact < (dp_sgd_step(noise, rate) * steps).epsilon(delta) < 1.16 * exact


@pytest.mark.parametrize("reach", [1, 3])
@pytest.mark.parametrize("order", [1.25, 2, 3.5, 8])
def test_the_curve_is_the_renyi_divergence_by_adaptive_integration(order, reach):
    noise, rate, drawn = 2.0 * reach, 0.25, np.arange(reach + 1)

    def density(z, way):
        return binom.pmf(drawn, reach, rate) @ norm.pdf(z, way * drawn, noise)

    moment, _ = quad(
        lambda z: (density(z, 1) / density(z, -1)) ** order * density(z, -1), -12 * noise, 20 * noise
    )
    found = dp_sgd_step(noise, rate, reach).rdp[ORDERS.index(order)]
    assert found == pytest.approx(np.log(moment) / (order - 1), rel=1e-6)


def test_a_curve_gives_the_epsilon_that_opacus_finds():
    cost = dp_sgd_step(2.0, 0.1) * 100
    assert cost.epsilon(1e-5) == pytest.approx(get_privacy_spent(orders=ORDERS, rdp=cost.rdp, delta=1e-5)[0])


@pytest.mark.parametrize(("noise", "rate"), [(10, 0.21), (1.0, 0.01), (3.0, 1.0)])
def test_the_cost_of_an_added_row_converts_upward(noise, rate):
    added = Cost(compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=ORDERS))
    integrated = slice(ORDERS.index(64))  # Above these, today's curve is itself a loose bound.
    assert (changed_row_bound(added).rdp >= dp_sgd_step(noise, rate).rdp)[integrated].all()


@pytest.mark.parametrize(("epsilon", "steps", "rate"), [(4, 100, 0.1), (0.5, 2, 1), (20, 5000, 0.02)])
def test_calibration_spends_the_target_and_no_more(epsilon, steps, rate):
    earlier = gaussian(20.0)
    step = dp_sgd_step(
        calibrate(epsilon, 1e-5, lambda noise: earlier + dp_sgd_step(noise, rate) * steps), rate
    )
    assert 0.97 * epsilon < (earlier + step * steps).epsilon(1e-5) <= epsilon
    allowed = affordable_steps(epsilon, 1e-5, earlier, step, 10 * steps)
    assert steps <= allowed < 1.1 * steps
    assert (earlier + step * (allowed + 1)).epsilon(1e-5) > epsilon


def test_a_spent_budget_allows_nothing():
    assert calibrate(1, 1e-5, lambda noise: gaussian(1.0) + gaussian(noise)) is None
    assert affordable_steps(1, 1e-5, gaussian(1.0), gaussian(50.0), 10) == 0


def test_a_chance_of_failure_comes_out_of_delta():
    risky = gaussian(2.0) + Cost(failure=9e-6)
    assert risky.epsilon(1e-5) == pytest.approx(gaussian(2.0).epsilon(1e-6))
    assert np.isinf((risky * 2).epsilon(1e-5))
