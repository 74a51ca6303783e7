"""The local accuracies at which a node meets the deadline, at a fixed CPU speed and power."""

import numpy as np

from fedlark_core.arrays import Floats
from fedlark_optimizer.problem import Problem

LEAST_ETA, GREATEST_ETA = 1e-12, 1 - 1e-15
# Below this, exp underflows soon and W_-1 comes from its fixed point.
FAR_LOG_Z = -600.0


def eta_window(problem: Problem, f_hz: Floats, radio_s: Floats) -> tuple[Floats, Floats]:
    """Where (beta + alpha ln(1/eta)) / (1 - eta) <= deadline. An empty window has low > high.

    alpha and beta are the times of `progress` rounds that do and do not grow with ln(1/eta). With
    r = deadline / alpha and z = -r exp((beta - deadline) / alpha), the ends are -W_0(z) / r and -W_-1(z) / r.
    """
    from scipy.special import lambertw  # slow to import, and rounds with fixed steps never need it

    alpha = problem.progress * problem.cycles_per_nat / f_hz
    ratio = problem.deadline_s / alpha
    beta = problem.progress * (radio_s + problem.routes.other_cycles / f_hz)
    log_z = np.log(ratio) + (beta - problem.deadline_s) / alpha
    empty = (log_z > -1) | (ratio <= 1)
    z = -np.exp(np.clip(log_z, FAR_LOG_Z, -1 - 1e-15))
    low, high = -lambertw(z, 0).real, -lambertw(z, -1).real
    far = log_z < FAR_LOG_Z
    if far.any():
        depth = root = -log_z[far]
        for _ in range(6):
            root = np.log(root) + depth
        high[far] = root
    return (
        np.where(empty, GREATEST_ETA, np.maximum(low / ratio, LEAST_ETA)),
        np.where(empty, LEAST_ETA, np.clip(high / ratio, LEAST_ETA / 2, GREATEST_ETA)),
    )
