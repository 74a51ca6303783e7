"""The planner seam's networked side: the cloud's client of the optimizer service."""

import logging
from pathlib import Path

import grpc

from fedlark_core.errors import FedlarkError, UnavailableError
from fedlark_core.radio.planning import Plan, PlanRequest
from fedlark_core.v1.optimizer_pb2_grpc import OptimizerStub
from fedlark_core.wire.channels import open_channel
from fedlark_core.wire.credentials import Credential
from fedlark_core.wire.plans import MESSAGE_OPTIONS, plan_from_wire, request_to_wire

log = logging.getLogger(__name__)

# Far above the time of the largest plan. Keepalives notice a dead optimizer much sooner.
TIMEOUT_S = 300.0
_PASSING = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
)


class GrpcPlanner:
    """Connects on first use. After an outage it reads the credential again, which may have been remade."""

    def __init__(self, address: str, credential_path: Path) -> None:
        self._address, self._credential_path = address, credential_path
        self._connection: tuple[grpc.Channel, OptimizerStub, Credential] | None = None
        self._logged_cause = ""

    def plan(self, request: PlanRequest) -> Plan:
        """Raises UnavailableError while the optimizer is down, so that the caller can wait and ask again."""
        if self._connection is None:
            try:
                credential = Credential.read(self._credential_path)
            except UnavailableError as error:
                raise self._waiting("no credential yet") from error
            channel = open_channel(self._address, credential, MESSAGE_OPTIONS)
            self._connection = channel, OptimizerStub(channel), credential
        _, stub, credential = self._connection
        try:
            answer = stub.PlanRound(request_to_wire(request), TIMEOUT_S, credential.metadata)
        except grpc.RpcError as error:
            if error.code() not in _PASSING:
                raise FedlarkError(f"the optimizer refused to plan: {error.details()}") from None
            self.close()
            raise self._waiting(error.code().name.lower().replace("_", " ")) from error
        self._logged_cause = ""
        return plan_from_wire(answer)

    def _waiting(self, cause: str) -> UnavailableError:
        """The message reaches the open status page, so the address and the path go to the log alone."""
        if cause != self._logged_cause:
            log.warning("optimizer at %s, credential %s: %s", self._address, self._credential_path, cause)
            self._logged_cause = cause
        return UnavailableError(f"waiting for the optimizer ({cause})")

    def close(self) -> None:
        if self._connection:
            self._connection[0].close()
            self._connection = None
