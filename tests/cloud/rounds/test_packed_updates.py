"""fedavg on frames with `update_bits`."""

from dataclasses import replace

import numpy as np
import pytest

from fedlark_core.tensors import load_tensors, save_tensors
from fedlark_core.wire.codecs import Quantizer
from fedlark_edge.agent import Agent
from fedlark_edge.catalog import Catalog
from fedlark_edge.options import EdgeOptions
from support.engine import Rig

WIDE = {"model.hidden": [50, 50], "deadline_s": 2, "devices": "published"}


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("packed"), {**WIDE, "update_bits": 4})
    return rig, rig.run().methods["fedavg"]


def test_packing_cuts_bytes_and_energy_and_keeps_the_model(packed, tmp_path):
    rig, method = packed
    floats = Rig(tmp_path, WIDE)
    plain = floats.run().methods["fedavg"]
    assert method.uplink_bytes < plain.uplink_bytes / 7
    assert method.energy_j < plain.energy_j / 2
    assert 1.9 < method.time_s <= 2
    start = load_tensors(floats.training(1)[0][0].payload)["model"]
    assert np.linalg.norm(rig.weights() - floats.weights()) < 0.05 * np.linalg.norm(floats.weights() - start)


def test_what_is_dropped_is_sent_later_and_a_repeated_round_sends_the_same(packed, tmp_path):
    rig, _ = packed
    orders = list({order.round: order for order, _ in rig.exchanges if order.task_kind == "Train"}.values())
    size = len(rig.weights())

    def upload(order):
        agent = Agent(Catalog(), EdgeOptions(tmp_path))
        [reply] = agent.handle(replace(order, nodes=order.nodes[:1]))
        return load_tensors(reply.payload)["update"]

    owed, errors = np.zeros(size, np.float32), []
    for order in orders:
        exact = upload(replace(order, codecs_json=""))
        sent, quantizer = upload(order), Quantizer(size=size, parameter_count=size, bits=4)
        assert np.array_equal(sent, upload(order))
        assert np.array_equal(sent, quantizer.pack(exact + owed))
        owed = exact + owed - quantizer.unpack(sent)
        errors.append(np.abs(owed).max())
    assert len(errors) == 3
    assert min(errors) > 0


@pytest.mark.parametrize(
    ("cause", "spoil"),
    [
        ("does not hold", lambda blob: blob[:-9]),
        ("NaN", lambda blob: blob[:1] + np.float32("inf").tobytes() + blob[5:]),
        ("implausibly large", lambda blob: blob[:1] + np.float32(100).tobytes() + blob[5:]),
    ],
)
def test_a_damaged_packed_update_is_left_out(tmp_path, cause, spoil):
    def meddle(order, reply):
        if order.task_kind != "Train" or reply.node != "link00":
            return reply
        tensors = load_tensors(reply.payload)
        tensors["update"] = np.frombuffer(spoil(tensors["update"].tobytes()), np.uint8)
        return replace(reply, payload=save_tensors(tensors))

    rig = Rig(tmp_path, {"update_bits": 4, "rounds": 1}, meddle)
    assert cause in rig.run().methods["fedavg"].dropped["link00"]
    assert np.abs(rig.weights()).max() < 2
