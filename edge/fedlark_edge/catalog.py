"""The datasets that an agent can serve, by name. A run's config only ever picks one of these names."""

from collections.abc import Mapping
from pathlib import Path

from fedlark_core.config.run import RunConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.messages import OWN_DATASET
from fedlark_edge.data.datasets import BUILT_IN, Dataset, Source, open_dataset
from fedlark_edge.data.images import image_files
from fedlark_edge.data.vehicles import open_vehicles


class Catalog:
    def __init__(self, own: Mapping[str, Source] | None = None) -> None:
        """`own` holds the operator's datasets. The one named OWN_DATASET serves runs that name none."""
        self._sources: dict[str, Source] = {**{name: name for name in BUILT_IN}, **(own or {})}

    def suits(self, config: RunConfig) -> bool:
        """Whether the operator's own data is what a run that names no dataset should use."""
        own = self._sources.get(OWN_DATASET)
        if config.study == "vehicles":
            return isinstance(own, Path) and bool(image_files(own))
        return own is not None

    def open(self, name: str, config: RunConfig) -> Dataset:
        if name not in self._sources:
            raise FedlarkError(f"no dataset is named {name!r}: this agent has {', '.join(self._sources)}")
        opener = open_vehicles if config.study == "vehicles" else open_dataset
        return opener(self._sources[name], config.data, config.seed)
