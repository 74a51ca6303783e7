"""What the cloud can work out at level `sums`, and what the edge refuses whatever it is asked."""

import json
from collections import defaultdict
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from fedlark_cloud.rounds.run import StoppedError
from fedlark_core.secure import steps
from fedlark_core.secure.groups import Opened, pack_group
from fedlark_core.secure.masks import add_masks, agreed_key, masking_key, own_mask_key
from fedlark_core.secure.shamir import PRIME, join_secret
from fedlark_core.tensors import load_tensors, save_tensors
from fedlark_core.wire.codecs import Packing
from fedlark_core.wire.messages import Reply
from fedlark_edge import masking, packing
from fedlark_edge.agent import Agent
from support.engine import Rig

SETTINGS = {"methods": ["fedavg", "fedadam", "dp-fed"], "rounds": 2, "data.nodes": 10}


class Transcript:
    """One sum as the cloud saw it, with every mask taken off that its shares allow."""

    def __init__(self):
        self.keys, self.holders, self.votes, self.words, self.senders = {}, {}, {}, {}, {}

    def take(self, order, reply, place):
        sent, own = load_tensors(reply.payload), load_tensors(order.own_payloads.get(reply.node, b""))
        if order.task_kind == "OfferKeys":
            self.keys[place] = sent["value"][32:].tobytes()
        elif order.task_kind == "ShareSecrets":
            self.holders[place], self.threshold = (
                own["places"].tolist(),
                json.loads(order.task_json)["threshold"],
            )
        elif order.task_kind == "Unmask":
            self.votes[place] = dict(zip(self.holders[place], sent["value"], strict=True))
        else:
            [(name, self.codec)] = Packing.read(order.codecs_json).up.items()
            self.words[place] = sent[name].view("<u8")
            self.senders[place] = set(np.array(self.holders[place])[own[steps.SEALED].any(axis=1)].tolist())

    def secret(self, place):
        rows = [row for row, one in enumerate(self.holders[place]) if one in self.votes]
        shares = np.array([self.votes[self.holders[place][row]][place] for row in rows])
        if len(rows) >= self.threshold and shares.max() < PRIME:
            return join_secret(np.array(rows), shares)
        return None

    def stripped(self):
        secrets = {place: secret for place in self.holders if (secret := self.secret(place)) is not None}
        keys = {place: masking_key(secret) for place, secret in secrets.items()}
        keys = {p: key for p, key in keys.items() if key.public_key().public_bytes_raw() == self.keys[p]}
        found = {place: words.copy() for place, words in self.words.items()}
        for place, words in found.items():
            masks = [(own_mask_key(secrets[place]), False)] if place in secrets and place not in keys else []
            for other in self.senders[place] - {place}:
                known, public = (place, other) if place in keys else (other, place)
                if known in keys:
                    masks.append((agreed_key(keys[known], self.keys[public]), place > other))
            add_masks(words, masks)
        return found


def disturbed_run(folder, monkeypatch):
    """A node is late in the survey. The cloud dies with round 1 unmasked, and repeats it less a node.

    Returns all that the nodes sent, late or not, and what each vector was before it was masked.
    """
    sent, truth, kills = [], {}, []

    def masked(node, task, codec, values):
        truth[codec.session, node.id] = values.astype(np.float64)
        return masking.masked(node, task, codec, values)

    def meddle(order, reply):
        sent.append((order, reply))
        passes = {each.exchange for each, _ in sent if each.task_kind == "count_values"}
        is_late = order.task_kind == "count_values" and len(passes) == 2 and reply.node.endswith("4")
        if is_late or (kills and (order.task_kind, order.round) == ("Train", 1) and reply.node.endswith("7")):
            return Reply(reply.node, absence="missing", reason="it is late")
        return reply

    def ask(order, *rest):
        yield from Rig.ask(rig, order, *rest)
        if (order.task_kind, order.round) == ("Unmask", 1) and not kills:
            kills.append(order)
            raise StoppedError

    monkeypatch.setattr(packing, "masked", masked)
    rig = Rig(folder, SETTINGS, meddle, share="sums")
    rig.ask = ask
    with pytest.raises(StoppedError):
        rig.run()
    rig._fleet._agent = Agent(rig.agent.catalog, rig.agent.options)
    result = rig.run()
    assert list(result.methods) == SETTINGS["methods"]
    return sent, truth, list(result.nodes)


def recovered(sent, truth, nodes):
    """The kinds of task of which some node's vector can be had: singly, or as two sums' difference."""
    transcripts, kinds, totals, found = defaultdict(Transcript), {}, [], set()
    for order, reply in sent:
        codecs = list(Packing.read(order.codecs_json).up.values())
        session = codecs[0].session if codecs else json.loads(order.task_json or "{}").get("session")
        if session and not reply.absence:
            transcripts[session].take(order, reply, nodes.index(reply.node))
            kinds |= {session: order.task_kind} if codecs else {}
    for session, transcript in transcripts.items():
        stripped, codec = transcript.stripped(), transcript.codec
        found |= {kinds[session] for words in stripped.values() if codec.decode(words, 1)}
        # Masked words are uniform: no byte of them is much commoner than another.
        octets = np.concatenate(list(stripped.values())).view(np.uint8)
        assert np.bincount(octets).max() < len(octets) / 256 * 2 + 25
        group = sorted(transcript.votes)
        total = codec.decode(sum(stripped[place] for place in group), len(group)).values
        assert total == pytest.approx(sum(truth[session, nodes[place]] for place in group), abs=1e-4)
        totals.append((kinds[session], set(group), total))
    assert len(totals) == 15
    for (kind, group, total), (other_kind, other_group, other_total) in combinations(totals, 2):
        if kind == other_kind == "count_values" and 0 < len(group ^ other_group) < 3:
            found.add(kind)  # Finer bins add up to the coarser ones.
        for vector in truth.values():
            if vector.shape == total.shape == other_total.shape and vector.any():
                error = np.linalg.norm(np.abs(total - other_total) - np.abs(vector))
                found |= {kind} if error < 0.1 * np.linalg.norm(vector) else set()
    return found


def test_all_that_the_cloud_gets_across_a_kill_gives_no_update_or_histogram(tmp_path, monkeypatch):
    sent, truth, nodes = disturbed_run(tmp_path, monkeypatch)
    assert recovered(sent, truth, nodes) == set()
    unmasked = defaultdict(set)
    for order, reply in sent:
        names = {*load_tensors(reply.payload), *json.loads(reply.facts_json or "{}")}
        unmasked[order.task_kind] |= names - Packing.read(order.codecs_json).up.keys()
    assert unmasked.pop("Evaluate") <= {"accuracy", "balanced_accuracy", "log_loss", "test_rows"}
    assert unmasked.pop("read_header") <= {"columns", "text", "text_label", "units"}
    assert unmasked == {
        "Describe": {"train_rows", "validation_rows", "test_rows", "min_group"},
        "ReportChannel": {"csi"},
        "check_budget": set(),
        **{kind: {"value"} for kind in ("OfferKeys", "ShareSecrets", "Unmask")},
        **{kind: {"noise"} for kind in ("tabulate_names", "count_values")},
        "Train": {"monitor"},
        "train_privately": {"noise_multiplier", "is_spent"},
    }


def test_without_the_rule_on_groups_the_same_analysis_finds_both(tmp_path, monkeypatch):
    monkeypatch.setattr(Opened, "admitted", lambda self, present, least: frozenset(present))
    assert recovered(*disturbed_run(tmp_path, monkeypatch)) == {"Train", "count_values"}


@pytest.fixture
def first_round(tmp_path):
    """The agent just after it has masked its updates, and the orders of that sum by kind."""
    rig, orders = Rig(tmp_path, {"data.nodes": 7}, share="sums"), {}

    def ask(order, *rest):
        orders[order.task_kind] = order
        if (order.task_kind, order.round) == ("Unmask", 1):
            raise StoppedError
        return Rig.ask(rig, order, *rest)

    rig.ask = ask
    with pytest.raises(StoppedError):
        rig.run()
    return rig.agent, orders


def answers(agent, order, **changes):
    return {(reply.absence, reply.reason) for reply in agent.handle(replace(order, **changes))}


def assert_refused(agent, order, cause, **changes):
    [(absence, reason)] = answers(agent, order, **changes)
    assert absence == "refused" and cause in reason


def unmasking(order, places):
    nodes = tuple(order.nodes[place] for place in places)
    return {"payload": save_tensors({"group": pack_group(places)}), "nodes": nodes}


def test_the_edge_sends_nothing_unmasked_and_masks_only_one_vector(first_round):
    agent, orders = first_round
    for kind in ("Train", "count_values"):
        assert_refused(agent, orders[kind], "allows only 'sums'", codecs_json="")
    train = orders["Train"]
    other_field = train.codecs_json.replace('"update"', '"monitor"')
    assert_refused(agent, train, "allows only 'sums'", codecs_json=other_field)
    assert_refused(agent, train, "before it has traded shares", own_payloads={})
    alone = dict.fromkeys(train.nodes, save_tensors({steps.SEALED: np.zeros((7, steps.SEALED_BYTES), "u1")}))
    assert_refused(agent, train, "only 0 of its neighbours", own_payloads=alone)
    other_model = save_tensors({"model": load_tensors(train.payload)["model"] / 2})
    assert_refused(agent, train, "already masked otherwise", payload=other_model)
    assert answers(agent, train) == {(None, "")}


def test_the_edge_holds_the_threshold_to_a_majority_and_its_minimum(first_round):
    agent, orders = first_round
    share = orders["ShareSecrets"]
    assert_refused(agent, share, "no majority", task_json=share.task_json.replace(":4}", ":3}"))
    agent.options = replace(agent.options, min_group=5)
    assert_refused(agent, share, "at least 5 nodes")


def test_the_edge_unmasks_one_group_large_enough_and_remembers_it_when_restarted(first_round):
    agent, orders = first_round
    unmask = orders["Unmask"]
    assert_refused(agent, unmask, "itself and 3 neighbours", **unmasking(unmask, range(3)))
    assert answers(agent, unmask) == answers(agent, unmask) == {(None, "")}
    assert_refused(agent, unmask, "already unmasked otherwise", **unmasking(unmask, range(4)))

    # A restarted agent has new keys, so the messages between its nodes are passed on by hand.
    agent = Agent(agent.catalog, agent.options)
    agent.context = orders["Train"].context

    def values(order, own=None):
        own = dict(zip(order.nodes, map(save_tensors, own), strict=True)) if own else {}
        return np.array(
            [load_tensors(r.payload)["value"] for r in agent.handle(replace(order, own_payloads=own))]
        )

    keys = values(orders["OfferKeys"])
    sealed = values(orders["ShareSecrets"], [{"places": np.arange(7, dtype="u4"), "keys": keys}] * 7)
    own = {node: save_tensors({steps.SEALED: sealed[:, i]}) for i, node in enumerate(unmask.nodes)}
    assert answers(agent, orders["Train"], own_payloads=own) == {(None, "")}
    assert_refused(agent, unmask, "less an earlier one", **unmasking(unmask, range(6)))


def test_a_fit_is_scored_but_not_along_directions_however_they_are_sent(first_round):
    agent, orders = first_round
    train = orders["Train"]
    model, task = load_tensors(train.payload), json.dumps({"model": json.loads(train.task_json)["model"]})
    fit = replace(train, task_kind="MeasureFit", task_json=task, codecs_json="", own_payloads={})
    more = {"mixes": np.ones((1, 1), "f4"), "directions": model["model"][None]}
    assert answers(agent, fit) == {(None, "")}
    assert_refused(agent, fit, "level 'updates'", payload=save_tensors(model | more))
    assert_refused(agent, fit, "level 'updates'", own_payloads=dict.fromkeys(fit.nodes, save_tensors(more)))
