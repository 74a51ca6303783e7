"""The settings that a run takes, and checking them before it is queued."""

import re
from typing import Annotated, Any, Literal, get_args, get_origin

from fastapi import APIRouter, Query
from pydantic_core import to_jsonable_python

from fedlark_cloud.rest.errors import documented
from fedlark_cloud.rest.models import Check, Fault, Setting, Submission
from fedlark_cloud.rest.submissions import submitted_config
from fedlark_core.config.build import build_config, stated_settings
from fedlark_core.config.listing import Leaf, leaves
from fedlark_core.config.methods import SCHEDULERS, check_plugins, sections
from fedlark_core.config.presets import PRESETS
from fedlark_core.errors import FedlarkError

_MOST_FAULTS = 20
_HELP = {
    "data.source": "`simulated`, `colosseum`, `mnist`, `own` for the edges' own data, or a name that they "
    "were given with `--data NAME=PATH`. Unset, their own data if they have any."
}
"""Where a submission takes less than the command line does."""


def routes() -> APIRouter:
    router = APIRouter(prefix="/v1/settings", tags=["runs"])

    @router.get("")
    def list_settings(preset: Annotated[str, Query(max_length=100)] = "frames") -> list[Setting]:
        """Every setting, those of the operator's plugins included, with its value in this preset."""
        found = list(leaves(build_config(preset)))
        for name, kind in sorted(sections().items()):
            found += leaves(kind(), f"{name}.")
        stated = stated_settings(PRESETS[preset])
        return [_described(leaf._replace(value=stated.get(leaf.key, leaf.value))) for leaf in found]

    @router.post("/check", responses=documented(400, 413))
    def check_settings(submission: Submission) -> Check:
        """What `POST /v1/runs` would refuse, and which settings would have no effect. It queues nothing."""
        faults: list[Fault] = []
        while len(faults) < _MOST_FAULTS:
            try:
                config = submitted_config(submission)
                check_plugins(config)
            except FedlarkError as error:
                typed = {text.partition("=")[0].strip(): text for text in submission.assignments}
                key = _named_first(str(error), list(typed))
                faults.append(Fault(key=key, detail=str(error).encode(errors="replace").decode()))
                if key is None:
                    break
                del typed[key]  # Only the first fault is raised, so the rest show once it is gone.
                submission = submission.model_copy(update={"assignments": list(typed.values())})
            else:
                return Check(faults=faults, unused=list(config.unused))
        return Check(faults=faults, unused=[])

    return router


def _described(leaf: Leaf) -> Setting:
    kinds = _kinds(leaf.annotation) - {type(None)}
    choices: list[Any] = [value for kind in kinds if get_origin(kind) is Literal for value in get_args(kind)]
    if kinds == {bool}:
        choices = [True, False]
    elif not all(get_origin(kind) is Literal for kind in kinds):
        choices = list(SCHEDULERS) if leaf.key == "scheduler" else []
    return Setting(
        key=leaf.key,
        help=_HELP.get(leaf.key, leaf.meaning),
        default=to_jsonable_python(leaf.value, fallback=str),
        choices=to_jsonable_python(choices),
        is_text=kinds == {str},
        is_optional=type(None) in _kinds(leaf.annotation),
    )


def _kinds(annotation: Any) -> set[Any]:
    """The members of a union, without their constraints."""
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _kinds(members[0])
    if origin in (get_origin(int | str), get_origin(Literal[0] | None)):
        return {kind for member in members for kind in _kinds(member)}
    return {annotation}


def _named_first(message: str, keys: list[str]) -> str | None:
    """The key that the message names first: in full, or else by its last part."""
    for names in ({key: key for key in keys}, {key: key.rpartition(".")[2] for key in keys}):
        places = {
            key: found.start()
            for key, name in names.items()
            if (found := re.search(rf"(?<![\w.]){re.escape(name)}\b", message))
        }
        if places:
            return min(places, key=places.__getitem__)
    return None
