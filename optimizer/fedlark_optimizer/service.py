"""The optimizer as a gRPC service, over TLS. It keeps no state."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from fedlark_core.errors import FedlarkError
from fedlark_core.v1 import optimizer_pb2, optimizer_pb2_grpc
from fedlark_core.wire.channels import SERVER_OPTIONS, bearer_token, listen
from fedlark_core.wire.credentials import Identity
from fedlark_core.wire.plans import MESSAGE_OPTIONS, plan_to_wire, request_from_wire
from fedlark_optimizer.checks import check_request
from fedlark_optimizer.planner import DirectPlanner

# A cloud asks for one plan at a time; the other threads keep health checks answered meanwhile.
WORKERS = 4
HEALTH_CHECK = "/grpc.health.v1.Health/Check"


class OptimizerService(optimizer_pb2_grpc.OptimizerServicer):
    def PlanRound(self, request: optimizer_pb2.PlanRequest, context: Any) -> optimizer_pb2.Plan:
        try:
            wanted = request_from_wire(request)
            check_request(wanted)
            return plan_to_wire(DirectPlanner().plan(wanted))
        except FedlarkError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
            raise


class _TokenGuard(grpc.ServerInterceptor):
    """Turns a stranger away before its request is read. Only the health check is open."""

    def __init__(self, identity: Identity) -> None:
        self._identity = identity

    def intercept_service(self, continuation: Callable[[Any], Any], handler_call_details: Any) -> Any:
        token = bearer_token(handler_call_details.invocation_metadata)
        if handler_call_details.method == HEALTH_CHECK or self._identity.accepts(token):
            return continuation(handler_call_details)
        return grpc.stream_unary_rpc_method_handler(
            lambda _, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, "the token is missing or wrong")
        )


def serve(address: str, identity: Identity) -> tuple[grpc.Server, int]:
    """A started server, and its port. It is ready to plan as soon as it answers a health check."""
    import scipy.special  # noqa: F401  (so that the first plan does not wait for it)

    server = grpc.server(
        ThreadPoolExecutor(WORKERS),
        interceptors=[_TokenGuard(identity)],
        options=(*SERVER_OPTIONS, *MESSAGE_OPTIONS),
    )
    optimizer_pb2_grpc.add_OptimizerServicer_to_server(OptimizerService(), server)
    health_pb2_grpc.add_HealthServicer_to_server(health.HealthServicer(), server)
    port = listen(server, address, identity)
    server.start()
    return server, port
