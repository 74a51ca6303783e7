"""The planner seam's networked side: the cloud's client of the optimizer service."""

from pathlib import Path

import grpc

from fedlark_core.errors import FedlarkError, UnavailableError
from fedlark_core.net.channels import open_channel
from fedlark_core.net.credentials import Credential
from fedlark_core.net.plan_wire import MESSAGE_OPTIONS, plan_from_wire, request_to_wire
from fedlark_core.planning import Plan, PlanRequest
from fedlark_core.v1.optimizer_pb2_grpc import OptimizerStub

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

    def plan(self, request: PlanRequest) -> Plan:
        """Raises UnavailableError while the optimizer is down, so that the caller can wait and ask again."""
        if self._connection is None:
            credential = Credential.read(self._credential_path)
            channel = open_channel(self._address, credential, MESSAGE_OPTIONS)
            self._connection = channel, OptimizerStub(channel), credential
        _, stub, credential = self._connection
        try:
            answer = stub.PlanRound(request_to_wire(request), TIMEOUT_S, credential.metadata)
        except grpc.RpcError as error:
            if error.code() not in _PASSING:
                raise FedlarkError(f"the optimizer refused to plan: {error.details()}") from None
            self.close()
            cause = error.code().name.lower().replace("_", " ")
            raise UnavailableError(f"waiting for the optimizer at {self._address} ({cause})") from error
        return plan_from_wire(answer)

    def close(self) -> None:
        if self._connection:
            self._connection[0].close()
            self._connection = None
