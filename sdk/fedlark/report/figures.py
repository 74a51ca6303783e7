"""Which figures a result gets. Importing this loads matplotlib."""

from collections.abc import Iterable

from fedlark.report.blocks import Picture
from fedlark.report.curves import round_curves
from fedlark.report.digits import digit_pictures
from fedlark.report.drawing import house_style
from fedlark.report.node_figures import node_figures
from fedlark.report.radio_figures import costs, road_figures
from fedlark_core.results import Result, RoundRecord


def figures(result: Result, rounds: Iterable[RoundRecord]) -> list[Picture]:
    if not result.methods:
        return []
    is_on_road = result.config.data.partition == "vehicles"
    rounds = list(rounds) if is_on_road else rounds  # Elsewhere they are read once, as they can be large.
    with house_style():
        return [
            *node_figures(result),
            *round_curves(result, rounds),
            costs(result),
            *(road_figures(result, rounds) if is_on_road else ()),
            *digit_pictures(result),
        ]
