"""The vehicles study on small images, through the real engine."""

from vehicles_study import write_digits

from fedlark.direct_fleet import DirectFleet
from fedlark_core.config.presets import PRESETS
from fedlark_edge.agent import Agent
from fedlark_edge.catalog import Catalog
from fedlark_edge.options import EdgeOptions
from support.engine import Rig


class RoadRig(Rig):
    def __init__(self, folder, settings, meddle=None, observers=(), **options):
        preset = {
            **PRESETS["vehicles"],
            "rounds": None,
            "local_epochs": None,
            "pictures": False,
            "data.rows": 2500,
        }
        super().__init__(folder, {**preset, **settings}, meddle, observers=observers)
        (folder / "images").mkdir()
        self.images = write_digits(folder / "images")
        agent = Agent(Catalog({"own": self.images}), EdgeOptions(folder / "state", **options))
        self._fleet = DirectFleet(agent, "own")
        self.open = self._fleet.open
