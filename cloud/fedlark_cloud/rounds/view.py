"""The scheduler seam: what a scheduler sees before a round, and what it may choose."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fedlark_cloud.rounds.channels import unplanned_bill
from fedlark_core.arrays import Bools, Floats, Ints, Tensors
from fedlark_core.errors import FedlarkError
from fedlark_core.radio.devices import Devices
from fedlark_core.radio.energy import Work
from fedlark_core.radio.packets import goodput_nats
from fedlark_core.radio.planning import Links
from fedlark_core.wire.records import State


class History(State):
    """What each node has done in this loop of rounds. A figure that it has not given yet is NaN."""

    turns: Ints
    """The rounds that it was served in."""
    last_turn: Ints
    """The latest of them; 0 for none."""
    f_hz: Floats
    p_w: Floats
    loss: Floats
    """Its validation loss of the model that it was sent, with `monitor` on."""
    update_norm: Floats

    @classmethod
    def of(cls, nodes: int) -> "History":
        counts = {name: np.zeros(nodes, np.int64) for name in ("turns", "last_turn")}
        return cls(
            **counts, **{name: np.full(nodes, np.nan) for name in ("f_hz", "p_w", "loss", "update_norm")}
        )


class Radios(NamedTuple):
    """What a view shows of the channels."""

    gain_bs: Floats
    gain_uav: Floats
    snr: Floats
    rate_bps: Floats
    round_s: Floats

    @classmethod
    def of(cls, links: Links, steps: Floats, available: Bools) -> "Radios":
        """`links` and `steps` are those of the available nodes."""
        snr = np.maximum(links.gain_bs, links.gain_uav) / links.weakest_gain(1)
        rate_bps = links.bandwidth_hz * links.band_share * goodput_nats(snr, links.is_lossy) / np.log(2)
        work = Work(
            steps * links.cycles_per_step + links.other_cycles, links.payload_bits, links.download_bits
        )
        round_s = unplanned_bill(replace(links, gain_uav=links.gain_uav * (links.gain_bs == 0)), work).time_s
        everyone = np.zeros((5, len(available)))
        everyone[-1], everyone[:, available] = np.inf, (links.gain_bs, links.gain_uav, snr, rate_bps, round_s)
        return cls(*everyone)


@dataclass
class View:
    """Its arrays follow `nodes`, and are the scheduler's own copies.

    Channels are read, and their reports charged, only if it looks at them: `gain_bs` and what follows.
    """

    round: int
    """From 1."""
    nodes: list[str]
    """The run's node ids, in order."""
    available: Bools
    """False for a node that is out of the method, or that was picked just now and could not be served."""
    count: int
    """How many nodes `participation` and the total band call for."""
    rows: Ints
    devices: Devices
    """`battery_j` is what is left."""
    spent_j: Floats
    history: History
    luck: Floats
    """Uniform from 0 to 1. It depends on the seed, the round and the node alone."""
    bandwidth_hz: float
    total_bandwidth_hz: float | None
    relay_slots: int
    remaining_s: float
    settings: Any
    state: Tensors
    """Arrays by name that last from round to round, through a crash too. Keep all that changes here."""
    _read: Callable[[], Radios] = field(repr=False)

    def top(self, scores: ArrayLike, count: int | None = None) -> Ints:
        """The indices of the available nodes with the highest scores. Luck breaks ties, and NaN is last."""
        values = np.asarray(scores, np.float64)
        if values.shape != self.luck.shape:
            raise FedlarkError(
                f"`view.top` needs a score for each of the {len(self.nodes):,} nodes, "
                f"and got an array of shape {values.shape}"
            )
        ranked = np.lexsort((self.luck, -values))
        best: Ints = ranked[self.available[ranked]][: self.count if count is None else count]
        return best

    @cached_property
    def _radios(self) -> Radios:
        return self._read()

    @property
    def gain_bs(self) -> Floats:
        """Linear power gain; 0 for no usable route."""
        return self._radios.gain_bs

    @property
    def gain_uav(self) -> Floats:
        return self._radios.gain_uav

    @property
    def snr(self) -> Floats:
        """Linear, at full power, on the better route, in the band that each of `count` nodes would get."""
        return self._radios.snr

    @property
    def rate_bps(self) -> Floats:
        """What arrives at that SNR."""
        return self._radios.rate_bps

    @property
    def round_s(self) -> Floats:
        """The least time for each to do the round on its direct route, or with none through the UAV."""
        return self._radios.round_s


@dataclass(frozen=True)
class Choice:
    """The nodes, as indices into `View.nodes`, ids or a mask; and what the optimizer is not to choose.

    Each other field is one value, or one for each chosen node in the order given. NaN leaves a node's open.
    """

    nodes: ArrayLike | Sequence[str]
    f_hz: ArrayLike = np.nan
    p_w: ArrayLike = np.nan
    band_hz: ArrayLike = np.nan
    """Nodes with none share what is left of the total, up to `radio.bandwidth_hz` each."""
    relayed: ArrayLike = np.nan
