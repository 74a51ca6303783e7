"""From a preset and overrides to a checked RunConfig."""

import difflib
import reprlib
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from fedlark_core.config.presets import PRESETS
from fedlark_core.config.privacy import PrivacyConfig
from fedlark_core.config.radio import RadioConfig
from fedlark_core.config.run import RunConfig
from fedlark_core.errors import FedlarkError


def build_config(preset: str = "frames", *layers: Mapping[str, Any]) -> RunConfig:
    """Later layers win. A layer nests its tables, or writes the path with dots: `privacy.epsilon`."""
    if preset not in PRESETS:
        raise FedlarkError(f"unknown preset {preset!r}: choose from {', '.join(PRESETS)}")
    settings = RunConfig().model_dump()
    for layer in (PRESETS[preset], *layers):
        _merge(settings, layer, RunConfig, "")
    try:
        config = RunConfig.model_validate(settings)
        _follow(config, settings, stated_settings(*layers))
        return RunConfig.model_validate(settings)
    except ValidationError as error:
        raise FedlarkError(explain(error)) from None


def stated_settings(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """The layers as one, with dotted keys down to the settings themselves."""

    def dotted(table: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in table.items():
            if isinstance(value, Mapping) and prefix + key not in ("data.categories", "data.bounds"):
                yield from dotted(value, f"{prefix}{key}.")
            else:
                yield prefix + key, value

    return {key: value for layer in layers for key, value in dotted(layer, "")}


def _follow(config: RunConfig, settings: dict[str, Any], stated: Mapping[str, Any]) -> None:
    """Moves the settings that depend on one which the user gave, unless the user gave both."""
    if "radio.noise_w" not in stated:
        usual = RadioConfig()
        settings["radio"]["noise_w"] = usual.noise_w * (config.radio.bandwidth_hz / usual.bandwidth_hz)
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


def explain(error: ValidationError) -> str:
    """The first fault in one line, with the key and the value."""
    fault = error.errors()[0]
    key = ".".join(map(str, fault["loc"]))
    message = fault["msg"].removeprefix("Value error, ")
    shown = "" if isinstance(fault["input"], dict | bytes) else f" = {reprlib.repr(fault['input'])}"
    return f"{key}{shown}: {message[:1].lower()}{message[1:]}" if key else message


def _merge(settings: dict[str, Any], layer: Mapping[str, Any], section: type[BaseModel], prefix: str) -> None:
    for path, value in layer.items():
        key, _, rest = path.partition(".")
        if key not in section.model_fields:
            nested = [
                f"{name}.{key}"
                for name, table in settings.items()
                if isinstance(table, dict) and key in table
            ]
            close = nested or difflib.get_close_matches(key, section.model_fields, n=1)
            hint = f"; did you mean {prefix + close[0]!r}?" if close else ""
            raise FedlarkError(f"unknown setting {prefix + path!r}{hint}")
        field = section.model_fields[key]
        inner = field.annotation
        if rest:
            value = {rest: value}
        if isinstance(inner, type) and issubclass(inner, BaseModel):
            if not isinstance(value, Mapping):
                raise FedlarkError(f"{prefix + key} is a table: set one of {', '.join(inner.model_fields)}")
            _merge(settings[key], value, inner, f"{prefix}{key}.")
        elif isinstance(settings[key], dict) and isinstance(value, Mapping):
            settings[key] |= value
        elif isinstance(value, bool) and type(settings[key]) is not bool and key != "error_value":
            raise FedlarkError(f"{prefix + key} = {str(value).lower()}: this setting is not true or false")
        elif isinstance(value, str) and value == "none" and type(None) in get_args(inner):
            settings[key] = None
        elif isinstance(value, str) and tuple in map(get_origin, (inner, *get_args(inner))):
            settings[key] = [name.strip() for name in value.split(",")]
        else:
            settings[key] = value
