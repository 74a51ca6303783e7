"""Credentials of real devices: each names the nodes that it may serve, and can be revoked."""

import hashlib
import secrets
import threading
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from fedlark_cloud.storage.store import Store
from fedlark_core.config.build import explain
from fedlark_core.errors import FedlarkError
from fedlark_core.node_ids import check_node_ids
from fedlark_core.wire.credentials import Credential, new_token

MAX_DEVICES = 100_000
MAX_DEVICE_NODES = 10_000
MAX_NAME_CHARS = 200
_BUCKET = "devices"


class DeviceRequest(BaseModel, extra="forbid"):
    nodes: tuple[Annotated[str, Field(min_length=1, max_length=MAX_NAME_CHARS)], ...] = Field(
        min_length=1, max_length=MAX_DEVICE_NODES, examples=[["car-7"]]
    )
    name: str = Field(default="", max_length=MAX_NAME_CHARS, description="Unset, the first node's id.")


class Device(BaseModel, frozen=True):
    id: str
    name: str
    nodes: tuple[str, ...]
    issued_at: datetime
    revoked_at: datetime | None = None


class Devices:
    """Thread-safe. Only a digest of each token is kept, so the credential is shown once."""

    def __init__(self, store: Store, certificate_pem: bytes, on_revoke: Callable[[Device], object]) -> None:
        self._store = store
        self._certificate_pem = certificate_pem
        self._on_revoke = on_revoke
        self._lock = threading.Lock()
        self._by_digest = {
            key: Device.model_validate_json(blob) for key, blob in store.items(_BUCKET).items()
        }

    def issue(self, nodes: Sequence[str], name: str = "") -> tuple[Device, str]:
        """The new device, and the text of its credential."""
        try:
            request = DeviceRequest(nodes=tuple(nodes), name=name)
        except ValidationError as error:
            raise FedlarkError(explain(error)) from None
        check_node_ids((node, f"the node {node!r}") for node in set(request.nodes))
        device = Device(
            id=secrets.token_hex(6),
            name=request.name or request.nodes[0],
            nodes=tuple(sorted(set(request.nodes))),
            issued_at=datetime.now(UTC),
        )
        token = new_token()
        with self._lock:
            if len(self._by_digest) >= MAX_DEVICES:
                raise FedlarkError(f"the cloud keeps at most {MAX_DEVICES:,} device credentials")
            self._keep(_digest(token), device)
        return device, Credential(self._certificate_pem, token).text

    def all(self) -> list[Device]:
        """Oldest first, revoked ones included."""
        with self._lock:
            return sorted(self._by_digest.values(), key=lambda device: device.issued_at)

    def revoke(self, device_id: str) -> Device | None:
        """Also cuts the device's stream. None if there is no such device."""
        with self._lock:
            digest = next((key for key, device in self._by_digest.items() if device.id == device_id), None)
            if digest is None:
                return None
            device = self._by_digest[digest]
            device = device.model_copy(update={"revoked_at": device.revoked_at or datetime.now(UTC)})
            self._keep(digest, device)
        self._on_revoke(device)
        return device

    def holding(self, token: str) -> Device | None:
        """The device whose valid token this is."""
        device = self._by_digest.get(_digest(token))
        return device if device and not device.revoked_at else None

    def _keep(self, digest: str, device: Device) -> None:
        self._store.write({(_BUCKET, digest): device.model_dump_json().encode()})
        self._by_digest[digest] = device


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
