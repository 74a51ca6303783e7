"""`fedlark cloud`, `edge` and `optimizer`. Every option can also be set as a FEDLARK_* variable."""

import gc
import logging
import os
import re
import signal
import socket
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedlark_core.config.privacy import DEFAULT_GROUP, MAX_GROUP, Level
from fedlark_core.errors import FedlarkError
from fedlark_core.wire.home import Home

if TYPE_CHECKING:
    from fedlark_core.config.devices import DevicesConfig
    from fedlark_core.config.trace import TraceReading
    from fedlark_core.wire.messages import Reading

log = logging.getLogger(__name__)
_NAMED_DATASET = re.compile(r"([A-Za-z][\w-]{0,63})=(.+)", re.DOTALL)
_BETWEEN_ASSIGNMENTS = re.compile(r"[\s;]+(?=[\w.]+\s*=)")


def _option(name: str, description: str, metavar: str | None = None, **limits: Any) -> Any:
    variable = f"FEDLARK_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, help=description, metavar=metavar, **limits)


Plugins = Annotated[
    list[str] | None, _option("plugin", "Registers models, methods or schedulers.", "MODULE|FILE.py")
]
LogJson = Annotated[bool, _option("log-json", "Log JSON lines.")]
TorchDevice = Annotated[str, _option("device", "Train on cpu, or cuda.")]


def cloud(
    runs: Annotated[
        str | None,
        _option(
            "runs", "Presets to start, or none. Default: frames, then vehicles if nothing is set.", "A,B"
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A setting of those runs.  [env var: FEDLARK_SET]"),
    ] = None,
    host: Annotated[str, _option("host", "Where REST listens. Other machines must use HTTPS.")] = "127.0.0.1",
    port: Annotated[int, _option("port", "REST's port.", min=0, max=65535)] = 8000,
    public_url: Annotated[str | None, _option("public-url", "REST as a browser reaches it.", "URL")] = None,
    tls_cert: Annotated[
        Path | None, _option("tls-cert", "REST's certificate chain, in PEM. Default: the cloud's own.")
    ] = None,
    tls_key: Annotated[Path | None, _option("tls-key", "Its key, unless that file holds it.")] = None,
    gateway: Annotated[str, _option("gateway", "Where agents join.", "HOST:PORT")] = "127.0.0.1:50051",
    public_gateway_port: Annotated[
        int | None, _option("public-gateway-port", "Its port as devices see it.", min=1, max=65535)
    ] = None,
    optimizer: Annotated[str, _option("optimizer", "The optimizer.", "HOST:PORT")] = "127.0.0.1:50052",
    redis_url: Annotated[str, _option("redis-url", "The store.", "URL")] = "redis://127.0.0.1:6379",
    redis_password_file: Annotated[Path | None, _option("redis-password-file", "Its password.")] = None,
    grace_s: Annotated[
        float, _option("grace-s", "How long a round waits for a node's agent to come back.", min=0, max=3600)
    ] = 10,
    device: TorchDevice = "cpu",
    plugins: Plugins = None,
    log_json: LogJson = False,
) -> None:
    """Run the cloud: the round engine, the agents' gateway, REST and the dashboard."""
    if tls_key and not tls_cert:
        raise FedlarkError("--tls-key needs --tls-cert")
    _begin(log_json, plugins or [], device)
    from fedlark.cloud_process import CloudSettings, running_cloud
    from fedlark_cloud.runs.autostart import Wanted
    from fedlark_core.config.build import parse_assignments

    overrides = _from_variable() | parse_assignments(assignments or ())
    data = os.environ.get("FEDLARK_DATA", "")
    presets = (runs or ("frames" if overrides or data else "frames,vehicles")).replace(",", " ").split()
    settings = CloudSettings(
        home=Home(),
        host=host,
        port=port,
        public_url=public_url,
        tls_cert=tls_cert,
        tls_key=tls_key,
        gateway=gateway,
        public_gateway_port=public_gateway_port,
        optimizer=optimizer,
        redis_url=redis_url,
        redis_password_file=redis_password_file,
        grace_s=grace_s,
        device=device,
        runs=[Wanted.of(preset, overrides, data) for preset in presets if preset != "none"],
    )
    with running_cloud(settings):
        _stay()


def optimizer(
    listen: Annotated[str, _option("listen", "Where the cloud asks.", "HOST:PORT")] = "127.0.0.1:50052",
    log_json: LogJson = False,
) -> None:
    """Run the optimizer, which plans every round."""
    _begin(log_json)
    from fedlark_core.wire.credentials import Identity
    from fedlark_optimizer.service import serve

    home = Home()
    server, port = serve(listen, Identity.load(home.optimizer, publish=home.optimizer_credential))
    log.info("planning on port %d", port)
    try:
        _stay()
    finally:
        server.stop(grace=1).wait()


def edge(
    cloud: Annotated[str, _option("cloud", "The cloud's gateway.", "HOST:PORT")] = "127.0.0.1:50051",
    credential: Annotated[
        str | None,
        _option("credential", "From `fedlark credential issue`; not needed beside the cloud.", "TEXT|FILE"),
    ] = None,
    data: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]PATH", help="Your data. Repeatable.  [env var: FEDLARK_DATA]"),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="data.KEY, radio.trace_KEY: how your files are read  [env var: FEDLARK_SET]; "
            "devices.KEY: your hardware.",
        ),
    ] = None,
    share: Annotated[Level, _option("share", "What may leave a node.")] = "updates",
    min_group: Annotated[
        int, _option("min-group", "At level sums, the fewest nodes in a sum.", min=2, max=MAX_GROUP)
    ] = DEFAULT_GROUP,
    epsilon_cap: Annotated[
        float | None, _option("epsilon-cap", "A node's total epsilon. Default: 8 if private, else none.")
    ] = None,
    csi: Annotated[
        str | None, _option("csi", "Channel traces, SUMO XML or a live radio.", "PATH|MODULE:FUNCTION")
    ] = None,
    hook: Annotated[
        str | None, _option("hook", "Gets each node's f, p and relay choice.", "MODULE:FUNCTION")
    ] = None,
    share_position: Annotated[bool, _option("share-position", "Let real positions leave.")] = False,
    state: Annotated[Path | None, _option("state", "Models and ledgers. Default: ~/.fedlark/edge.")] = None,
    serve_predictions: Annotated[
        str | None, _option("serve-predictions", "Predict for programs on this host.", "PORT|SOCKET")
    ] = None,
    threads: Annotated[int, _option("threads", "Cores to train on.", min=1, max=1024)] = 1,
    ready_file: Annotated[Path | None, _option("ready-file", "Exists while the agent is connected.")] = None,
    device: TorchDevice = "cpu",
    plugins: Plugins = None,
    log_json: LogJson = False,
) -> None:
    """Run an agent, which trains its nodes for a cloud. It dials out, and opens no port."""
    if min_group != DEFAULT_GROUP and share != "sums":
        raise FedlarkError(f"--min-group {min_group} holds only with --share sums, and the level is {share}")
    if epsilon_cap is not None and not 0 < epsilon_cap < float("inf"):
        raise FedlarkError(f"--epsilon-cap {epsilon_cap:g}: it must be above 0 and finite")
    sources = _sources(data or [_data_from_variable()])
    reading, hardware, trace = _operators_settings(assignments or [])
    os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    _begin(log_json, plugins or [], device)
    from fedlark_core.wire.channels import check_address

    check_address(cloud)
    from fedlark_core.wire.hosts import proxy_for
    from fedlark_edge.agent import Agent
    from fedlark_edge.catalog import Catalog
    from fedlark_edge.csi.hooks import channel_option, load_function
    from fedlark_edge.csi.sources import open_channel
    from fedlark_edge.options import EdgeOptions
    from fedlark_edge.service import serve
    from fedlark_edge.serving.desk import Desk
    from fedlark_edge.serving.keeper import Keeper
    from fedlark_edge.serving.server import serving
    from fedlark_edge.state import check_writable
    from fedlark_edge.uplink import Uplink, credential_source

    options = EdgeOptions(
        state_dir=state or Home().edge,
        share=share,
        min_group=min_group,
        epsilon_cap=epsilon_cap,
        channel=open_channel(channel_option(csi), trace),
        share_position=share_position,
        hardware=hardware,
        on_setting=load_function(hook) if hook else None,
        device=device,
        threads=threads,
    )
    name = f"{socket.gethostname()}:{os.getpid()}".removesuffix(":1")
    desk = Desk(options.state_dir)

    def on_change(is_connected: bool) -> None:
        desk.is_connected = is_connected
        _mark_ready(ready_file, is_connected)

    keeper = Keeper(desk, sources, share)
    uplink = Uplink(
        cloud, credential_source(credential), name, on_change, proxy=proxy_for(cloud), on_serving=keeper.take
    )
    _mark_ready(ready_file, False)
    check_writable(options.state_dir)
    log.info("sharing level %s; state in %s", share, options.state_dir)
    with ExitStack() as stack:
        if serve_predictions:
            log.info("predicting at %s", stack.enter_context(serving(serve_predictions, desk)))
        import fedlark_core.learning.training.trainer  # noqa: F401  (now, and not during the first round)

        gc.freeze()
        serve(Agent(Catalog(sources, reading), options), uplink)


def _from_variable() -> dict[str, Any]:
    from fedlark_core.config.build import parse_assignments

    text = os.environ.get("FEDLARK_SET", "").strip("; \n")
    return parse_assignments(filter(None, _BETWEEN_ASSIGNMENTS.split(text)))


def _operators_settings(assignments: list[str]) -> tuple["Reading", "DevicesConfig", "TraceReading"]:
    """The variable is shared with the cloud, so its other keys are passed over."""
    from fedlark_core.config.build import build_config, parse_assignments
    from fedlark_core.config.trace import TraceReading
    from fedlark_core.wire.messages import Reading

    def is_reading(key: str) -> bool:
        section, name, *_ = f"{key}.".split(".")
        return section in ("data", "seed") or (section == "radio" and name in TraceReading.model_fields)

    given = parse_assignments(assignments)
    if other := [key for key in given if not (is_reading(key) or key.startswith("devices."))]:
        raise FedlarkError(
            f"{other[0]!r} is a setting of a run: an edge takes only data.*, devices.KEY, seed, "
            "and the radio.trace_* keys that say how its trace is read"
        )
    shared = {key: value for key, value in _from_variable().items() if is_reading(key)}
    config = build_config("frames", shared, given)
    for key, value in config.devices:
        if isinstance(value, tuple) or (key == "profile" and "devices.profile" in given):
            raise FedlarkError(
                f"an edge declares numbers, as in devices.p_max_w=0.2: devices.{key} is not one"
            )
    return Reading(data=config.data, seed=config.seed), config.devices, config.radio


def _data_from_variable() -> str:
    from fedlark.mounted_data import under_host_name

    path, mount = os.environ.get("FEDLARK_DATA", ""), os.environ.get("FEDLARK_DATA_MOUNT")
    if not (path and mount):
        return path
    if not os.access(mount, os.R_OK):
        raise FedlarkError(f"the container's user may not read the data {path}")
    return str(under_host_name(Path(mount), path))


def _sources(texts: list[str]) -> dict[str, Any]:
    from fedlark_core.wire.messages import OWN_DATASET

    sources: dict[str, Path] = {}
    for text in filter(None, texts):
        named = None if os.path.lexists(text) else _NAMED_DATASET.fullmatch(text)
        name, place = named.groups() if named else (OWN_DATASET, text)
        if name in sources:
            raise FedlarkError(f"two datasets are named {name!r}: write --data NAME=PATH with distinct names")
        sources[name] = Path(place).expanduser()
        if not os.access(sources[name], os.R_OK):
            raise FedlarkError(f"the data {place} does not exist, or this user may not read it")
    return sources


def _mark_ready(path: Path | None, is_ready: bool) -> None:
    try:
        if path:
            path.touch() if is_ready else path.unlink(missing_ok=True)
    except OSError as error:
        raise FedlarkError(f"cannot write {path}: {error.strerror}") from error


def _begin(log_json: bool, plugins: list[str] | None = None, device: str = "cpu") -> None:
    # Waiting threads spin by default, which is many times slower on cores that the services share.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    from fedlark.plugins import load_plugins
    from fedlark_core.logs import configure_logging

    configure_logging(log_json)
    if plugins is not None:
        load_plugins(plugins)
    if device != "cpu":
        from fedlark_core.learning.training.trainer import check_device

        check_device(device)


def _stay() -> None:
    gc.freeze()  # Or each full collection would walk the libraries' million objects in mid-round.
    while True:
        time.sleep(1)
