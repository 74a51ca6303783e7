"""The agent's link controllers: one for each link that a program on the machine asks about."""

import logging
import secrets
import threading
import time
from collections import OrderedDict
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import Field

from fedlark_core.config.link import LINK_METHOD
from fedlark_core.config.section import Section
from fedlark_core.errors import FedlarkError
from fedlark_core.files import write_whole
from fedlark_edge.link.controller import Choice, LinkController
from fedlark_edge.serving import kept
from fedlark_edge.serving.link_watch import LinkWatch
from fedlark_edge.state import folder_name

log = logging.getLogger(__name__)

ROUTES = ("/link/choose", "/link/observe", "/link/score")
MOST_LINKS = 256
"""In memory, and as many again on disk. The one that has been idle longest makes room."""
MOST_WAITING = 16_384
"""Choices whose outcome has not come, over all links. Older ones count as lost."""
FOLDER = "link-controllers"
LOOK_EVERY_S, _SAVE_EVERY_S = 1.0, 60.0


class _Which(Section):
    node: str | None = None
    dataset: str | None = None
    link: str = Field(default="", max_length=200)
    """Tells apart the links of one node, such as a base station's users."""


class _Choose(_Which):
    row: dict[str, float | str | None]


class _Score(_Which):
    reset: bool = False


class _Observe(Section):
    choice: int
    error: bool
    sent: int | None = None


def kept_link_model(state_dir: Path, node: str | None, dataset: str | None) -> kept.Kept:
    """The node's. One that has none gets the fleet's, as another node here keeps it."""
    for name in dict.fromkeys([node, None]):
        files = kept.state_files(state_dir, name, dataset)
        holders = [file for file in files if kept.read_shelf(file).served(LINK_METHOD)]
        holders = [file for file in holders if name and not kept.is_for_any_node(file)] or holders
        holders = kept.own_data_first(holders)
        if len({file.parents[1] for file in holders}) > 1:
            raise FedlarkError("choose a dataset: link models are kept for several")
        fleets = list(filter(kept.is_for_any_node, holders))
        own = [file for file in holders if file not in fleets]
        if files := own if name == node and len(own) == 1 else fleets or own:
            return kept.kept_model([max(files, key=lambda file: file.stat().st_mtime_ns)], LINK_METHOD)
    raise FedlarkError("no link model is kept here: let a `link` run finish first")


@dataclass
class _Link:
    run: str
    controller: LinkController
    file: Path
    looked_at_s: float
    saved_at_s: float
    watch: LinkWatch


class Links:
    """What a link has learned is saved every minute and at the end, and lasts until its model changes."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir, self._lock = state_dir, threading.Lock()
        self._links = OrderedDict[tuple[str | None, str | None, str], _Link]()
        self._waiting = OrderedDict[int, tuple[_Link, Choice]]()
        self._watches: dict[Path, LinkWatch] = {}
        """By the state that keeps the model, so that callers cannot add series without end."""
        # A choice from before a restart must not pass for a new one. JSON holds integers up to 2**53.
        self._numbers = count(secrets.randbelow(2**52))

    def answer(self, route: str, body: bytes) -> dict[str, Any]:
        with self._lock:
            if route == "/link/choose":
                return self._choose(_Choose.model_validate_json(body))
            if route == "/link/observe":
                return self._observe(_Observe.model_validate_json(body))
            request = _Score.model_validate_json(body or b"{}")
            link = self._link(request)
            return {"run": link.run, **asdict(link.controller.score(request.reset))}

    def watches(self) -> dict[Path, LinkWatch]:
        """As they stand now."""
        with self._lock:
            return deepcopy(self._watches)

    def close(self) -> None:
        with self._lock:
            for link in self._links.values():
                self._save(link)

    def _choose(self, request: _Choose) -> dict[str, Any]:
        link, number = self._link(request), next(self._numbers)
        started_s = time.perf_counter()
        choice = link.controller.choose(request.row)
        link.watch.chose(choice, time.perf_counter() - started_s)
        self._waiting[number] = link, choice
        if len(self._waiting) > MOST_WAITING:
            self._waiting.popitem(last=False)
        return {
            "run": link.run,
            "choice": number,
            "mcs": choice.mcs,
            "error_probability": choice.error_probability,
            "fallback": choice.fallback,
        }

    def _observe(self, request: _Observe) -> dict[str, Any]:
        if waiting := self._waiting.pop(request.choice, None):
            link, choice = waiting
            link.controller.observe(choice, request.error, request.sent)
            sent, table = choice.mcs if request.sent is None else request.sent, link.controller.table
            if sent in table.mcs:
                link.watch.observed(choice.error_probabilities.item(table.mcs.index(sent)), request.error)
        return {"known": waiting is not None}

    def _link(self, which: _Which) -> _Link:
        key, now_s = (which.dataset, which.node, which.link), time.monotonic()
        link = self._links.get(key)
        if link is None or now_s - link.looked_at_s > LOOK_EVERY_S:
            found = kept_link_model(self._state_dir, which.node, which.dataset)
            if link is None or link.run != found.run:
                file = self._state_dir / FOLDER / f"{folder_name(repr(key))}.safetensors"
                controller, watch = LinkController(found.model), self._watch(found)
                link = self._links[key] = _Link(found.run, controller, file, now_s, now_s, watch)
                with suppress(OSError, FedlarkError):  # It has saved nothing yet, or with another model.
                    link.controller.restore(file.read_bytes())
            link.looked_at_s, link.watch = now_s, self._watch(found)
        self._links.move_to_end(key)
        if len(self._links) > MOST_LINKS:
            self._save(self._links.popitem(last=False)[1])
        if now_s - link.saved_at_s > _SAVE_EVERY_S:
            self._save(link)
        return link

    def _watch(self, found: kept.Kept) -> LinkWatch:
        if found.file not in self._watches or self._watches[found.file].run != found.run:
            self._watches[found.file] = LinkWatch(found.run)
        return self._watches[found.file]

    def _save(self, link: _Link) -> None:
        link.saved_at_s = time.monotonic()
        try:
            write_whole(link.file, [link.controller.save()])
            files = sorted(link.file.parent.glob("*.safetensors"), key=lambda file: file.stat().st_mtime_ns)
            for file in files[: -2 * MOST_LINKS]:
                file.unlink()
        except (OSError, FedlarkError) as error:  # A full disk must not stop the radio.
            log.warning("What a link has learned is not saved: %s", error)
