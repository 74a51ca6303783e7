"""The built-in schedulers. Each picks `view.count` nodes, and leaves the rest to the optimizer.

`random`, `round-robin` and `proportional-fair` are the three that Yang, Liu, Quek and Poor compare in
"Scheduling Policies for Federated Learning in Wireless Networks".
"""

import numpy as np

from fedlark_methods.api import Ints, View, scheduler

_RATE_MEMORY = 0.9


@scheduler("random")
def random(view: View) -> Ints:
    return view.top(view.luck)


@scheduler("round-robin")
def round_robin(view: View) -> Ints:
    """Those that have waited longest, in the order of their ids."""
    return view.top(-view.history.last_turn - np.arange(len(view.nodes)) / len(view.nodes))


@scheduler("best-channel")
def best_channel(view: View) -> Ints:
    return view.top(view.rate_bps)


@scheduler("proportional-fair")
def proportional_fair(view: View) -> Ints:
    """The highest rates, each over the running mean of what that node has been served at."""
    served_bps = view.state.get("served_bps", 1e-3 * view.rate_bps)
    picked = view.top(view.rate_bps / np.maximum(served_bps, 1e-9))
    view.state["served_bps"] = _RATE_MEMORY * served_bps
    view.state["served_bps"][picked] += (1 - _RATE_MEMORY) * view.rate_bps[picked]
    return picked


@scheduler("quickest")
def quickest(view: View) -> Ints:
    """The group that brings most news for the time that its slowest node takes.

    A node's news grows as the root of the rounds since its last turn, so slow nodes go seldom, together.
    """
    news = np.sqrt(view.round - view.history.last_turn) * view.available
    usable = np.sort(view.round_s[np.isfinite(view.round_s)])
    if len(usable) <= view.count:
        return view.top(-view.round_s)
    limits_s = usable[np.unique(np.geomspace(view.count, len(usable), 24).round().astype(int)) - 1]
    groups = [view.top(np.where(view.round_s <= limit_s, news, -1)) for limit_s in limits_s]
    return max(groups, key=lambda group: news[group].sum() / view.round_s[group].max())
