"""The nodes' hardware: a named profile, and values that replace its own."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from fedlark_core.config.limits import RANGES
from fedlark_core.config.section import Section

ByNode = Annotated[float | tuple[float, ...] | dict[str, float] | None, Field(union_mode="left_to_right")]


class DevicesConfig(Section):
    """Each value is one number, a list in the order of the nodes' ids, or a table by id."""

    profile: Literal["published", "embedded", "mixed"] = "embedded"
    """Also set as plain `devices`. `published` counts radiated and dynamic CPU energy in rounds; `embedded`
    counts the whole device and every message; `mixed` spreads its CPU speeds and power limits tenfold."""
    f_min_hz: ByNode = None
    """Lowest CPU speed; unset, a tenth of the highest. Each value is a number, a list or a table by node."""
    f_max_hz: ByNode = None
    """Highest CPU speed; unset, the profile's, from `radio.f_max_hz`."""
    p_max_w: ByNode = None
    """Highest radiated power; unset, the profile's, from `radio.p_max_w`."""
    kappa: ByNode = None
    """Chip coefficient; unset, `radio.kappa`."""
    flops_per_cycle: ByNode = None
    """Unset, 2."""
    static_w: ByNode = None
    """Drawn while computing, at any speed; unset, 0.1 W."""
    efficiency: ByNode = None
    """Radiated power over what the amplifier draws; unset, 0.35."""
    circuit_w: ByNode = None
    """Drawn while sending, beside the amplifier; unset, 0.1 W."""
    receive_w: ByNode = None
    """Drawn while receiving; unset, 0.1 W."""
    battery_j: ByNode = None
    """What a node may spend on one method; unset, there is no limit."""

    @field_validator("*")
    @classmethod
    def _in_range(cls, given: Any, info: ValidationInfo) -> Any:
        if given is not None and info.field_name in RANGES:
            values = given.values() if isinstance(given, dict) else given
            for value in [given] if isinstance(given, float) else values:
                _check(info.field_name, value)
        return given


DEVICE_KEYS = tuple(key for key in DevicesConfig.model_fields if key != "profile")


def _check(key: str, value: float) -> None:
    low, high = RANGES[key]
    if not low <= value <= high:
        raise ValueError(f"{value:g} is outside the range of {key}, {low:g} to {high:g}")


def _declarable(values: Mapping[str, float]) -> Mapping[str, float]:
    for key, value in values.items():
        if key not in DEVICE_KEYS:
            raise ValueError(f"a device has no {key[:40]!r}")
        _check(key, value)
    return values


Declared = Annotated[dict[str, float], AfterValidator(_declarable)]
"""What an edge says of its own hardware, by the keys of `devices`."""


def declared_for(node: str, own: DevicesConfig) -> dict[str, float]:
    """From the settings that an edge's operator gave."""
    given = {key: value for key in DEVICE_KEYS if (value := getattr(own, key)) is not None}
    values = {key: value.get(node) if isinstance(value, dict) else value for key, value in given.items()}
    return {key: value for key, value in values.items() if value is not None}
