"""Figures of energy, time, the plans and the road."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap

from fedlark.report.blocks import Picture
from fedlark.report.drawing import MUTED, PALETTE, canvas, colours, legend, picture
from fedlark_cloud.runs.tables import ENERGY_REFERENCE
from fedlark_cloud.runs.wording import quantity, seconds
from fedlark_core.arrays import Floats
from fedlark_core.config.radio import RadioConfig
from fedlark_core.results import Result, RoundPlan, RoundRecord

_PLAN_PANELS: dict[str, tuple[Callable[[RoundPlan], float], str]] = {
    "Local accuracy, eta": (lambda plan: plan.eta, "linear"),
    "Local steps a round": (lambda plan: plan.steps, "linear"),
    "Mean CPU speed f, MHz": (lambda plan: fmean(plan.f.values()) / 1e6, "linear"),
    "Mean transmit power p, mW": (lambda plan: fmean(plan.p.values()) * 1e3, "log"),
    "Vehicles relayed": (lambda plan: sum(plan.x.values()), "linear"),
}
_PARTS = {"compute": "#334155", "uplink": "#7c8ca3", "downlink": "#cbd5e1", "all": MUTED}
_UNSERVED = 2
_ROUTES = {0: ("direct", PALETTE[0]), 1: ("relayed", PALETTE[1]), _UNSERVED: ("unserved", MUTED)}
_MOST_NAMED_VEHICLES = 12
_MOST_ROUTE_ROWS = 100


def road_figures(result: Result, rounds: Iterable[RoundRecord]) -> Iterator[Picture]:
    by_method = defaultdict(list)
    for record in rounds:
        if record.method in result.methods:
            by_method[record.method].append(record)
    if not by_method:
        return
    yield _plans(result, by_method)
    mapped = max(
        by_method, key=lambda name: (by_method[name][0].plan.uav_m is not None, name == ENERGY_REFERENCE)
    )
    yield _routes(result, mapped, by_method[mapped])
    if any(record.channel.position_m for record in by_method[mapped]):
        yield _road(result.config.radio, mapped, by_method[mapped])


def costs(result: Result) -> Picture:
    figure, (energy, time) = canvas(2, height_in=1.2 + 0.32 * len(result.methods), sharey=True)
    names, methods = list(result.methods), result.methods.values()
    colour = list(colours(names).values())
    spent_j = np.zeros(len(names))
    for part, shade in _PARTS.items():
        parts_j = [(method.energy_parts_j or {"all": method.energy_j}).get(part, 0) for method in methods]
        if any(parts_j):
            energy.barh(names, parts_j, left=spent_j, color=shade, label=part)
            spent_j += parts_j
    for row, total_j in enumerate(spent_j):
        energy.annotate(
            quantity(total_j, "J"), (total_j, row), (3, 0), textcoords="offset points", va="center"
        )
    bars = time.barh(names, [method.time_s for method in methods], color=colour)
    time.bar_label(bars, [seconds(method.time_s) for method in methods], padding=3)
    time.axvline(max(method.deadline_s for method in methods), color=MUTED, linestyle="--")
    energy.set(title="Energy, J", xlim=(0, 1.2 * spent_j.max() or 1))
    time.set(title="Time, s", xmargin=0.15)
    if spent_j.any():
        legend(figure)
    energy.invert_yaxis()
    for axes in (energy, time):
        axes.grid(False, axis="y")
    caption = "Modelled. Energy is summed over the nodes; the dashed line is the longest deadline."
    return picture(figure, "Energy and time by method", caption)


def _plans(result: Result, by_method: dict[str, list[RoundRecord]]) -> Picture:
    figure, (*panels, lengths) = canvas(3, 2, height_in=5.2, sharex=True)
    colour = colours(result.methods)
    for name, records in by_method.items():
        lengths_s = [record.time_s for record in records]
        edges_s = np.cumsum([0, *lengths_s])
        style: dict[str, Any] = {"baseline": None, "color": colour[name], "label": name, "linewidth": 1.4}
        for axes, (value, _) in zip(panels, _PLAN_PANELS.values(), strict=True):
            axes.stairs([value(record.plan) for record in records], edges_s, **style)
        lengths.stairs(lengths_s, edges_s, **style)
    for axes, (title, (_, scale)) in zip(panels, _PLAN_PANELS.items(), strict=True):
        axes.set(title=title, yscale=scale)
        if scale == "log":
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")
    lengths.set(title="Length of a round, s")
    figure.supxlabel("modelled time, s", color=MUTED, fontsize="medium")
    legend(figure)
    caption = "What the optimizer chose for each round. If a method sets its steps, eta follows from them."
    return picture(figure, "The plans over time", caption)


def _routes(result: Result, method: str, records: list[RoundRecord]) -> Picture:
    nodes = list(result.nodes)[:_MOST_ROUTE_ROWS]
    figure, [axes] = canvas(height_in=2.8)
    routes = [[record.plan.x.get(node, _UNSERVED) for record in records] for node in nodes]
    edges_s = np.cumsum([0, *(record.time_s for record in records)])
    shades = ListedColormap([colour for _, colour in _ROUTES.values()])
    rows = np.arange(len(nodes) + 1) - 0.5
    axes.pcolormesh(edges_s, rows, routes, cmap=shades, vmin=0, vmax=_UNSERVED, rasterized=True)
    if len(nodes) <= _MOST_NAMED_VEHICLES:
        axes.set_yticks(range(len(nodes)), nodes)
    for label, colour in _ROUTES.values():
        axes.scatter([], [], marker="s", color=colour, label=label)
    axes.set(xlabel="modelled time, s", ylim=(rows[-1], rows[0]))
    legend(figure)
    which = "each vehicle" if len(nodes) == len(result.nodes) else f"the first {len(nodes)} vehicles"
    return picture(figure, "Who is relayed", f"The route of {which} under {method}.")


def _road(radio: RadioConfig, method: str, records: list[RoundRecord]) -> Picture:
    figure, [axes] = canvas(height_in=6)
    tracks = defaultdict(list)
    for record in records:
        for node, place in record.channel.position_m.items():
            tracks[node].append((*place, record.plan.x.get(node, _UNSERVED)))
    points = np.concatenate([np.array(track) for track in tracks.values()])
    if _is_on_road(points[:, :2], radio):
        for heading in _headings(radio):
            arm = np.outer([0, radio.arm_length_m], heading) + radio.junction_m
            axes.plot(*arm.T, color="#e2e8f0", linewidth=13, solid_capstyle="round", zorder=1)
    for route, (label, colour) in _ROUTES.items():
        if (chosen := points[points[:, 2] == route]).size:
            axes.scatter(
                chosen[:, 0], chosen[:, 1], s=9, color=colour, label=label, rasterized=True, zorder=2
            )
    starts = np.array([track[0][:2] for track in tracks.values()])
    axes.scatter(
        starts[:, 0], starts[:, 1], s=30, facecolor="white", edgecolor="black", label="start", zorder=3
    )
    if len(tracks) <= _MOST_NAMED_VEHICLES:
        for node, start in zip(tracks, starts, strict=True):
            axes.annotate(node.removeprefix("vehicle"), start, (5, 7), textcoords="offset points")
    flight = np.array([record.plan.uav_m or radio.uav_position_m for record in records])[:, :2]
    axes.plot(*flight.T, color=PALETTE[2], zorder=4)
    axes.scatter(flight[-1, 0], flight[-1, 1], marker="X", s=110, color=PALETTE[2], label="UAV", zorder=4)
    axes.scatter(*radio.bs_position_m, marker="^", s=110, color="black", label="base station")
    axes.set(xlabel="x, m", ylabel="y, m")
    axes.set_aspect("equal", adjustable="datalim")
    legend(figure)
    return picture(figure, "The road", f"Each vehicle's place and route in each round of {method}.")


def _headings(radio: RadioConfig) -> Floats:
    bearings = np.radians(radio.arm_bearings_deg)
    return np.stack([np.cos(bearings), np.sin(bearings)], axis=1)


def _is_on_road(places_m: Floats, radio: RadioConfig) -> bool:
    """Replayed vehicles drive other roads than the model's."""
    offsets_m = places_m - radio.junction_m
    along_m = (offsets_m @ _headings(radio).T).max(axis=1)
    return bool(np.allclose(along_m, np.linalg.norm(offsets_m, axis=1), atol=0.01))
