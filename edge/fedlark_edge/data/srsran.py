"""What srsRAN 4G writes in each reporting period, and which of its columns say what.

The sources are metrics_csv.cc and metrics_json.cc of srsUE and srsENB, and the SCOPE fork's base station.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedlark_core.arrays import Bools
from fedlark_edge.data import cells
from fedlark_edge.data.frame import Frame

CARRIER, UE = "cc", "node"
"""The columns that tell apart the reports of one period, at a UE and at a base station."""
SCOPE_BLER = "rx_errors uplink (%)"
_UE_JSON_NAMES = {"pathloss": "pl", "dl_bitrate": "dl_brate", "ul_bitrate": "ul_brate"}
_ENB_JSON_NAMES = {"bsr": "ul_bsr", **_UE_JSON_NAMES}


@dataclass(frozen=True)
class Link:
    """One direction in one writer's log. Features are named by keys, and come from the values' columns."""

    label: str
    traffic: str
    """Above 0 if blocks were sent."""
    bler: str
    """In percent."""
    from_last_report: Mapping[str, str]
    from_last_busy_report: Mapping[str, str]
    prefix: str = ""
    """Of the features that sum up the link's past."""

    @property
    def columns(self) -> list[str]:
        features = (*self.from_last_report.values(), *self.from_last_busy_report.values())
        return sorted({self.traffic, self.bler, *features})


def _stock_link(way: str, from_last_report: Mapping[str, str], **from_last_busy_report: str) -> Link:
    sent = {f"prev_{way}_mcs": f"{way}_mcs", f"prev_{way}_rate_bps": f"{way}_brate", **from_last_busy_report}
    label = "error" if way == "ul" else "dl_error"
    return Link(label, f"{way}_brate", f"{way}_bler", from_last_report, sent, f"{way}_")


_AT_UE = {
    "prev_rsrp_dbm": "rsrp",
    "prev_path_loss_db": "pl",
    "prev_dl_snr_db": "dl_snr",
    "prev_ul_buffer_bytes": "ul_buff",
}
_AT_ENB = {"prev_cqi": "dl_cqi", "prev_phr_db": "ul_phr", "prev_ul_buffer_bytes": "ul_bsr"}
SCOPE = Link(
    "error",
    "rx_pkts uplink",
    SCOPE_BLER,
    {
        "num_ues": "num_ues",
        "prev_cqi": "dl_cqi",
        "prev_ul_buffer_bytes": "ul_buffer [bytes]",
        "prev_dl_prbs": "sum_granted_prbs",
    },
    {"prev_sinr_db": "ul_sinr", "prev_mcs": "ul_mcs", "prev_phr_db": "phr", "prev_blocks": "rx_pkts uplink"},
)
_UE_LINKS = (_stock_link("ul", _AT_UE), _stock_link("dl", _AT_UE))
_ENB_LINKS = (_stock_link("ul", _AT_ENB, prev_ul_snr_db="ul_snr"), _stock_link("dl", _AT_ENB))


def time_column(frame: Frame) -> str:
    return "timestamp" if "timestamp" in frame else "time"


def links_in(frame: Frame) -> tuple[Link, ...]:
    """The directions that a raw log reports on, the uplink first; none for any other table."""
    for mark, links in ((SCOPE_BLER, (SCOPE,)), ("pl", _UE_LINKS), ("ul_bsr", _ENB_LINKS)):
        if mark in frame and time_column(frame) in frame:
            return tuple(link for link in links if all(column in frame for column in link.columns))
    return ()


def is_base_station(frame: Frame) -> bool:
    return UE in frame and links_in(frame) == _ENB_LINKS


def node_name(log: str, ue: str) -> str:
    """Every base station hands out the same RNTIs."""
    return f"{log}_{ue}"


def is_busy(frame: Frame, link: Link) -> Bools:
    """Stock srsRAN counts no blocks, and a period in which all failed may have no bit rate."""
    busy: Bools = cells.readings(frame, link.traffic) > 0
    return busy if link is SCOPE else busy | (cells.readings(frame, link.bler) > 0)


def channel_rows(frame: Frame) -> Frame:
    """Those that measure the channel: a UE's first carrier once it has a cell, a base station's busy ones."""
    if not (links := links_in(frame)):
        return frame
    if links != _UE_LINKS:
        return frame.take(is_busy(frame, links[0]))
    is_first = cells.readings(frame, CARRIER) == 0 if CARRIER in frame else True
    return frame.take(is_first & (cells.readings(frame, "rsrp") != 0))


def with_clock(frame: Frame) -> Frame:
    """srsUE's CSV file counts milliseconds, and from 0 again if a restart appends to it."""
    if not (CARRIER in frame and "time" in frame and links_in(frame) and frame["time"].dtype.kind in "if"):
        return frame
    restarts = np.diff(frame["time"], prepend=0) < 0
    return replace(frame, units={"time": "ms", **frame.units}, sessions=restarts.cumsum())


def _listed(parent: Any, *kinds: str) -> list[dict[str, Any]]:
    """srsRAN wraps each item of `X_list` in an object with the one key `X_container`."""
    items = (item for kind in kinds if isinstance(own := parent.get(f"{kind}_list"), list) for item in own)
    inner = (next(iter(item.values()), None) for item in items if isinstance(item, dict))
    return [item for item in inner if isinstance(item, dict)]


def _scalars(report: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {names.get(key, key): cell for key, cell in report.items() if not isinstance(cell, dict | list)}


def reports_in(record: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    """The reports in a JSON record, under the CSV file's names; None if srsRAN did not write it."""
    if record.get("type") != "metrics" or record.keys().isdisjoint(
        ("carrier_list", "cell_list", "sector_list")
    ):
        return None
    reports = []
    for carrier in _listed(record, "carrier")[:1]:
        mac = carrier.get("mac_container")
        report = _scalars(carrier | (mac if isinstance(mac, dict) else {}), _UE_JSON_NAMES)
        rates = {key: report.get(key) for key in ("dl_brate", "ul_brate")}  # In Mbit/s here, and bit/s there.
        reports.append(
            report | {key: 1e6 * rate for key, rate in rates.items() if isinstance(rate, int | float)}
        )
    for cell in _listed(record, "cell", "sector"):
        for ue in _listed(cell, "ue"):
            report = _scalars(ue, _ENB_JSON_NAMES)
            reports.append({UE: f"ue{report.pop('ue_rnti', '')}", **report})
    return [{"timestamp": record.get("timestamp"), **report} for report in reports]
