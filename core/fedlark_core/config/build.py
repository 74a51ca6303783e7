"""From a preset and overrides to a checked RunConfig."""

import difflib
import reprlib
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from fedlark_core.config.methods import involved, sections
from fedlark_core.config.presets import PRESETS
from fedlark_core.config.privacy import PrivacyConfig
from fedlark_core.config.radio import RadioConfig
from fedlark_core.config.run import MOVED, RunConfig
from fedlark_core.errors import FedlarkError

M = TypeVar("M", bound=BaseModel)
_OTHER_NAMES = MOVED | {"devices": "devices.profile"}


def build_config(preset: str = "frames", *layers: Mapping[str, Any]) -> RunConfig:
    """Later layers win. A layer nests its tables, or writes the path with dots: `privacy.epsilon`."""
    if preset not in PRESETS:
        raise FedlarkError(f"unknown preset {preset!r}: choose from {', '.join(PRESETS)}")
    stated, own = stated_settings(*layers), sections()
    shapes = {
        name: field.annotation for name, field in RunConfig.model_fields.items() if name != "unused"
    } | own
    settings = RunConfig().model_dump() | {name: kind().model_dump() for name, kind in own.items()}
    _merge(settings, PRESETS[preset], shapes, "")
    usual = stated_settings(to_jsonable_python(settings))
    _merge(settings, stated, shapes, "")
    changed = [
        key
        for key, value in stated.items()
        if key not in usual or usual[key] != to_jsonable_python(value, fallback=str)
    ]
    if "local_steps" in stated and "local_epochs" not in stated:
        settings["local_epochs"] = None
    given = {name: _validated(kind, settings.pop(name), name) for name, kind in own.items()}
    config = _validated(RunConfig, settings)
    _follow(config, settings, stated)
    wanted = {each.section for each in involved(config.methods)} | {config.scheduler}
    wanted |= {key.partition(".")[0] for key in stated}
    settings |= {name: section.model_dump(mode="json") for name, section in given.items() if name in wanted}
    return _validated(
        RunConfig, settings | {"unused": sorted(key for key in changed if _is_unused(key, config))}
    )


def _validated(kind: type[M], settings: dict[str, Any], section: str = "") -> M:
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        raise FedlarkError(explain(error, section)) from None


def _is_unused(key: str, config: RunConfig) -> bool:
    methods, section = involved(config.methods), key.partition(".")[0]
    if section in sections():
        return section != config.scheduler and all(each.section != section for each in methods)
    is_whole = config.devices.profile != "published"
    has_effect = {
        "radio.packet_bits": config.radio.packet_errors,
        "radio.downlink_power_w": is_whole,
        "radio.uav_hover_w": is_whole,
        "devices.receive_w": is_whole,
        "devices.flops_per_cycle": is_whole,
        "radio.rician_k_db": config.radio.fading == "rician",
        "radio.fading_block_s": config.radio.fading != "none",
        "aggregation.trim_share": config.aggregation.rule == "trimmed-mean",
        "aggregation.weight_by_rows": config.aggregation.rule == "mean",
        "model.hidden": config.model.name == "student",
        "model.dropout": config.model.name == "student",
    }
    return not has_effect.get(key, True) or all({key, section} & {*each.ignores} for each in methods)


def stated_settings(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """The layers as one, with dotted keys down to the settings themselves."""

    def dotted(table: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in table.items():
            if isinstance(value, Mapping):
                yield from dotted(value, f"{prefix}{key}.")
            else:
                yield _OTHER_NAMES.get(f"{prefix}{key}", f"{prefix}{key}"), value

    return {key: value for layer in layers for key, value in dotted(layer, "") if key != "unused"}


def _follow(config: RunConfig, settings: dict[str, Any], stated: Mapping[str, Any]) -> None:
    """Moves the settings that depend on one which the user gave, unless the user gave both."""
    if "radio.noise_w" not in stated:
        usual = RadioConfig()
        settings["radio"]["noise_w"] = usual.noise_w * (config.radio.bandwidth_hz / usual.bandwidth_hz)
    if "planning.cycles_per_row" in stated and "planning.count_flops" not in stated:
        settings["planning"]["count_flops"] = False
    if config.target is not None and not config.test_every:
        settings["test_every"] = 1
    if "privacy.epsilon" in stated and "privacy.noise_multiplier" not in stated:
        settings["privacy"]["noise_multiplier"] = None
    elif config.privacy.noise_multiplier and config.privacy.epsilon != PrivacyConfig().epsilon:
        raise FedlarkError(
            "privacy.noise_multiplier decides the epsilon of dp-fed: set it or privacy.epsilon"
        )


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """KEY=VALUE pairs. VALUE is TOML; a bare word is text, and `none` unsets the key."""
    parsed = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise FedlarkError(f"{assignment!r} is not of the form KEY=VALUE")
        parsed[key.strip()] = parse_value(text)
    return parsed


def parse_value(text: str) -> Any:
    text = text.strip()
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        if text.startswith("[") and text.endswith("]"):  # a shell has eaten the quotes
            return [parse_value(item) for item in text[1:-1].split(",") if item.strip(" [")]
        return text


def explain(error: ValidationError, section: str = "") -> str:
    """The first fault in one line, with the key and the value."""
    fault = error.errors()[0]
    key = ".".join(map(str, [section] * bool(section) + [*fault["loc"]]))
    message = fault["msg"].removeprefix("Value error, ")
    shown = "" if isinstance(fault["input"], dict | bytes) else f" = {reprlib.repr(fault['input'])}"
    return f"{key}{shown}: {message[:1].lower()}{message[1:]}" if key else message


def _merge(
    settings: dict[str, Any], layer: Mapping[str, Any], shapes: Mapping[str, Any], prefix: str
) -> None:
    """`shapes` holds the annotation of each key."""
    for path, value in layer.items():
        key, _, rest = path.partition(".")
        if key not in shapes and prefix == "devices." and not difflib.get_close_matches(key, shapes):
            raise FedlarkError(
                f"unknown setting {prefix + path!r}: one node's value is set as in devices.p_max_w.NODE"
            )
        if key not in shapes:
            nested = [
                f"{name}.{key}"
                for name, table in settings.items()
                if isinstance(table, dict) and key in table
            ]
            close = nested or difflib.get_close_matches(key, shapes, n=1)
            hint = f"; did you mean {prefix + close[0]!r}?" if close else ""
            raise FedlarkError(f"unknown setting {prefix + path!r}{hint}")
        inner = shapes[key]
        if rest:
            value = {rest: value}
        if isinstance(inner, type) and issubclass(inner, BaseModel):
            if not isinstance(value, Mapping):
                raise FedlarkError(f"{prefix + key} is a table: set one of {', '.join(inner.model_fields)}")
            fields = {name: field.annotation for name, field in inner.model_fields.items()}
            _merge(settings[key], value, fields, f"{prefix}{key}.")
        elif isinstance(settings[key], dict) and isinstance(value, Mapping):
            settings[key] |= value
        elif isinstance(value, bool) and type(settings[key]) is not bool and key != "error_value":
            raise FedlarkError(f"{prefix + key} = {str(value).lower()}: this setting is not true or false")
        elif isinstance(value, str) and value == "none" and type(None) in get_args(inner):
            settings[key] = None
        elif isinstance(value, str) and {tuple, list} & {
            get_origin(each) for each in (inner, *get_args(inner))
        }:
            settings[key] = [name.strip() for name in value.split(",")]
        else:
            settings[key] = value
