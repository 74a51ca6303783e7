from contextlib import closing, contextmanager
from dataclasses import replace

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from road import embedded, road_links

from fedlark_cloud.gateway.grpc_planner import GrpcPlanner
from fedlark_core.config.limits import MAX_NODES
from fedlark_core.config.radio import RadioConfig
from fedlark_core.errors import FedlarkError, UnavailableError
from fedlark_core.radio.planning import Placement, PlanRequest, only
from fedlark_core.v1 import optimizer_pb2, optimizer_pb2_grpc
from fedlark_core.wire.channels import open_channel
from fedlark_core.wire.credentials import Credential, Identity
from fedlark_core.wire.plans import request_to_wire
from fedlark_optimizer.planner import DirectPlanner
from fedlark_optimizer.service import serve

LINKS = road_links(RadioConfig(), seed=0)
REQUEST = PlanRequest(LINKS, 38.0, 40.0, 34.0)
PLACEMENT = Placement(np.arange(20.0).reshape(10, 2) * 30, (200.0, 220.0, 100.0), 50.0, (180.0, 200.0))


@contextmanager
def optimizer(keys, published, address="127.0.0.1:0"):
    server, port = serve(address, Identity.load(keys, published))
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0).wait()


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("optimizer")
    with optimizer(folder, folder / "published") as address:
        yield address, folder / "published"


@pytest.fixture
def planner(service):
    with closing(GrpcPlanner(*service)) as client:
        yield client


def sized(nodes):
    return only(LINKS, np.arange(nodes) % 10)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"solver": "alternating", "previous_rounds": 60},
        {"remaining_s": -2.0, "rounds_left": 50},
        {"steps": np.zeros(10, dtype=int), "rounds_left": 1},
        {"links": replace(LINKS, gain_bs=LINKS.gain_bs * (np.arange(10) > 6)), "share_band": True},
        {"placement": PLACEMENT},
        {"links": replace(embedded(LINKS), is_lossy=True, wait_s=0.01), "objective": "time"},
        {"placement": replace(PLACEMENT, positions_m=np.full((10, 2), np.nan), from_m=None)},
    ],
)
def test_the_service_gives_the_very_plan_that_is_made_in_process(planner, changes):
    request = replace(REQUEST, **changes)
    np.testing.assert_equal(vars(planner.plan(request)), vars(DirectPlanner().plan(request)))


def test_the_largest_fleet_fits_and_one_more_node_does_not(planner):
    steps, placement = (
        np.full(MAX_NODES, 10**6),
        replace(PLACEMENT, positions_m=np.ones((MAX_NODES, 2)), reach_m=0),
    )
    largest = replace(REQUEST, links=sized(MAX_NODES), steps=steps, rounds_left=1, placement=placement)
    assert planner.plan(largest).served.sum() == MAX_NODES
    with pytest.raises(FedlarkError, match="1 to 200,000 nodes"):
        planner.plan(replace(REQUEST, links=sized(MAX_NODES + 1)))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"links": sized(0)}, "not 0"),
        (
            {"links": replace(LINKS, devices=replace(LINKS.devices, p_max_w=np.ones(3)))},
            "p_max_w has 3 values for 10 nodes",
        ),
        ({"links": replace(LINKS, gain_uav=LINKS.gain_uav * np.nan)}, "gain_uav = nan"),
        ({"links": replace(LINKS, noise_w=0.0)}, "noise_w = 0"),
        ({"remaining_progress": 1e9}, "remaining_progress"),
        ({"rounds_left": 0}, "rounds_left = 0"),
        ({"steps": np.full(10, -1)}, "steps = -1"),
        ({"solver": "fastest"}, "solver must be"),
        ({"placement": replace(PLACEMENT, uav_m=(1.0, 2.0))}, "three in uav_m"),
        ({"placement": replace(PLACEMENT, uav_m=(1.0, 2.0, 0.0))}, "1 m or more"),
        ({"placement": replace(PLACEMENT, positions_m=np.ones((9, 2)))}, "positions_m has 9 values"),
    ],
)
def test_a_bad_request_is_refused_by_name_and_not_retried(planner, changes, cause):
    with pytest.raises(FedlarkError, match=cause) as error:
        planner.plan(replace(REQUEST, **changes))
    assert not isinstance(error.value, UnavailableError)


def test_planning_needs_the_token_and_the_health_check_does_not(service):
    credential = Credential.read(service[1])
    with open_channel(service[0], credential) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health_pb2.HealthCheckResponse.SERVING
        call = optimizer_pb2_grpc.OptimizerStub(channel).PlanRound
        for message, metadata, code in (
            (request_to_wire(REQUEST), (), "UNAUTHENTICATED"),
            (request_to_wire(REQUEST), replace(credential, token="wrong").metadata, "UNAUTHENTICATED"),
            (optimizer_pb2.PlanRequest(), credential.metadata, "INVALID_ARGUMENT"),
        ):
            with pytest.raises(grpc.RpcError) as error:
                call(message, metadata=metadata)
            assert error.value.code().name == code


def test_the_client_outlasts_an_optimizer_that_returns_with_new_keys(tmp_path):
    published = tmp_path / "published"
    with optimizer(tmp_path / "first", published) as address:
        with pytest.raises(UnavailableError, match=r"^waiting for the optimizer \(no credential yet\)$"):
            GrpcPlanner(address, tmp_path / "not yet written").plan(REQUEST)
        planner = GrpcPlanner(address, published)
        before = planner.plan(REQUEST)
    with pytest.raises(UnavailableError, match=r"^waiting for the optimizer \(unavailable\)$"):
        planner.plan(REQUEST)
    with optimizer(tmp_path / "second", published, address), closing(planner):
        assert planner.plan(REQUEST).energy_j == before.energy_j
