"""A client of the cloud's REST API. It imports no torch."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from fedlark.admin_token import DEFAULT_PORT, local_tokens
from fedlark.checkout import stack_variable
from fedlark.trust import trusting
from fedlark_cloud.gateway.devices import Device
from fedlark_cloud.rest.models import (
    Agent,
    Error,
    IssuedDevice,
    Node,
    Page,
    RoundSummary,
    RunAbsences,
    Status,
)
from fedlark_cloud.storage.run_store import OPEN_STATES, RunRecord, State
from fedlark_core.config.build import explain
from fedlark_core.config.schedule import Schedule
from fedlark_core.errors import FedlarkError, UnavailableError
from fedlark_core.results import Result, RoundRecord
from fedlark_core.wire.hosts import is_loopback
from fedlark_core.wire.serving import Action, Changes, ServedNode

M = TypeVar("M", bound=BaseModel)
Event = tuple[str, Status | RunRecord | RoundSummary]
_EVENT_BODIES: dict[str, type[Status | RunRecord | RoundSummary]] = {
    "status": Status,
    "run": RunRecord,
    "round": RoundSummary,
    "deleted": RunRecord,
}
_TIMEOUT = httpx.Timeout(120, connect=5)
_SILENCE = httpx.Timeout(15, connect=5)
_PAGE_ITEMS = 10_000
_RETRY_S = 0.5


class ApiError(FedlarkError):
    """The cloud refused a request. `status` is the HTTP status."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class Client:
    """`url` defaults to FEDLARK_URL, else to this machine. `token` defaults to FEDLARK_TOKEN.

    With neither token, that of a cloud on this machine is found, and is sent only to this machine.
    Another machine is reached by HTTPS. `certificate`, or FEDLARK_CERTIFICATE, is the file to trust there.
    Methods raise ApiError if the cloud refuses, and UnavailableError if it cannot be reached.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, certificate: str | Path | None = None
    ) -> None:
        address = (
            url
            or os.environ.get("FEDLARK_URL")
            or f"127.0.0.1:{stack_variable('FEDLARK_PORT') or DEFAULT_PORT}"
        )
        try:
            given = httpx.URL(address.strip() if "://" in address else f"http://{address.strip()}")
        except httpx.InvalidURL as error:
            raise FedlarkError(f"{address!r} is not a URL: {error}") from None
        self.is_local = is_loopback(given.host)
        if "://" not in address and not self.is_local:
            given = httpx.URL(f"https://{address.strip()}")
        self.url = str(given).rstrip("/")
        self.port = given.port or (443 if given.scheme == "https" else 80)
        token = (token or os.environ.get("FEDLARK_TOKEN") or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise FedlarkError("the token holds characters that no token has: copy it again")
        if token and not self.is_local and given.scheme != "https":
            raise FedlarkError(f"{self.url} would send the token unencrypted: write https:// instead")
        certificate = certificate or os.environ.get("FEDLARK_CERTIFICATE")
        self._http = httpx.Client(
            base_url=self.url,
            timeout=_TIMEOUT,
            trust_env=not self.is_local,
            verify=trusting(certificate) if certificate else True,
        )
        self._untried = iter([token] if token else local_tokens(self.port) if self.is_local else [])
        self._token = next(self._untried, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._http.close()

    def status(self) -> Status:
        """Needs no token; without one, a failure's cause is withheld."""
        return self._call(Status, "GET", "/v1/status")

    def submit(
        self,
        preset: str = "frames",
        /,
        *,
        name: str = "",
        settings: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> RunRecord:
        """Queues a run. Settings are keywords, as in `rounds=5`, or go in `settings`."""
        body = {"preset": preset, "name": name, "settings": {**(settings or {}), **more}}
        return self._call(RunRecord, "POST", "/v1/runs", json=body)

    def runs(self, state: State | None = None) -> list[RunRecord]:
        """Newest first."""
        return self._all(Page[RunRecord], "/v1/runs", state=state)

    def run(self, run_id: str) -> RunRecord:
        return self._call(RunRecord, "GET", _run_path(run_id))

    def cancel(self, run_id: str) -> RunRecord:
        return self._call(RunRecord, "POST", f"{_run_path(run_id)}/cancel")

    def delete(self, run_id: str) -> None:
        self._content("DELETE", _run_path(run_id))

    def rounds(self, run_id: str, method: str | None = None) -> list[RoundRecord]:
        return self._all(Page[RoundRecord], f"{_run_path(run_id)}/rounds", method=method)

    def result(self, run_id: str) -> Result:
        return self._call(Result, "GET", f"{_run_path(run_id)}/result")

    def report(self, run_id: str) -> str:
        """The text of report.html."""
        return self._content("GET", f"{_run_path(run_id)}/report").decode()

    def model(self, run_id: str, method: str | None = None) -> bytes:
        """A method's global model, as a safetensors file."""
        return self._content("GET", f"{_run_path(run_id)}/model", params=_given(method=method))

    def nodes(self, run_id: str | None = None) -> list[Node]:
        return self._all(Page[Node], "/v1/nodes", run=run_id)

    def absences(self, run_id: str) -> RunAbsences:
        return self._call(RunAbsences, "GET", f"/v1/runs/{_segment(run_id)}/absences")

    def models(self, node: str | None = None) -> list[ServedNode]:
        """What each node serves, and could."""
        return self._all(Page[ServedNode], "/v1/models", node=node)

    def change_models(
        self, action: Action, nodes: Sequence[str], run_id: str | None = None, dataset: str | None = None
    ) -> Changes:
        """`pin` a run, `unpin` or `rollback`, on a list of nodes or on "all"."""
        listed = "all" if nodes == "all" else [nodes] if isinstance(nodes, str) else list(nodes)
        body = {"nodes": listed, **_given(run=run_id, dataset=dataset)}
        return self._call(Changes, "POST", f"/v1/models/{_segment(action)}", json=body)

    def schedule(
        self,
        every: str,
        preset: str = "frames",
        /,
        *,
        name: str = "",
        keep: int = 10,
        settings: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> Schedule:
        """As `submit`, now and again after each period, such as "6h". The cloud keeps `keep` runs."""
        body = {"preset": preset, "name": name, "settings": {**(settings or {}), **more}}
        return self._call(Schedule, "POST", "/v1/schedules", json={**body, "every": every, "keep": keep})

    def schedules(self) -> list[Schedule]:
        return self._all(Page[Schedule], "/v1/schedules")

    def remove_schedule(self, schedule_id: str) -> None:
        self._content("DELETE", f"/v1/schedules/{_segment(schedule_id)}")

    def agents(self) -> list[Agent]:
        return self._all(Page[Agent], "/v1/agents")

    def add_device(self, nodes: Sequence[str], name: str = "") -> IssuedDevice:
        listed = [nodes] if isinstance(nodes, str) else list(nodes)
        return self._call(IssuedDevice, "POST", "/v1/devices", json={"nodes": listed, "name": name})

    def devices(self) -> list[Device]:
        return self._all(Page[Device], "/v1/devices")

    def revoke_device(self, device_id: str) -> Device:
        return self._call(Device, "DELETE", f"/v1/devices/{_segment(device_id)}")

    def events(self) -> Iterator[Event]:
        """(kind, body) as things happen, until the cloud closes the stream."""
        with self._response("GET", "/v1/events", timeout=_SILENCE) as response:
            kind, rest = "", b""
            # Not iter_lines, which also breaks at Unicode's line separators within a name.
            for chunk in response.iter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for field, _, value in (line.partition(b": ") for line in lines):
                    if field == b"event":
                        kind = value.decode()
                    elif field == b"data" and kind in _EVENT_BODIES:
                        yield kind, _EVENT_BODIES[kind].model_validate_json(value)

    def follow(self, run_id: str, timeout_s: float | None = None) -> Iterator[RunRecord]:
        """The run's record as it changes, to its end. This waits through a restart of the cloud."""
        due_s = float("inf") if timeout_s is None else time.monotonic() + timeout_s
        record = self.run(run_id)
        yield record
        while record.state in OPEN_STATES:
            if time.monotonic() > due_s:
                raise TimeoutError(f"run {run_id} is still {record.state} after {timeout_s:g} s")
            try:
                for kind, body in self.events():
                    if kind == "run" and isinstance(body, RunRecord) and body.id == run_id:
                        record = body
                    elif kind in ("status", "deleted"):
                        record = self.run(run_id)  # catches up on what came before the stream opened
                    else:
                        continue
                    yield record
                    if record.state not in OPEN_STATES or time.monotonic() > due_s:
                        break
            except UnavailableError:
                yield record.model_copy(
                    update={"state": "waiting", "activity": "waiting for the cloud to answer"}
                )
                time.sleep(_RETRY_S)

    def wait(self, run_id: str, timeout_s: float | None = None) -> Result:
        """The result, once the run has finished. Raises FedlarkError if it fails or is cancelled."""
        for record in self.follow(run_id, timeout_s):
            check_outcome(record)
        return self.result(run_id)

    def _all(self, page_type: type[Page[M]], path: str, **filters: str | None) -> list[M]:
        items: list[M] = []
        offset: int | None = 0
        while offset is not None:
            page = self._call(
                page_type, "GET", path, params=_given(**filters, offset=offset, limit=_PAGE_ITEMS)
            )
            items += page.items
            offset = page.next_offset
        return items

    def _call(self, body_type: type[M], method: str, path: str, **options: Any) -> M:
        try:
            return body_type.model_validate_json(self._content(method, path, **options))
        except ValidationError as error:
            raise FedlarkError(
                f"{self.url} is not a fedlark cloud of this version ({explain(error)})"
            ) from None

    def _content(self, method: str, path: str, **options: Any) -> bytes:
        with self._response(method, path, **options) as response:
            return response.read()

    @contextmanager
    def _response(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            while True:
                try:
                    request = self._http.build_request(method, path, **options)
                except (TypeError, ValueError) as error:
                    raise FedlarkError(f"a value cannot be sent to the cloud: {error}") from None
                if self._token:
                    request.headers["Authorization"] = f"Bearer {self._token}"
                response = self._http.send(request, stream=True)
                try:
                    if response.is_success:
                        yield response
                        return
                    if response.status_code != 401 or not (other := next(self._untried, None)):
                        raise self._refusal(response)
                    self._token = other
                finally:
                    response.close()
        except httpx.TransportError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise FedlarkError(
                    f"the certificate of {self.url} is not trusted ({error}): copy cloud/certificate.pem "
                    "from that cloud, or your authority's certificate, and name it in FEDLARK_CERTIFICATE"
                ) from None
            raise UnavailableError(
                f"no cloud answers at {self.url} ({error}): start one with `fedlark up`, or use `fedlark run`"
            ) from None

    def _refusal(self, response: httpx.Response) -> FedlarkError:
        status = response.status_code
        try:
            detail = Error.model_validate_json(response.read()).detail
        except ValidationError:
            detail = f"{self.url} answered {status}, and not as a fedlark cloud does"
        if status == 401:
            cause = "refused the token" if self._token else "needs its admin token"
            detail = f"the cloud at {self.url} {cause}: set FEDLARK_TOKEN"
        return UnavailableError(detail) if status in (502, 503, 504) else ApiError(status, detail)


def check_outcome(record: RunRecord) -> None:
    if record.state == "failed":
        raise FedlarkError(f"run {record.id} failed: {record.error}")
    if record.state == "cancelled":
        raise FedlarkError(f"run {record.id} was cancelled")


def _run_path(run_id: str) -> str:
    return f"/v1/runs/{_segment(run_id)}"


def _segment(text: str) -> str:
    """One path segment, whatever the text: even `..`, or none."""
    return quote(text, safe="", errors="replace").replace(".", "%2E") or "%20"


def _given(**parameters: str | int | None) -> dict[str, str | int]:
    return {key: value for key, value in parameters.items() if value is not None}
