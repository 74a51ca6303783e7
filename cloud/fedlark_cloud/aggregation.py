"""Combining a round's updates into one."""

from collections.abc import Mapping

import numpy as np

from fedlark_cloud.job import Job
from fedlark_core.arrays import Float32s


def aggregate(job: Job, updates: Mapping[str, Float32s]) -> Float32s:
    """By the run's `aggregation` rule, in node order. With no updates, the result changes nothing."""
    settings, nodes = job.config.aggregation, sorted(updates)
    if not nodes:
        return np.zeros(1, np.float32)
    if settings.rule == "mean":
        shares = [job.nodes[node].train_rows if settings.weight_by_rows else 1 for node in nodes]
        total = np.zeros(len(updates[nodes[0]]))
        for node, share in zip(nodes, shares, strict=True):
            total += updates[node] * np.float32(share) if share != 1 else updates[node]
        return (total / sum(shares)).astype(np.float32)
    most_cut = (len(nodes) - 1) // 2
    cut = (
        most_cut
        if settings.rule == "median"
        else min(max(int(settings.trim_share * len(nodes)), 1), most_cut)
    )
    ranked = np.stack([updates[node] for node in nodes])
    ranked.sort(axis=0)
    middle: Float32s = ranked[cut : len(nodes) - cut].mean(axis=0)
    return middle
