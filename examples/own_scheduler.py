"""A scheduler: the nodes with most to learn for the time that they take, with the band split by need.

fedlark run examples/schedulers.toml --plugin examples/own_scheduler.py --seeds 5 --out compared \
  --sweep 'scheduler=[random,round-robin,best-channel,proportional-fair,quickest,loss-aware]'

Deployed, give --plugin to `fedlark cloud`, and the rest of that command to `fedlark submit`.
"""

import numpy as np

import fedlark


@fedlark.scheduler("loss-aware")
def loss_aware(view: fedlark.View) -> fedlark.Choice:
    loss = np.nan_to_num(view.history.loss, nan=1.0)  # NaN before a node's first turn
    waited = view.round - view.history.last_turn
    nodes = view.top(loss * np.sqrt(waited) / view.round_s)
    # Slower nodes get more of the band. The optimizer chooses f, p and the relays.
    need = np.sqrt(np.minimum(view.round_s[nodes], 1e3))
    total_hz = view.total_bandwidth_hz or view.bandwidth_hz * len(nodes)
    return fedlark.Choice(nodes, band_hz=total_hz * need / need.sum())
