"""All that watches runs on behalf of the API."""

from collections.abc import Callable

from fedlark_cloud.rest.absences import Absences
from fedlark_cloud.rest.events import Events
from fedlark_cloud.rest.metrics import Metrics
from fedlark_cloud.rest.ports import FleetView
from fedlark_cloud.rest.progress_log import ProgressLog
from fedlark_cloud.storage.run_store import RunStore
from fedlark_core.results import Result


class Monitor:
    """Give its `observers` to the engine's services, and itself to `create_app`."""

    def __init__(self, runs: RunStore, fleet: FleetView, format_result: Callable[[Result], str]) -> None:
        self.fleet = fleet
        self.metrics, self.events, self.absences = Metrics(runs, fleet), Events(), Absences(runs)
        self.observers = (self.metrics, self.absences, self.events, ProgressLog(runs, format_result))
