"""The fleet seam on Ray: each CPU of the cluster, or each GPU, hosts one agent, as an actor."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from fedlark.plugins import load_plugins
from fedlark_cloud.rounds.fleet import Roster
from fedlark_core.errors import FedlarkError
from fedlark_core.wire.messages import Offer, Order, Reading, Reply
from fedlark_edge.agent import Agent
from fedlark_edge.catalog import Catalog
from fedlark_edge.options import EdgeOptions

try:
    import ray
except ImportError:
    raise FedlarkError("the Ray engine needs the extra `ray`: in a clone, run pip install '.[ray]'") from None

T = TypeVar("T")
_POLL_S = 0.25
_RESTARTS = 3


class _Host:
    def __init__(self, catalog: Catalog, options: EdgeOptions, plugins: Sequence[str]) -> None:
        self._agent = Agent(catalog, options)
        self._plugins = plugins

    def offer(self, reading: Reading, dataset: str) -> Offer:
        load_plugins(self._plugins)
        return self._agent.offer(reading, dataset)

    def handle(self, order: Order) -> list[Reply]:
        load_plugins(self._plugins)  # Again, as Ray may have restarted the actor.
        return list(self._agent.handle(order))


class RayFleet:
    """A node stays with one actor for the whole run. Ray restarts one that dies, and repeats its order."""

    def __init__(self, catalog: Catalog, options: EdgeOptions, dataset: str, plugins: Sequence[str]) -> None:
        _connect()
        self._needs = _needs(options.device)
        self._arguments = ray.put(catalog), replace(options, threads=1), plugins
        self._dataset = dataset
        self._hosts = [self._start_host()]
        self._host_of: dict[str, int] = {}

    def open(self, reading: Reading, dataset: str | None) -> Roster:
        roster = Roster(**dict(_fetch(self._hosts[0].offer.remote(reading, self._dataset))))
        # What others hold would leave actors pending for ever.
        free, total = self._room(ray.available_resources()), self._room(ray.cluster_resources())
        wanted = min(len(roster.nodes), len(self._hosts) + free, total)
        self._hosts += [self._start_host() for _ in range(wanted - len(self._hosts))]
        self._host_of = {node: index % len(self._hosts) for index, node in enumerate(roster.nodes)}
        return roster

    def ask(self, order: Order, timeout_s: float, check: Callable[[], None]) -> Iterator[Reply]:
        shares: list[dict[str, bytes]] = [{} for _ in self._hosts]
        for node in order.nodes:
            shares[self._host_of[node]][node] = order.own_payloads.get(node, b"")
        pending = [
            host.handle.remote(replace(order, nodes=tuple(share), own_payloads=share))
            for host, share in zip(self._hosts, shares, strict=True)
            if share
        ]
        while pending:
            check()
            done, pending = ray.wait(pending, timeout=_POLL_S)
            for replies in done:
                yield from _fetch(replies)

    def close(self) -> None:
        for host in self._hosts:
            ray.kill(host)

    def _room(self, resources: dict[str, float]) -> int:
        kinds = ("CPU", "GPU") if self._needs["num_gpus"] else ("CPU",)
        return int(min(resources.get(kind, 0) for kind in kinds))

    def _start_host(self) -> Any:
        actor = ray.remote(**self._needs, max_restarts=_RESTARTS, max_task_retries=_RESTARTS)(_Host)
        return actor.remote(*self._arguments)


def spread(calls: Sequence[Callable[[], T]], device: str = "cpu") -> list[T]:
    """Makes each call on a CPU or GPU of the cluster, and returns their results in order."""
    _connect()
    # A second try would find the first one's folder, so a lost call is left to `--resume`.
    remote = ray.remote(**_needs(device), max_retries=0)(lambda call: call())
    pending = [remote.remote(call) for call in calls]
    try:
        return [_fetch(result) for result in pending]
    except BaseException:
        # Only the unfinished: Ray can crash if it is told to cancel a call that is just ending.
        for result in ray.wait(pending, num_returns=len(pending), timeout=0)[1]:
            ray.cancel(result)
        raise


def _connect() -> None:
    """Joins the cluster in RAY_ADDRESS or one that runs here, or else starts one."""
    if not ray.is_initialized():
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        ray.init(include_dashboard=False, logging_level="warning")


def _needs(device: str) -> dict[str, int]:
    """Ray hides the GPUs from a worker that asks for none, and shows the one that it grants as the first."""
    if device not in ("cpu", "cuda"):
        raise FedlarkError(f"Ray chooses each worker's GPU: give the device as cuda, not {device!r}")
    if device == "cuda" and not ray.cluster_resources().get("GPU"):
        raise FedlarkError("the Ray cluster has no GPU: use the device cpu")
    return {"num_cpus": 1, "num_gpus": int(device == "cuda")}


def _fetch(result: Any) -> Any:
    try:
        return ray.get(result)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, FedlarkError):
            raise error.cause from None
        raise
    except ray.exceptions.RayError as error:
        raise FedlarkError(f"Ray lost a worker ({type(error).__name__}): carry on with --resume") from error
