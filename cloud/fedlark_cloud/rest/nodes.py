"""Each node's latest state, joined from the fleet, the latest round and the result."""

from collections.abc import Mapping

from fedlark_cloud.rest.absences import Absences
from fedlark_cloud.rest.models import Node
from fedlark_cloud.storage.run_store import RunRecord, RunStore
from fedlark_core.results import Result, RoundRecord


def node_views(
    runs: RunStore, record: RunRecord | None, holders: Mapping[str, str], absences: Absences
) -> list[Node]:
    """In order of id."""
    result = runs.result(record.id) if record else None
    last = sum(record.rounds.values()) - 1 if record else -1
    latest = next(runs.rounds(record, last), None) if record and last >= 0 else None
    reasons = (latest.dropped if latest else {}) | (absences.at_present(record, result) if record else {})
    ids = {*holders, *reasons, *(result.nodes if result else ()), *(latest.channel.gain_bs if latest else ())}
    nodes = [Node(id=node, agent=holders.get(node), left_out=reasons.get(node)) for node in sorted(ids)]
    for node in nodes:
        if latest:
            _add_round(node, latest)
        if result:
            _add_scores(node, result)
    return nodes


def _add_round(node: Node, record: RoundRecord) -> None:
    channel, plan, name = record.channel, record.plan, node.id
    node.gain_bs, node.gain_uav = channel.gain_bs.get(name), channel.gain_uav.get(name)
    node.position_m, node.f_hz, node.p_w = channel.position_m.get(name), plan.f.get(name), plan.p.get(name)
    node.relayed = bool(plan.x[name]) if name in plan.x else None
    if name in record.epsilon:
        node.epsilon[record.method] = record.epsilon[name]
        node.epsilon_covers[record.method] = "uploads only"


def _add_scores(node: Node, result: Result) -> None:
    for name, method in result.methods.items():
        if score := method.nodes.get(node.id):
            if score.accuracy is not None:
                node.accuracy[name] = score.accuracy
            if (value := score.figures.get(result.headline.name)) is not None:
                node.score[name] = value
            node.noisy |= score.noisy
            if score.epsilon is None or method.epsilon_covers is None:
                node.epsilon.pop(name, None)
                node.epsilon_covers.pop(name, None)
            else:
                node.epsilon[name], node.epsilon_covers[name] = score.epsilon, method.epsilon_covers
    if (alone := node.score.get("local")) is not None:
        node.gain_over_local = {
            name: value - alone
            if result.headline.higher_is_better
            else result.headline.gain(value, alone) / 100
            for name, value in node.score.items()
            if name != "local"
        }
