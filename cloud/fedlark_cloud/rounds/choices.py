"""Holding a scheduler's choice to the limits, and putting it into the optimizer's terms."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fedlark_cloud.rounds.run import Run
from fedlark_cloud.rounds.view import Choice
from fedlark_core.arrays import Bools, Floats, Ints
from fedlark_core.errors import FedlarkError
from fedlark_core.radio.planning import Links

_SLACK = 1e-9


class Pins(NamedTuple):
    """A checked choice, in node order. NaN is left to the optimizer."""

    nodes: list[str]
    places: Ints
    f_hz: Floats
    p_w: Floats
    band_hz: Floats
    relayed: Floats

    def applied(self, links: Links) -> Links:
        """A pinned speed or power is a range of one value, and a pinned route is the only one."""
        own, has_f, has_p = links.devices, ~np.isnan(self.f_hz), ~np.isnan(self.p_w)
        devices = replace(
            own,
            f_min_hz=np.where(has_f, self.f_hz, own.f_min_hz),
            f_max_hz=np.where(has_f, self.f_hz, own.f_max_hz),
            p_min_w=np.where(has_p, self.p_w, own.p_min_w),
            p_max_w=np.where(has_p, self.p_w, own.p_max_w),
        )
        gain_bs, gain_uav = links.gain_bs * (self.relayed != 1), links.gain_uav * (self.relayed != 0)
        return replace(links, gain_bs=gain_bs, gain_uav=gain_uav, devices=devices).above(
            links.least_snr * (1 - _SLACK)
        )


def checked(run: Run, answer: Any, available: Bools, relay_slots: int) -> Pins:
    """Raises FedlarkError, whose text follows the scheduler's name, if the choice breaks a limit."""
    choice = answer if isinstance(answer, Choice) else Choice(answer)
    picked = _indices(choice.nodes, run.nodes)
    order = np.argsort(picked)
    order = order[available[picked[order]]]
    places = picked[order]
    nodes = [run.nodes[place] for place in places.tolist()]

    def given(name: str) -> Floats:
        try:
            return np.broadcast_to(np.asarray(getattr(choice, name), np.float64), picked.shape)[order]
        except (TypeError, ValueError):
            raise FedlarkError(
                f"must give {name} as one number, or one for each of its {len(picked)} nodes"
            ) from None

    def within(name: str, low: Floats | float, high: Floats | float) -> Floats:
        if np.isnan(values := given(name)).all():
            return values
        values, low, high = np.broadcast_arrays(values, low, high)
        for i in np.flatnonzero((values < low * (1 - _SLACK)) | (values > high * (1 + _SLACK)))[:1]:
            raise FedlarkError(
                f"gave node {nodes[i]!r} {name} = {values[i]:g}, "
                f"outside its range of {low[i]:g} to {high[i]:g}"
            )
        clipped: Floats = np.minimum(np.maximum(values, low), high)
        return clipped

    own, radio, relayed = run.devices[places], run.config.radio, given("relayed")
    if not (np.isnan(relayed) | (relayed == 0) | (relayed == 1)).all():
        raise FedlarkError("must give relayed as true or false")
    if (count := int((relayed == 1).sum())) > relay_slots:
        raise FedlarkError(f"relayed {count} nodes, and the UAV has {relay_slots} slots")
    total_hz = radio.total_bandwidth_hz or radio.bandwidth_hz * len(picked)
    band_hz = within("band_hz", 1, total_hz)
    is_open, left_hz = np.isnan(band_hz), total_hz - np.nansum(band_hz)
    if left_hz < is_open.sum() - _SLACK * total_hz:
        others = ", and left none for its other nodes" if left_hz >= -_SLACK * total_hz else ""
        raise FedlarkError(f"gave out {total_hz - left_hz:g} Hz of a total band of {total_hz:g} Hz{others}")
    if is_open.any():
        band_hz[is_open] = min(radio.bandwidth_hz, left_hz / is_open.sum())
    f_hz = within("f_hz", np.maximum(own.f_min_hz, 1e3), own.f_max_hz)
    return Pins(nodes, places, f_hz, within("p_w", 1e-9, own.p_max_w), band_hz, relayed)


def _indices(nodes: Any, candidates: Sequence[str]) -> Ints:
    picked = np.asarray(sorted(nodes) if isinstance(nodes, set | frozenset) else nodes)
    if picked.ndim != 1 or (len(picked) and picked.dtype.kind not in "biuUO"):
        hint = "; `view.top(scores)` turns scores into nodes" * (picked.dtype.kind == "f")
        raise FedlarkError(f"must return a Choice, or nodes as a list of indices or ids, or as a mask{hint}")
    if picked.dtype.kind == "b":
        if len(picked) != len(candidates):
            raise FedlarkError(f"gave a mask of {len(picked):,} values for {len(candidates):,} nodes")
        return np.flatnonzero(picked)
    if picked.dtype.kind in "UO":
        index = {node: i for i, node in enumerate(candidates)}
        for node in (node for node in picked.tolist() if node not in index):
            raise FedlarkError(f"picked {node!r}, which is not one of its view's nodes")
        picked = np.array([index[node] for node in picked.tolist()])
    for outside in picked[(picked < 0) | (picked >= len(candidates))][:1]:
        raise FedlarkError(f"picked index {outside}, and its view has {len(candidates):,} nodes")
    if len(np.unique(picked)) < len(picked):
        is_mask = len(picked) == len(candidates) and picked.max() <= 1
        raise FedlarkError("picked a node twice" + ": a mask must hold booleans" * bool(is_mask))
    return picked.astype(np.int64)
