"""What simulated radios log while plain OLLA chooses their MCS."""

from dataclasses import replace

import numpy as np

from fedlark_core.config.data import DataConfig
from fedlark_core.config.link import LinkSettings
from fedlark_core.errors import RefusedError
from fedlark_core.seeds import generator_for
from fedlark_edge.data import partition
from fedlark_edge.data.datasets import Dataset, table_a_node
from fedlark_edge.data.frame import Frame
from fedlark_edge.link.simulator import olla_log, simulate_link


def simulated_logs(settings: LinkSettings, config: DataConfig, seed: int) -> Dataset:
    if config.drift != DataConfig().drift:
        raise RefusedError("data.drift does not apply: the links of link adaptation do not drift")

    def log(node: str) -> Frame:
        frames = round(config.rows * generator_for(seed, "logged frames", node).uniform(0.4, 1.6))
        columns = olla_log(settings, simulate_link(settings, node, seed, frames))
        return Frame({"t": np.arange(frames), **columns}, units={"t": "ms"})

    dataset = table_a_node(log, partition.node_names("link", config.nodes), config, seed)
    return replace(dataset, simulated=True, is_public=True)
