"""`fedlark.links`: the parts from which a method learns a link model and scores it."""

from fedlark_core.config.link import LinkSettings
from fedlark_core.link_results import LinkLoop, LinkShadow
from fedlark_edge.link.calibration import calibrated, calibration_sums
from fedlark_edge.link.closed_loop import (
    OLLA_STEPS_DB,
    Link,
    carried,
    run_bound,
    run_controller,
    run_olla,
)
from fedlark_edge.link.controller import LinkController
from fedlark_edge.link.examples import Examples, derive
from fedlark_edge.link.logs import ERROR, MCS, Log
from fedlark_edge.link.selection import select
from fedlark_edge.link.shadow import replay
from fedlark_edge.link.simulator import simulate_link
from fedlark_edge.link.spec import LinkSpec
from fedlark_edge.link.survey import survey_sums
from fedlark_edge.link.tracker_fit import TRACKER_SUMS, tracker_sums, with_tracker
from fedlark_edge.link.training import LinkObjective, blueprint

__all__ = [  # noqa: RUF022  (by topic)
    "LinkSettings", "Log", "MCS", "ERROR", "survey_sums", "select", "LinkSpec",
    "tracker_sums", "TRACKER_SUMS", "with_tracker",
    "derive", "Examples", "blueprint", "LinkObjective", "calibration_sums", "calibrated",
    "LinkController", "replay", "LinkShadow", "LinkLoop",
    "Link", "simulate_link", "run_controller", "run_olla", "run_bound", "carried", "OLLA_STEPS_DB",
]  # fmt: skip
