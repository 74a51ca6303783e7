"""Methods by name, with their own settings. A config only ever names a method; its code never travels."""

import difflib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel

from fedlark_core.config.run import METHOD_NAME, RunConfig
from fedlark_core.errors import FedlarkError

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Method:
    function: Callable[[Any], Any]
    settings: type[BaseModel] | None
    section: str
    ignores: tuple[str, ...]
    calls: tuple[str, ...]


METHODS: dict[str, Method] = {}
ROUND_KEYS = (
    "rounds",
    "local_epochs",
    "participation",
    "update_bits",
    "downlink_bits",
    "monitor",
    "recipe",
    "aggregation",
)
"""The settings that only federated rounds use."""


def method(
    name: str,
    *,
    settings: type[BaseModel] | None = None,
    section: str | None = None,
    ignores: Iterable[str] = (),
    calls: Iterable[str] = (),
) -> Callable[[F], F]:
    """Registers `function(job) -> Outcome`, for use in a run's `methods`.

    `settings` is a pydantic model with defaults. Its keys are set as NAME.key, or as `section`.key where
    methods share them, and it is `job.settings`. `ignores` lists the run's keys that have no effect on the
    method, and `calls` the methods that it runs; with these, a result can say which settings went unused.
    """
    if not re.fullmatch(METHOD_NAME, name):
        raise FedlarkError(f"{name!r} is no method name: use up to 40 lower-case letters, digits, - and _")
    if settings and (section or name) in RunConfig.model_fields:
        raise FedlarkError(f"{section or name!r} is already a setting: give the method another name")

    def register(function: F) -> F:
        METHODS[name] = Method(function, settings, section or name, tuple(ignores), tuple(calls))
        return function

    return register


def sections() -> dict[str, type[BaseModel]]:
    return {each.section: each.settings for each in METHODS.values() if each.settings}


def settings_of(name: str, config: RunConfig) -> Any:
    own = METHODS[name]
    return own.settings and own.settings.model_validate((config.model_extra or {}).get(own.section, {}))


def check_methods(names: Iterable[str]) -> None:
    for name in names:
        if name not in METHODS:
            close = difflib.get_close_matches(name, METHODS, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(sorted(METHODS))}"
            raise FedlarkError(f"there is no method {name!r}: {hint}")


def involved(names: Iterable[str]) -> list[Method]:
    """The registered ones among these methods, and those that they run."""
    own = [METHODS[name] for name in names if name in METHODS]
    return [*own, *(called for each in own for called in involved(each.calls))]
