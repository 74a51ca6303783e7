"""What the edge's operator decides. Nothing here can be changed by the cloud."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from fedlark_core.config.devices import DevicesConfig
from fedlark_core.config.privacy import DEFAULT_CAP, DEFAULT_GROUP, Level
from fedlark_core.radio.csi import Setting
from fedlark_edge.csi.sources import ChannelSource, open_channel

DeviceHook = Callable[[str, Setting], None]
"""Called with a node's id and its part of the plan, before the node works."""


@dataclass(frozen=True)
class EdgeOptions:
    state_dir: Path
    share: Level = "updates"
    epsilon_cap: float | None = None
    """Each node's total over all runs. At level `private` there is always one."""
    min_group: int = DEFAULT_GROUP
    """At level `sums`, the fewest nodes that a sum with one of these may hold."""
    channel: ChannelSource = field(default_factory=lambda: open_channel(None))
    share_position: bool = False
    """Let real positions leave the node. Simulated ones always may."""
    hardware: DevicesConfig = field(default_factory=DevicesConfig)
    """What the operator declares of the nodes' devices. It stands over a run's settings."""
    on_setting: DeviceHook | None = None
    keep_global_models: bool = True
    """Keep each method's final global model in the node's state, so that the node can predict with it."""
    snapshots: bool = True
    """Copy the operator's rows to the state folder for each run, for an agent that takes over or restarts."""
    simulated_dp: bool = False
    """Derive DP keys from the run's seed. This voids the guarantee, so only in-process runs offer it."""
    device: str = "cpu"
    threads: int = 1

    @property
    def least_group(self) -> int | None:
        return self.min_group if self.share == "sums" else None

    @property
    def shares_statistics(self) -> bool:
        """Whether what describes one node's rows may leave as it is."""
        return self.share not in ("private", "sums")

    @property
    def cap(self) -> float | None:
        if self.epsilon_cap is None and self.share == "private":
            return DEFAULT_CAP
        return self.epsilon_cap
