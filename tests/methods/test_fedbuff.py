"""FedBuff on the event clock."""

import math
from collections import Counter

import numpy as np
import pytest

from fedlark_cloud.rounds.run import StoppedError
from fedlark_core.errors import FedlarkError
from fedlark_core.radio.csi import Csi
from fedlark_core.tensors import load_tensors
from fedlark_core.wire.messages import Reply
from fedlark_edge.csi.sources import open_channel
from support.engine import Rig

STILL = {"channel": open_channel(lambda node, time_s: Csi(1e-12))}
SLOW_ONE = {
    "methods": ["fedbuff"],
    "rounds": 20,
    "local_steps": 30,
    "local_epochs": None,
    "recipe.batch_rows": 32,
    "model.hidden": [32, 32],
    "fedbuff.buffer": 2,
    "fedbuff.rate": 0.7,
    "devices.f_max_hz": [2e9, 2e9, 5e8, 2e8, 3e7],
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("plain"), SLOW_ONE, **STILL)
    return rig, rig.run().methods["fedbuff"]


def test_it_equals_the_papers_algorithm_on_an_event_clock_written_out(plain):
    rig, _ = plain
    done = {node: [(o, r) for o, r in rig.exchanges if r.node == node and o.round] for node in plain[1].nodes}

    def seconds(size_bytes, p_w):
        return 8 * size_bytes / (1e6 * math.log2(1 + 250 * p_w))

    def start(node, now_s, version):
        (asked, report), (order, reply) = done[node].pop(0), done[node].pop(0)
        own = order.settings[node]
        received = (
            len(asked.task_json)
            + len(order.task_json)
            + len(order.payload)
            + len(order.context) * (not now_s)
        )
        took_s = seconds(received, 1) + seconds(report.size_bytes, 0.1) + seconds(reply.size_bytes, own.p_w)
        sent, update = load_tensors(order.payload)["model"], load_tensors(reply.payload)["update"]
        return now_s + took_s + reply.flops / 2 / own.f_hz, node, version, sent, update

    at_work = [start(node, 0, 0) for node in done]
    versions, buffer, ends_s = [at_work[0][3]], [], []
    while len(versions) <= 20:
        now_s, node, version, sent, update = at_work.pop(at_work.index(min(at_work, key=lambda own: own[:2])))
        np.testing.assert_allclose(sent, versions[version], atol=1e-5)
        buffer.append(update / math.sqrt(1 + len(versions) - 1 - version))
        if len(buffer) == 2:
            versions, buffer = [*versions, versions[-1] + 0.7 * np.mean(buffer, axis=0)], []
            ends_s.append(now_s)
        if done[node]:
            at_work.append(start(node, now_s, len(versions) - 1))
    np.testing.assert_allclose(rig.weights("fedbuff"), versions[-1], atol=1e-5)
    in_rounds_s = [
        record.time_s - (record.outside.time_s if record.outside else 0) for record in rig.rounds()
    ]
    assert np.cumsum(in_rounds_s) == pytest.approx(ends_s)


def test_fast_nodes_do_more_and_work_left_unfinished_is_charged(plain):
    rig, fedbuff = plain
    turns = Counter(node for record in rig.rounds() for node in record.plan.f)
    assert turns["link00"] > 4 * turns["link04"] > 0 and max(r.metrics["staleness"] for r in rig.rounds()) > 3
    # The slowest computes nearly all the time, at its static power.
    assert fedbuff.node_energy_j["link04"] == pytest.approx(0.1 * fedbuff.time_s, rel=0.15)
    assert sum(record.energy_j for record in rig.rounds()) == pytest.approx(fedbuff.energy_j)


@pytest.mark.parametrize("compression", [{}, {"update_bits": 3, "downlink_bits": 6}])
def test_crashes_change_nothing(tmp_path, compression):
    clean = Rig(tmp_path / "clean", SLOW_ONE | compression)
    expected, stops = clean.run().methods["fedbuff"], {5, 6, 19, 30}

    def stop(order, reply):
        if order.task_kind == "Train" and order.round in stops:
            stops.remove(order.round)
            rig.stop.set()
        return reply

    rig = Rig(tmp_path / "stopped", SLOW_ONE | compression, stop)
    for _ in range(4):
        with pytest.raises(StoppedError):
            rig.run()
        rig.stop.clear()
    found = rig.run().methods["fedbuff"]
    assert (found.energy_j, found.time_s) == pytest.approx((expected.energy_j, expected.time_s), rel=1e-3)
    np.testing.assert_allclose(
        rig.weights("fedbuff"), clean.weights("fedbuff"), atol=2e-3 if compression else 1e-5
    )


def test_those_at_work_keep_to_the_band_and_the_relay_slots(tmp_path):
    channel = open_channel(lambda node, time_s: Csi(1e-13, 1e-11))
    settings = {**SLOW_ONE, "radio.total_bandwidth_hz": 3e6, "radio.relay_slots": 1}
    rig = Rig(tmp_path, settings, channel=channel)
    rig.run()
    first = rig.training(1)[0][0]
    assert len(first.nodes) == 3 and sum(own.relayed for own in first.settings.values()) == 1
    assert len({node for record in rig.rounds() for node in record.plan.f}) == 5


def test_bad_and_absent_nodes_are_named_and_the_rest_go_on(tmp_path):
    def meddle(order, reply):
        if order.task_kind == "Train" and reply.node in ("link00", "link01"):
            return (
                Reply(reply.node, absence="missing", reason="gone")
                if reply.node == "link00"
                else Reply(reply.node, b"junk")
            )
        return reply

    fedbuff = Rig(tmp_path / "some", SLOW_ONE, meddle).run().methods["fedbuff"]
    assert fedbuff.rounds == 20 and set(fedbuff.dropped) == {"link00", "link01"}
    with pytest.raises(FedlarkError, match="nodes failed"):
        Rig(
            tmp_path / "all", SLOW_ONE, lambda o, r: Reply(r.node, b"junk") if o.task_kind == "Train" else r
        ).run()
