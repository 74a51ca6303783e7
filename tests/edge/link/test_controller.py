from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedlark_core.config.mcs_tables import NAMED, mcs_table
from fedlark_core.errors import FedlarkError
from fedlark_edge.link import mixture, tracker
from fedlark_edge.link.closed_loop import OLLA_STEPS_DB, carried, run_bound, run_controller, run_olla
from fedlark_edge.link.controller import LinkController
from fedlark_edge.link.examples import derive
from fedlark_edge.link.network import Network
from fedlark_edge.link.score import own_error
from fedlark_edge.link.shadow import replay
from fedlark_edge.link.spec import LinkSpec
from fedlark_edge.link.tracker_fit import tracker_sums, with_tracker
from support.links import link, link_model, logs
from support.predictors import random_model

LINKS = [link(f"new{n}") for n in range(4)]


def ours(links, model=None, frames=slice(None), **options):
    controllers = [LinkController(model or link_model(), **options) for _ in links]
    return carried(links, list(map(run_controller, links, controllers)), frames), controllers


def best_olla(links, frames=slice(None)):
    return max(carried(links, [run_olla(own, 0.1, step) for own in links], frames) for step in OLLA_STEPS_DB)


def scrambled(seed, size=1.0):
    model = link_model()
    return model.with_weights(np.random.default_rng(seed).normal(0, size, model.weights.shape).astype("f4"))


def test_new_radios_carry_more_than_the_best_olla_and_less_than_the_bound():
    found, bound = ours(LINKS)[0], carried(LINKS, list(map(run_bound, LINKS)))
    assert 1.03 * best_olla(LINKS).throughput < found.throughput < bound.throughput
    assert found.error_rate < 0.11


def test_a_loss_that_the_reports_miss_does_not_break_the_target():
    links = [link(f"new{n}", 3000, loss_db=3.0 * (np.arange(3000) >= 1000)) for n in range(2)]
    after = slice(1000, None)
    found = ours(links, frames=after)[0]
    assert found.error_rate < 0.125 and found.throughput > best_olla(links, after).throughput


def test_a_gain_that_the_reports_miss_is_soon_used():
    links = [link(f"new{n}", 1500, loss_db=8.0 * (np.arange(1500) < 1000)) for n in range(4)]
    after = slice(1000, None)
    assert ours(links, frames=after)[0].throughput > 0.93 * best_olla(links, after).throughput


def test_a_target_out_of_reach_does_not_starve_the_link():
    links = [link(f"new{n}", loss_db=11) for n in range(4)]
    found, best = ours(links)[0], best_olla(links)
    assert found.error_rate > 0.13 and found.throughput > best.throughput


def test_exact_reports_give_a_sharp_tracker_that_knows_their_bias():
    spec, generator = LinkSpec.of(link_model()), np.random.default_rng(0)

    def sums(noise_db):
        cells, mcs = generator.normal(12, 2, 2000), generator.integers(10, 26, 2000)
        sinr_db = np.array(list(map(spec.report_db, cells))) - 2 + generator.normal(0, noise_db, 2000)
        error = np.take(spec.table.thresholds_db, mcs) > sinr_db
        return tracker_sums(spec, {"sinr_db": cells, "mcs": mcs, "error": error})

    exact, noisy = (with_tracker(spec, sum(sums(noise_db) for _ in range(6))) for noise_db in (0.1, 3))
    assert (exact.spread_db, noisy.spread_db) == (0.5, 1.6)
    assert exact.bias_db == pytest.approx(-2, abs=0.2) and exact.bias_variance < 1
    assert with_tracker(spec, sums(0.1)).bias_variance == 9  # One node says nothing of the next.


def test_a_lower_target_is_held():
    assert ours(LINKS[:2], target=0.03)[0].error_rate < 0.045


def test_feedback_may_be_late_lost_and_reordered():
    generator, links = np.random.default_rng(0), []
    for own in LINKS[:2]:
        known_at = own.known_at + generator.integers(0, 8, len(own.draws))
        links.append(replace(own, known_at=np.where(generator.random(len(known_at)) < 0.3, -1, known_at)))
    found = ours(links)[0]
    assert found.error_rate < 0.125 and found.throughput > 0.98 * best_olla(links).throughput


@given(st.integers(0, 1000), st.floats(0.01, 30), st.lists(st.floats(-1e9, 1e9) | st.none(), max_size=5))
def test_error_rises_with_the_mcs_whatever_the_weights_and_reports(seed, size, reports):
    controller = LinkController(scrambled(seed, size))
    for report in [*reports, 10]:
        choice = controller.choose({"sinr_db": report})
        chances = choice.error_probabilities
        assert (np.diff(chances) >= -1e-12).all() and -1e-12 <= chances[0] <= chances[-1] <= 1 + 1e-12
        controller.observe(choice, seed % 2 == 0)


def test_olla_takes_over_from_a_bad_model():
    found, controllers = ours(LINKS[:2], scrambled(0))
    assert min(own.score().fallback_share for own in controllers) > 0.8
    assert found.throughput > 0.9 * best_olla(LINKS[:2]).throughput
    assert ours(LINKS[:2], scrambled(0), slice(500, None))[0].error_rate < 0.125


def test_olla_decides_while_a_report_is_outside_the_range_of_the_logs():
    controller = LinkController(link_model())
    choices = [controller.choose({"SINR_dB": report, "other": "x"}) for report in (12, 90, -60, 12)]
    assert [choice.fallback for choice in choices] == [None, "unfamiliar", "unfamiliar", None]
    assert (choices[1].mcs, choices[2].mcs) == (28, controller.spec.proven_mcs)


def test_training_inputs_are_those_of_a_live_link_and_know_nothing_of_the_future(monkeypatch):
    monkeypatch.setattr(tracker, "_FOUND_DB2", 0)  # In the logs, no model steers the bias.
    spec, log = (
        LinkSpec.of(link_model()),
        {name: own.to_numpy() for name, own in logs(1, 300)["radio0"].items()},
    )
    examples, controller, choices = derive(spec, log), LinkController(link_model()), []
    for frame, report in enumerate(log["sinr_db"]):
        if (known := frame - spec.feedback_delay) >= 0:
            controller.observe(choices[known], log["error"][known], sent=log["mcs"][known])
        choices.append(controller.choose({"sinr_db": report}))
    np.testing.assert_array_equal(examples.x, np.array([choice._inputs for choice in choices])[examples.rows])

    changed = derive(spec, log | {"error": np.where(np.arange(300) >= 200, 1 - log["error"], log["error"])})
    assert examples.rows[(changed.x != examples.x).any(1)][0] == 200 + spec.feedback_delay


def test_the_numpy_network_and_the_gradient_agree_with_torch():
    model, generator = link_model(), np.random.default_rng(0)
    network = Network(LinkSpec.of(model), model.weights)
    x = generator.normal(size=(16, network.widths[0])).astype("f4")
    targets = np.stack([generator.normal(0, 1, 16), generator.choice([-1, 1], 16)]).astype("f4")
    module = model.blueprint.architecture.module(model.weights)
    outputs = module(torch.from_numpy(x)).T
    centres, steepness, shares = mixture._parts(torch, outputs)
    demand, sign = torch.from_numpy(targets)
    likelihood = (shares * torch.sigmoid(sign * 4 * steepness * (demand - centres))).sum(0)
    (-torch.log(likelihood + 1e-3).sum()).backward()

    values, in_outputs = network.forward(x), np.zeros((16, network.widths[-1]), "f4")
    np.testing.assert_allclose(values[-1], outputs.T.detach(), atol=1e-5)
    in_outputs[:, : mixture.OUTPUTS] = mixture.gradient(np, values[-1].T, targets).T
    expected = torch.cat([parameter.grad.ravel() for parameter in module.parameters()])
    np.testing.assert_allclose(network.backward(values, in_outputs), expected, atol=2e-2, rtol=2e-2)


def test_shadow_mode_scores_what_was_sent_and_estimates_its_own_choices():
    own, controller = LINKS[0], LinkController(link_model())
    sent = run_olla(own, 0.1, 0.5)
    replay(controller, own.log(sent))
    score, logged = controller.score(reset=True), carried([own], [sent])
    assert (score.frames, score.error_rate) == (2000, pytest.approx(logged.error_rate))
    assert score.throughput == pytest.approx(logged.throughput)
    assert score.own_throughput == pytest.approx(ours([own])[0].throughput, rel=0.1)
    assert controller.score().frames == 0


@pytest.mark.parametrize(
    ("own", "sent", "error", "expected"),
    [(0.6, 0.2, True, 1), (0.6, 0.2, False, 0.5), (0.1, 0.4, True, 0.25), (0.1, 0.4, False, 0)],
)
def test_an_unsent_choice_is_judged_by_the_one_that_was_sent(own, sent, error, expected):
    assert own_error(own, sent, own > sent, error) == pytest.approx(expected)


def test_a_restored_controller_goes_on_as_the_saved_one():
    first, second = ours(LINKS[:1])[1][0], LinkController(link_model())
    second.restore(first.save())
    assert run_controller(LINKS[1], second).tolist() == run_controller(LINKS[1], first).tolist()
    with pytest.raises(FedlarkError, match="another model"):
        LinkController(scrambled(0)).restore(first.save())
    with pytest.raises(FedlarkError, match="not the saved state"):
        second.restore(random_model().to_bytes())


def test_an_outcome_counts_once():
    controller = LinkController(link_model())
    choice = controller.choose({"sinr_db": 10})
    for error in (True, False):
        controller.observe(choice, error)
    assert (controller.score().frames, controller.score().error_rate) == (1, 1)


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda own: own.choose({"snr": 3}), "lacks the column 'sinr_db'"),
        (lambda own: own.choose({"sinr_db": "high"}), "needs a bare number"),
        (lambda own: own.observe(own.choose({"sinr_db": 3}), "NACK"), "an outcome is"),
        (lambda own: LinkController(own.model, target=10), "an error rate"),
        (lambda own: LinkController(random_model()), "no link model"),
    ],
)
def test_bad_input_is_told_why(act, cause):
    with pytest.raises(FedlarkError, match=cause):
        act(LinkController(link_model()))


@pytest.mark.parametrize(
    ("table", "count", "mcs", "bits"),
    [  # The spectral efficiencies as TS 38.214 prints them.
        ("nr-64qam", 29, 16, 2.5703),
        ("nr-64qam", 29, 28, 5.5547),
        ("nr-256qam", 28, 20, 5.3320),
        ("nr-low-se", 29, 0, 0.0586),
        ("nr-1024qam", 27, 26, 9.2578),
    ],
)
def test_the_named_tables_are_3gpp_s(table, count, mcs, bits):
    assert (len(NAMED[table]), mcs_table(table).rates[mcs]) == (count, pytest.approx(bits, abs=1e-4))
