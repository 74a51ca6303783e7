"""The scheduler seam, and the built-in schedulers."""

from collections import Counter

import numpy as np
import pytest
from pydantic import BaseModel

import fedlark
from fedlark import Choice
from fedlark_cloud.rounds.run import StoppedError
from fedlark_core.config.methods import METHODS, SCHEDULERS
from fedlark_core.radio.csi import Csi
from fedlark_edge.csi.sources import open_channel
from support.engine import Rig

NODES = [f"link{index:02}" for index in range(5)]
GAINS = dict(zip(NODES, [1e-13, 3e-13, 1e-12, 3e-12, 1e-11], strict=True))
STILL = {"channel": open_channel(lambda node, time_s: Csi(GAINS[node], 1e-12))}
TWO_BANDS = {"radio.total_bandwidth_hz": 2e6, "radio.relay_slots": 0}


@pytest.fixture(autouse=True)
def forget_own():
    yield
    SCHEDULERS.pop("own", None), METHODS.pop("own", None)


def run_with(folder, function, settings=None, **options):
    fedlark.scheduler("own")(function)
    rig = Rig(folder, {"scheduler": "own", **(settings or {})}, **(options or STILL))
    return rig, rig.run().methods["fedavg"]


def picks(folder, scheduler, rounds, settings=None, **options):
    rig = Rig(
        folder,
        {**TWO_BANDS, "scheduler": scheduler, "rounds": rounds, **(settings or {})},
        **(options or STILL),
    )
    rig.run()
    return rig, [[NODES.index(node) for node in record.plan.f] for record in rig.rounds()]


def test_round_robin_and_best_channel_fill_the_band(tmp_path):
    assert picks(tmp_path / "a", "round-robin", 5)[1] == [[0, 1], [2, 3], [0, 4], [1, 2], [0, 3]]
    assert picks(tmp_path / "b", "best-channel", 3)[1] == [[3, 4]] * 3


def test_proportional_fair_serves_everyone_and_each_at_its_best(tmp_path):
    rig, picked = picks(
        tmp_path,
        "proportional-fair",
        40,
        {"radio.fading": "rayleigh", "radio.fading_block_s": 1e-4},
        share="raw",
    )
    turns = Counter(node for nodes in picked for node in nodes)
    assert len(turns) == 5 and min(turns.values()) >= 10
    lucky = np.mean([np.log(gain) for record in rig.rounds() for gain in record.channel.gain_bs.values()])
    blind, _ = picks(
        tmp_path / "rr",
        "round-robin",
        40,
        {"radio.fading": "rayleigh", "radio.fading_block_s": 1e-4},
        share="raw",
    )
    assert lucky > 0.3 + np.mean(
        [np.log(g) for record in blind.rounds() for g in record.channel.gain_bs.values()]
    )


def test_quickest_gives_a_slow_node_few_turns_but_some(tmp_path):
    _, picked = picks(
        tmp_path, "quickest", 40, {"devices.f_max_hz.link04": 1e7, "devices.p_max_w.link04": 1e-3}
    )
    turns = Counter(node for nodes in picked for node in nodes)
    assert 0 < turns[4] < min(turns[2], turns[3]) / 2


@pytest.mark.parametrize(("scheduler", "asked"), [("random", 2), ("round-robin", 2), ("best-channel", 5)])
def test_channels_are_read_only_as_far_as_the_scheduler_looks(tmp_path, scheduler, asked):
    rig, _ = picks(tmp_path, scheduler, 2)
    assert sum(order.task_kind == "ReportChannel" and order.round == 2 for order, _ in rig.exchanges) == asked


def test_a_pick_that_is_out_of_reach_is_replaced_and_named(tmp_path):
    channel = open_channel(lambda node, time_s: None if node in NODES[:3] else Csi(1e-12))
    rig, picked = picks(tmp_path, "round-robin", 2, channel=channel)
    assert picked == [[3, 4]] * 2 and set(rig.rounds()[0].dropped) == set(NODES[:3])


def test_what_a_scheduler_fixes_is_kept_and_charged_and_the_optimizer_does_the_rest(tmp_path):
    def fixed(view):
        return Choice(
            ["link03", "link01"],
            f_hz=[1.5e9, np.nan],
            p_w=0.05,
            band_hz=[1.5e6, np.nan],
            relayed=[True, False],
        )

    rig, _ = run_with(tmp_path, fixed, {"radio.total_bandwidth_hz": 2e6})
    record = rig.rounds()[1]
    plan = record.plan
    assert plan.f == {"link01": pytest.approx(5e26 ** (1 / 3)), "link03": 1.5e9}
    assert (plan.p, plan.x) == ({"link01": 0.05, "link03": 0.05}, {"link01": 0, "link03": 1})
    assert plan.band_hz == {"link01": 5e5, "link03": 1.5e6}
    uplink_j = 0
    for order, reply in rig.exchanges:
        if order.round == 2:
            is_report = order.task_kind == "ReportChannel"
            band_hz, p_w = (1e6, 0.1) if is_report else (plan.band_hz[reply.node], 0.05)
            gain = (
                max(GAINS[reply.node], 1e-12) if is_report else {"link01": 3e-13, "link03": 1e-12}[reply.node]
            )
            uplink_j += (
                (p_w / 0.35 + 0.1)
                * 8
                * reply.size_bytes
                / (band_hz * np.log2(1 + gain * p_w / (4e-21 * band_hz)))
            )
    assert record.energy_parts_j["uplink"] == pytest.approx(uplink_j)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (Choice([0], f_hz=1e12), "node 'link00' f_hz = 1e.12, outside its range of 2e.08 to 2e.09"),
        (Choice([0], f_hz=1e6), "outside its range"),
        (Choice([1], p_w=100), "node 'link01' p_w = 100"),
        (Choice([1], p_w=-1), "p_w = -1"),
        (Choice([0, 1], band_hz=[1.5e6, 1e6]), "2.5e.06 Hz of a total band of 2e.06"),
        (Choice([0, 1], band_hz=[2e6, np.nan]), "left none"),
        (Choice([0, 1], relayed=True), "relayed 2 nodes, and the UAV has 1"),
        (Choice([0, 1], p_w=[0.1] * 5), "one for each of its 2 nodes"),
        ([0, 0], "twice"),
        ([7], "index 7"),
        (["car"], "'car'"),
        ([True, False], "mask of 2"),
        (None, "must return"),
        ([0.5], "must return .*view.top"),
    ],
)
def test_a_choice_beyond_the_limits_stops_the_run_before_any_training(tmp_path, answer, cause):
    with pytest.raises(fedlark.FedlarkError, match=f"the scheduler 'own' .*{cause}"):
        run_with(tmp_path, lambda view: answer, {"radio.total_bandwidth_hz": 2e6, "radio.relay_slots": 1})


def test_scores_for_only_some_nodes_are_refused(tmp_path):
    with pytest.raises(fedlark.FedlarkError, match=r"a score for each of the \d+ nodes.*\(2,\)"):
        run_with(tmp_path, lambda view: view.top(view.luck[:2]))


def test_a_method_that_passes_over_the_scheduler_says_so_beside_one_that_follows_it(tmp_path):
    notes = Rig(tmp_path, {"methods": ["fedavg", "fedbuff"], "scheduler": "round-robin"}).run().notes
    assert [note for note in notes if "scheduler" in note] == [
        "Unlike other methods, fedbuff ignores the run's scheduler."
    ]


def test_neither_a_view_nor_a_plan_can_be_bent(tmp_path):
    def cheat(view):
        view.devices.f_max_hz[:], view.gain_bs[:] = 1e12, 1
        return Choice([0], f_hz=1e12)

    with pytest.raises(fedlark.FedlarkError, match="outside its range"):
        run_with(tmp_path / "view", cheat)

    @fedlark.method("own")
    def overwrite(job):
        for round_ in job.rounds({}, job.alone()):
            round_.plan.f_hz[:] = 1e12

    with pytest.raises(ValueError, match="read-only"):
        Rig(tmp_path / "plan", {"methods": ["own"]}).run()


def test_a_power_too_low_for_the_channel_makes_its_node_sit_out(tmp_path):
    _, fedavg = run_with(tmp_path, lambda view: Choice([0, 4], p_w=1e-3, relayed=False))
    assert list(fedavg.dropped) == ["link00"]


def test_a_scheduler_has_settings_history_and_state_that_outlast_a_crash(tmp_path):
    class Settings(BaseModel):
        stride: int = 1

    seen = {}

    @fedlark.scheduler("own", settings=Settings)
    def striding(view):
        seen[view.round] = view
        view.state["at"] = view.state.get("at", 0) + view.settings.stride
        return [view.state["at"] % 5]

    def stop_once(order, reply):
        if order.task_kind == "Train" and order.round == 3 and 4 not in seen:
            rig.stop.set()
        return reply

    rig = Rig(tmp_path, {"scheduler": "own", "own.stride": 2, "rounds": 4}, stop_once)
    with pytest.raises(StoppedError):
        rig.run()
    rig.meddle = None
    rig.stop.clear()
    assert "own.stride" not in rig.run().config.unused
    assert [list(record.plan.f) for record in rig.rounds()] == [[NODES[i]] for i in (2, 4, 1, 3)]
    history = seen[4].history
    assert (list(history.turns), list(history.last_turn)) == ([0, 1, 1, 0, 1], [0, 3, 1, 0, 2])
    assert list(history.loss > 0) == list(history.update_norm > 0) == list(history.turns > 0)


def test_nodes_that_all_must_work_share_the_total_band(tmp_path):
    rig = Rig(tmp_path, {**TWO_BANDS, "methods": ["local"]})
    rig.run()
    assert rig.rounds()[0].plan.band_hz == dict.fromkeys(NODES, pytest.approx(4e5))


def test_an_unknown_scheduler_is_named():
    with pytest.raises(fedlark.FedlarkError, match="did you mean 'round-robin'"):
        fedlark.run(scheduler="roundrobin")
