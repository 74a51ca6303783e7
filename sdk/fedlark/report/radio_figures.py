"""Figures of energy, time, the plans and the road."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from statistics import fmean

import numpy as np
from matplotlib.colors import ListedColormap

from fedlark.report.blocks import Picture, printable
from fedlark.report.drawing import MUTED, PALETTE, canvas, colours, fit_scale, legend, line_styles, picture
from fedlark_cloud.runs.tables import ENERGY_REFERENCE
from fedlark_cloud.runs.wording import quantity, seconds
from fedlark_core.arrays import Floats
from fedlark_core.config.radio import RadioConfig
from fedlark_core.results import Result, RoundRecord

_PLAN_PANELS: dict[str, Callable[[RoundRecord], float]] = {
    "Local accuracy, eta": lambda record: record.plan.eta,
    "Local steps a round": lambda record: record.plan.steps,
    "Mean CPU speed f, MHz": lambda record: fmean(record.plan.f.values() or [np.nan]) / 1e6,
    "Mean transmit power p, mW": lambda record: fmean(record.plan.p.values() or [np.nan]) * 1e3,
    "Vehicles relayed": lambda record: sum(record.plan.x.values()),
    "Length of a round, s": lambda record: record.time_s,
}
_PARTS = {"compute": "#334155", "uplink": "#7c8ca3", "downlink": "#cbd5e1"}
_UNSERVED = 2
_ROUTES = {0: ("direct", PALETTE[0]), 1: ("relayed", PALETTE[1]), _UNSERVED: ("unserved", MUTED)}
_MOST_NAMED_VEHICLES = 12
_MOST_MAPS, _MAP_COLUMNS = 10, 5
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
    figure, (energy, parts, time) = canvas(3, height_in=1.2 + 0.32 * len(result.methods), sharey=True)
    names, methods = list(result.methods), result.methods.values()
    colour, totals_j = list(colours(names).values()), [method.energy_j for method in methods]
    energy.bar_label(
        energy.barh(names, totals_j, color=colour), [quantity(j, "J") for j in totals_j], padding=3
    )
    energy.set(title="Energy, J", xmargin=0.3)
    fit_scale(energy.xaxis, totals_j)
    before = np.zeros(len(names))
    for part, shade in _PARTS.items():
        shares = [100 * (own.energy_parts_j or {}).get(part, 0) / (own.energy_j or 1) for own in methods]
        parts.barh(names, shares, left=before, color=shade, label=part)
        before += shares
    parts.set(title="Its parts, %", xlim=(0, 100))
    bars = time.barh(names, [method.time_s for method in methods], color=colour)
    time.bar_label(bars, [seconds(method.time_s) for method in methods], padding=3)
    time.axvline(max(method.deadline_s for method in methods), color=MUTED, linestyle="--")
    time.set(title="Time, s", xmargin=0.25)
    legend(figure)
    energy.invert_yaxis()
    for axes in (energy, parts, time):
        axes.grid(False, axis="y")
    caption = "Modelled. Energy is summed over the nodes; the dashed line is the longest deadline."
    return picture(figure, "Energy and time by method", caption)


def _plans(result: Result, by_method: dict[str, list[RoundRecord]]) -> Picture:
    figure, panels = canvas(3, 2, height_in=5.2, sharex=True)
    style = line_styles(result.methods)
    for axes, (title, value) in zip(panels, _PLAN_PANELS.items(), strict=True):
        lines = {name: list(map(value, records)) for name, records in by_method.items()}
        for name, values in lines.items():
            edges_s = np.cumsum([0, *(record.time_s for record in by_method[name])])
            axes.stairs(values, edges_s, baseline=None, label=name, **style[name])
        axes.set_title(title)
        fit_scale(axes.yaxis, map(max, lines.values()))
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
    """A map for each vehicle, since on one map those that drive the same arm would cover one another."""
    tracks = defaultdict(list)
    for record in records:
        for node, place in record.channel.position_m.items():
            tracks[node].append((*place, record.plan.x.get(node, _UNSERVED)))
    shown = {node: np.array(tracks[node]) for node in sorted(tracks)[:_MOST_MAPS]}
    rows = math.ceil(len(shown) / _MAP_COLUMNS)
    figure, maps = canvas(_MAP_COLUMNS, rows, height_in=0.8 + 1.9 * rows, sharex=True, sharey=True)
    flight = np.array([record.plan.uav_m or radio.uav_position_m for record in records])[:, :2]
    for axes, (node, track) in zip(maps, shown.items(), strict=False):
        for heading in _headings(radio) if _is_on_road(track[:, :2], radio) else ():
            arm = np.outer([0, radio.arm_length_m], heading) + radio.junction_m
            axes.plot(*arm.T, color="#e2e8f0", linewidth=7, solid_capstyle="round", zorder=1)
        for route, (label, colour) in _ROUTES.items():
            if (places := track[track[:, 2] == route]).size:
                axes.scatter(places[:, 0], places[:, 1], s=9, color=colour, label=label, rasterized=True)
        axes.scatter(track[0, 0], track[0, 1], s=30, facecolor="white", edgecolor="black", label="start")
        axes.plot(*flight.T, color=PALETTE[2])
        axes.scatter(flight[-1, 0], flight[-1, 1], marker="X", s=45, color=PALETTE[2], label="UAV")
        axes.scatter(*radio.bs_position_m, marker="^", s=45, color="black", label="base station")
        axes.set(title=printable(node), aspect="equal")
    for axes in maps[len(shown) :]:
        axes.set_axis_off()
    legend(figure)
    which = "each vehicle" if len(shown) == len(tracks) else f"the first {len(shown)} vehicles"
    return picture(
        figure, "The road", f"The place, in metres, and the route of {which} in each round of {method}."
    )


def _headings(radio: RadioConfig) -> Floats:
    bearings = np.radians(radio.arm_bearings_deg)
    return np.stack([np.cos(bearings), np.sin(bearings)], axis=1)


def _is_on_road(places_m: Floats, radio: RadioConfig) -> bool:
    """Replayed vehicles drive other roads than the model's."""
    offsets_m = places_m - radio.junction_m
    along_m = (offsets_m @ _headings(radio).T).max(axis=1)
    return bool(np.allclose(along_m, np.linalg.norm(offsets_m, axis=1), atol=0.01))
