"""Training with no help from other nodes: each has its own scaling and a fresh model."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from fedlark_core.encoding import fit_encoding
from fedlark_core.messages import Reply
from fedlark_core.tasks.basic import TrainAlone
from fedlark_core.trained_model import Blueprint, TrainedModel
from fedlark_core.training.trainer import Job, Trained
from fedlark_edge.own_model import keep_and_score, own_job
from fedlark_edge.work import Node, Work, handles


@handles(TrainAlone)
def train_alone(work: Work[TrainAlone]) -> Iterator[Reply]:
    config = work.config
    blueprints: dict[str, Blueprint] = {}
    by_shape = defaultdict(list)
    for node in work.nodes:
        encoding = fit_encoding(node.rows.train, config.data, config.scaling)
        blueprints[node.id] = Blueprint(spec=config.model, encoding=encoding)
        by_shape[encoding.inputs, len(encoding.classes)].append(node)

    def prepare(node: Node) -> Job:
        blueprint = blueprints[node.id]
        weights = blueprint.architecture.initial(work.seed(node, "initial"))
        return own_job(weights, work.encoded(node, blueprint.encoding), node.steps, work.seed(node))

    def answer(node: Node, trained: Trained) -> Reply:
        model = TrainedModel(blueprints[node.id], trained.weights)
        return keep_and_score(work, node, work.task.method, model, trained.rows)

    for nodes in by_shape.values():
        yield from replace(work, nodes=nodes).stacked(
            blueprints[nodes[0].id], config.alone.recipe, prepare, answer
        )
