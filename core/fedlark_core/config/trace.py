"""How a measured channel trace is read."""

from typing import Literal

from pydantic import Field

from fedlark_core.config.limits import limited
from fedlark_core.config.section import Section


class TraceConfig(Section):
    """These keys belong to the section `radio`."""

    trace_signal: Literal["gain", "rsrp", "snr"] | None = None
    """Which of a trace's signals to replay. Unset, it is the first of these that the trace has."""
    trace_reference_dbm: float = Field(15.0, ge=-100, le=100)
    """Power at which a trace's reference signal was sent: its gain is RSRP less this."""
    trace_bandwidth_hz: float = limited("bandwidth_hz", 1e6)
    """The band in which a trace's SNR was measured. In a wider one the same signal has a lower SNR."""
