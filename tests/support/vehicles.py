"""The `vehicles` preset on small images, through the real engine."""

from vehicles_study import write_digits

from fedlark_core.config.build import build_config
from support.engine import Rig


class RoadRig(Rig):
    def __init__(self, folder, settings, meddle=None, **options):
        (folder / "images").mkdir(parents=True)
        self.images = write_digits(folder / "images")
        config = build_config("vehicles", {"pictures": False}, settings)
        super().__init__(folder, config, meddle, data=self.images, **options)
