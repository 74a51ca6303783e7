"""Methods and schedulers by name, with their own settings. A config only names them; code never travels."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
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
SCHEDULERS: dict[str, Method] = {}
ROUND_KEYS = (
    "rounds",
    "local_epochs",
    "local_steps",
    "scheduler",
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
    return _registrar(METHODS, "method", name, settings, section or name, tuple(ignores), tuple(calls))


def scheduler(name: str, *, settings: type[BaseModel] | None = None) -> Callable[[F], F]:
    """Registers `function(view) -> nodes or Choice`, for use as a run's `scheduler`.

    `settings` is a pydantic model with defaults. Its keys are set as NAME.key, and it is `view.settings`.
    """
    return _registrar(SCHEDULERS, "scheduler", name, settings, name, (), ())


def _registrar(
    known: dict[str, Method],
    kind: str,
    name: str,
    settings: type[BaseModel] | None,
    section: str,
    ignores: tuple[str, ...],
    calls: tuple[str, ...],
) -> Callable[[F], F]:
    if not re.fullmatch(METHOD_NAME, name):
        raise FedlarkError(f"{name!r} is no {kind} name: use up to 40 lower-case letters, digits, - and _")
    others = SCHEDULERS if known is METHODS else METHODS
    taken = {*RunConfig.model_fields, *(each.section for each in others.values() if each.settings)}
    if settings and section in taken:
        raise FedlarkError(f"{section!r} is already a setting: give the {kind} another name")

    def register(function: F) -> F:
        known[name] = Method(function, settings, section, ignores, calls)
        return function

    return register


def sections() -> dict[str, type[BaseModel]]:
    return {
        each.section: each.settings for each in (*METHODS.values(), *SCHEDULERS.values()) if each.settings
    }


def settings_of(name: str, config: RunConfig, known: Mapping[str, Method] = METHODS) -> Any:
    own = known[name]
    return own.settings and own.settings.model_validate((config.model_extra or {}).get(own.section, {}))


def check_methods(names: Iterable[str]) -> None:
    for name in names:
        _check_known(name, METHODS, "method")


def check_plugins(config: RunConfig) -> None:
    check_methods(config.methods)
    _check_known(config.scheduler, SCHEDULERS, "scheduler")


def _check_known(name: str, known: Mapping[str, Method], kind: str) -> None:
    if name not in known:
        close = difflib.get_close_matches(name, known, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(sorted(known))}"
        raise FedlarkError(f"there is no {kind} {name!r}: {hint}")


def involved(names: Iterable[str]) -> list[Method]:
    """The registered ones among these methods, and those that they run."""
    own = [METHODS[name] for name in names if name in METHODS]
    return [*own, *(called for each in own for called in involved(each.calls))]
