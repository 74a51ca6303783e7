"""Dealing one pooled table to nodes. Every row goes to exactly one node."""

import numpy as np

from fedlark_core.arrays import Floats, Ints
from fedlark_core.config.data import DataConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.seeds import generator_for


def node_names(prefix: str, count: int) -> list[str]:
    """Numbered names that sort in order."""
    width = max(2, len(str(count - 1)))
    return [f"{prefix}{index:0{width}d}" for index in range(count)]


def group(owners: Ints, count: int, order: Ints | None = None) -> list[Ints]:
    """For each of `count` owners the positions of its rows, in `order`. Rows of owner -1 are left out."""
    # The narrowest integer type lets numpy sort by radix, in linear time.
    keys = (owners if order is None else owners[order]).astype(np.min_scalar_type(-count - 1), copy=False)
    positions = np.argsort(keys, kind="stable")
    starts = np.searchsorted(keys, np.arange(count, dtype=keys.dtype), sorter=positions)
    return np.split(positions if order is None else order[positions], starts)[1:]


def _label_skew_shares(classes: int, config: DataConfig, generator: np.random.Generator) -> Floats:
    each = config.classes_per_node
    if not classes / config.nodes <= each <= classes:
        raise FedlarkError(
            f"{config.nodes} nodes with data.classes_per_node = {each} cannot share out {classes} classes"
        )
    held = generator.permutation(classes)[np.arange(config.nodes * each) % classes]
    shares = np.zeros((classes, config.nodes))
    shares[held, np.repeat(np.arange(config.nodes), each)] = 1
    shares /= shares.sum(axis=1, keepdims=True)
    return shares


def deal(labels: Ints, config: DataConfig, seed: int) -> Ints:
    """Each row's node, or -1 for a row with no label in a deal by label.

    iid: equal random shares. label-skew: each node holds `classes_per_node` classes (McMahan et al. 2017).
    dirichlet: each class is shared out in proportions drawn from Dir(alpha) (Yurochkin et al. 2019).
    """
    generator = generator_for(seed, "partition")
    owners = np.full(len(labels), -1)
    is_iid = config.partition in (None, "iid")
    # An IID deal reads no cell, so a changed row changes one node alone.
    labelled = generator.permutation(np.flatnonzero(is_iid | (labels >= 0)))
    if config.nodes > len(labelled):
        raise FedlarkError(f"cannot deal {len(labelled):,} rows to {config.nodes:,} nodes: lower data.nodes")
    if is_iid:
        owners[labelled] = np.arange(len(labelled)) % config.nodes
        return owners
    members = [labelled[rows] for rows in group(labels[labelled], int(labels.max()) + 1) if len(rows)]
    if config.partition == "label-skew":
        shares = _label_skew_shares(len(members), config, generator)
    else:
        shares = generator.dirichlet(np.full(config.nodes, config.dirichlet_alpha), size=len(members))
    for rows, share in zip(members, shares, strict=True):
        owners[rows] = np.searchsorted(np.cumsum(share), (np.arange(len(rows)) + 0.5) / len(rows))
    return owners
