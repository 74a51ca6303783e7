"""How a measured channel trace is read."""

from typing import Literal

from pydantic import Field

from fedlark_core.config.data import Name, TimeFormat, TimeUnit, Value
from fedlark_core.config.limits import limited
from fedlark_core.config.section import Section

TraceColumn = Literal["gain_bs", "gain_uav", "rsrp_dbm", "rsrp_uav_dbm", "snr_db", "snr_uav_db", "x_m", "y_m"]


class TraceReading(Section):
    """What only an edge's operator may set: with these, any column could be made to leave as a gain."""

    trace_columns: dict[TraceColumn, Name] = Field(default_factory=dict)
    """A trace's own names for its signals and positions: `radio.trace_columns.rsrp_dbm=Level`."""
    trace_rows: dict[Name, Value] = Field(default_factory=dict, max_length=64)
    """Replay only the rows that hold these values, by column: `radio.trace_rows.cell=serving`."""
    trace_time: Name | None = None
    """As `data.time`, for a trace."""
    trace_time_format: TimeFormat | None = None
    """As `data.time_format`, for a trace."""
    trace_time_unit: TimeUnit | None = None
    """The unit of a trace's times, if they are bare numbers."""
    trace_node: Name = "node"
    """The column that names each row's track. "" says that all rows are one radio's."""
    trace_decimal: Literal[".", ","] | None = None
    """As `data.decimal`, for a trace."""


class TraceConfig(TraceReading):
    """These keys belong to the section `radio`."""

    trace_signal: Literal["gain", "rsrp", "snr"] | None = None
    """Which of a trace's signals to replay. Unset, it is the first of these that the trace has."""
    trace_reference_dbm: float = Field(15.0, ge=-100, le=100)
    """Power at which a trace's reference signal was sent: its gain is RSRP less this."""
    trace_bandwidth_hz: float = limited("bandwidth_hz", 1e6)
    """The band in which a trace's SNR was measured. In a wider one the same signal has a lower SNR."""
