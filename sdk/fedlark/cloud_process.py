"""The cloud in one process: store, gateway, planner, run queue and REST, wired together."""

import logging
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from fedlark.report.html import render_html
from fedlark.report.terminal import format_result
from fedlark_cloud.gateway.grpc_fleet import GrpcFleet
from fedlark_cloud.gateway.grpc_planner import GrpcPlanner
from fedlark_cloud.rest.access import Access
from fedlark_cloud.rest.app import create_app
from fedlark_cloud.rest.monitor import Monitor
from fedlark_cloud.rest.server import serving
from fedlark_cloud.rest.tls import server_context
from fedlark_cloud.rounds.run import RETRY_S, Services
from fedlark_cloud.runs.autostart import Wanted, autostart
from fedlark_cloud.runs.queue import RunQueue
from fedlark_cloud.storage.redis_store import RedisStore
from fedlark_cloud.storage.run_store import RunStore
from fedlark_cloud.storage.store import SqliteStore
from fedlark_core.errors import UnavailableError
from fedlark_core.wire.credentials import Identity, keep_secret, write_secret
from fedlark_core.wire.home import Home

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CloudSettings:
    """The options of `fedlark cloud`, which describes them."""

    home: Home
    host: str
    port: int
    public_url: str | None
    tls_cert: Path | None
    tls_key: Path | None
    gateway: str
    public_gateway_port: int | None
    optimizer: str
    redis_url: str
    redis_password_file: Path | None
    grace_s: float
    device: str
    runs: Sequence[Wanted]


@contextmanager
def running_cloud(settings: CloudSettings) -> Iterator[None]:
    home = settings.home
    identity = Identity.load(home.cloud, publish=home.edge_credential)
    tls = _rest_tls(settings, identity)
    with ExitStack() as stack:
        store = stack.enter_context(closing(RedisStore(settings.redis_url, settings.redis_password_file)))
        # Devices, fences and sessions stay beside the key, so that they do not depend on Redis.
        gateway_store = stack.enter_context(closing(SqliteStore(home.cloud / "gateway.sqlite")))
        fleet = stack.enter_context(
            closing(
                GrpcFleet(
                    settings.gateway, identity, gateway_store, settings.grace_s, settings.public_gateway_port
                )
            )
        )
        planner = stack.enter_context(closing(GrpcPlanner(settings.optimizer, home.optimizer_credential)))
        runs = RunStore(store)
        monitor = Monitor(runs, fleet, format_result)
        queue = RunQueue(Services(runs, fleet, planner, monitor.observers, settings.device, serves=True))
        access = Access(keep_secret(home.admin_token), gateway_store, settings.public_url)
        app = create_app(queue, monitor, access, render_html)
        stack.enter_context(serving(app, settings.host, settings.port, settings.public_url, tls))
        if not settings.tls_cert:
            log.info("the HTTPS certificate's SHA-256 is %s", identity.credential.fingerprint)
        log.info("agents can join on port %d", fleet.public_port)
        _prepare_store(store, queue, settings.runs)
        for worker in (queue, app.state.served, app.state.schedules):
            worker.start()
            stack.callback(worker.close)
        yield


def _rest_tls(settings: CloudSettings, identity: Identity) -> ssl.SSLContext:
    if settings.tls_cert:
        return server_context(settings.tls_cert, settings.tls_key or settings.tls_cert)
    home, credential = settings.home, identity.credential
    write_secret(home.cloud_certificate, credential.certificate_pem.decode().strip())
    return server_context(home.cloud_certificate, home.cloud_key)


def _prepare_store(store: RedisStore, queue: RunQueue, runs: Sequence[Wanted]) -> None:
    said = ""
    while True:
        try:
            queue.runs.check_format()
            if not store.is_durable():
                log.warning(
                    "Redis can lose writes in a crash: start it with --appendonly yes --appendfsync always"
                )
            return autostart(queue, runs)
        except UnavailableError as error:
            if str(error) != said:
                log.warning("%s", error)
            said = str(error)
            time.sleep(RETRY_S)
