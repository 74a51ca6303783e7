"""What each study puts in its report. The figures' modules load matplotlib, so they are imported late."""

from collections.abc import Iterable
from importlib import import_module

from fedlark.report.blocks import Picture, Table
from fedlark_core.results import Result, RoundRecord

_MODULES = {
    "frames": ("frames_tables", "frames_figures"),
    "vehicles": ("vehicles_tables", "vehicles_figures"),
}
TITLES = {"frames": "Frame-error prediction", "vehicles": "Vehicles and the UAV relay"}


def tables(result: Result) -> list[Table]:
    return list(import_module(f"fedlark.report.{_MODULES[result.config.study][0]}").tables(result))


def figures(result: Result, rounds: Iterable[RoundRecord]) -> list[Picture]:
    from fedlark.report.drawing import house_style

    module = import_module(f"fedlark.report.{_MODULES[result.config.study][1]}")
    with house_style():
        return list(module.figures(result, rounds))
