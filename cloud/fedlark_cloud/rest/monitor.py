"""All that watches runs on behalf of the API."""

from collections.abc import Callable

from fedlark_cloud.rest.events import Events
from fedlark_cloud.rest.metrics import Metrics
from fedlark_cloud.rest.nodes import Absences
from fedlark_cloud.rest.ports import FleetView
from fedlark_cloud.rest.progress_log import ProgressLog
from fedlark_cloud.runbook import RunBook
from fedlark_core.results import Result


class Monitor:
    """Give its `observers` to the engine's services, and itself to `create_app`."""

    def __init__(self, book: RunBook, fleet: FleetView, format_result: Callable[[Result], str]) -> None:
        self.fleet = fleet
        self.metrics, self.events, self.absences = Metrics(book, fleet), Events(), Absences()
        self.observers = (self.metrics, self.absences, self.events, ProgressLog(book, format_result))
