"""TLS channels and server ports, tuned so that a dead peer is noticed and a restarted one is found."""

import json
import re
from collections.abc import Iterable
from typing import Any

import grpc

from fedlark_core.errors import FedlarkError
from fedlark_core.wire.credentials import SERVER_NAME, Credential, Identity

Options = tuple[tuple[str, Any], ...]

# gRPC's own threads send and answer pings, so they go on while Python trains.
_KEEPALIVE: Options = (
    ("grpc.keepalive_timeout_ms", 6000),
    ("grpc.http2.ping_timeout_ms", 6000),  # The line above alone leaves the wait for an answer at a minute.
)
SERVER_OPTIONS: Options = (
    *_KEEPALIVE,
    ("grpc.keepalive_time_ms", 90_000),  # Since the last byte, so a client that pings is never pinged.
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),  # Or clients are dropped for "too many pings".
    ("grpc.so_reuseport", 0),  # Or a second server would silently share the port.
    ("grpc.server_handshake_timeout_ms", 20_000),
)
CLIENT_OPTIONS: Options = (
    *_KEEPALIVE,
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.ssl_target_name_override", SERVER_NAME),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),  # A recreated container may have a new address.
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
)
# The cloud probes a working agent through its health check, which gRPC makes only under round_robin.
_HEALTH_CHECK = {"loadBalancingConfig": [{"round_robin": {}}], "healthCheckConfig": {"serviceName": ""}}
AGENT_OPTIONS: Options = (
    ("grpc.http2.max_pings_without_data", 5),  # After that many, gRPC sends one a minute until work resumes.
    ("grpc.service_config", json.dumps(_HEALTH_CHECK)),
)


def through(proxy: str) -> Options:
    """Tunnels the connection through an HTTP proxy, which sees only TLS."""
    return ("grpc.enable_http_proxy", 1), ("grpc.http_proxy", proxy)


def check_address(address: str) -> None:
    """gRPC would wrap a port that is too high, and take a missing one for 443."""
    match = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\]):([0-9]{1,5})", address)
    if not match or int(match[1]) > 65535:
        raise FedlarkError(f"{address!r} is not an address of the form HOST:PORT")


def open_channel(address: str, credential: Credential, options: Options = ()) -> grpc.Channel:
    """Trusts the credential's certificate alone. Pass `credential.metadata` with every call."""
    check_address(address)
    trust = grpc.ssl_channel_credentials(credential.certificate_pem)
    return grpc.secure_channel(address, trust, tuple(dict((*CLIENT_OPTIONS, *options)).items()))


def listen(server: grpc.Server | grpc.aio.Server, address: str, identity: Identity) -> int:
    """Adds a TLS port to a server that was made with SERVER_OPTIONS, and returns the port's number."""
    check_address(address)
    proof = grpc.ssl_server_credentials([(identity.key_pem, identity.credential.certificate_pem)])
    try:
        return server.add_secure_port(address, proof)
    except RuntimeError:
        raise FedlarkError(
            f"cannot listen on {address}: is it in use, or not an address of this host?"
        ) from None


def bearer_token(metadata: Iterable[tuple[str, str | bytes]] | None) -> str:
    """The token in a call's metadata; empty if it has none."""
    value = next((value for key, value in metadata or () if key == "authorization"), "")
    return value.removeprefix("Bearer ") if isinstance(value, str) else ""
