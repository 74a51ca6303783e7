"""The node side of the tasks that the cloud asks by itself."""

from typing import Any

import numpy as np

from fedlark_core.errors import FedlarkError, SkipError
from fedlark_core.radio.csi import Csi
from fedlark_core.results import HeldOut, NodeSummary, Score
from fedlark_core.rows import BINARY_CLASSES
from fedlark_core.seeds import seed_for
from fedlark_core.tasks import basic, handles
from fedlark_edge.gallery import gallery
from fedlark_edge.node import Node
from fedlark_edge.releases import Releases
from fedlark_edge.stacking import together


@handles(basic.Describe)
def describe(node: Node, task: basic.Describe) -> NodeSummary:
    train, _, test = parts = node.rows.train, node.rows.validation, node.rows.test
    train_rows, validation_rows, test_rows = sizes = node.rows.sizes
    if not train_rows or not test_rows:
        lacking = "test" if train_rows else "training"
        raise SkipError(f"the split of its {sum(sizes)} usable rows leaves no {lacking} rows")
    counts = NodeSummary(train_rows=train_rows, validation_rows=validation_rows, test_rows=test_rows)
    if node.is_private:
        return counts
    labels = np.concatenate([part.labels for part in parts])
    is_log = node.dataset.kind == "tables"
    return counts.model_copy(
        update={
            "dropped_rows": node.rows.dropped,
            "error_rate": float(np.mean(labels)) if train.classes == BINARY_CLASSES else None,
            "majority_accuracy": float(np.mean(test.labels == np.bincount(train.labels).argmax())),
            "repeat_accuracy": float(np.mean(test.labels == labels[-len(test) - 1 : -1])) if is_log else None,
            "digest": "".join(part.digest()[:16] for part in parts),
        }
    )


@handles(basic.ReportChannel)
async def report_channel(node: Node, task: basic.ReportChannel) -> basic.ChannelReport:
    csi = await together(_read_channels, None, (node, task))
    if csi is None:
        raise SkipError("it has no fresh channel state")
    may_locate = node.options.channel.simulated or node.options.share_position
    position = (csi.position_m[0], csi.position_m[1]) if may_locate and csi.position_m else None
    return basic.ChannelReport(gain_bs=csi.gain_bs, gain_uav=csi.gain_uav, position_m=position)


def _read_channels(_: Any, asked: list[tuple[Node, basic.ReportChannel]]) -> list[Csi | None]:
    first, task = asked[0]
    return first.options.channel.read([node.id for node, _ in asked], task.time_s, task.radio, first.run_seed)


@handles(basic.Train)
async def train(node: Node, task: basic.Train) -> basic.Update:
    model = task.model
    trained = await node.train(model, task.recipe, correction=task.correction)
    reply = basic.Update(update=trained.weights - model.weights)
    if task.monitor:
        training, validation = node.examples(model.encoding)
        x, y = validation if len(validation.y) else training
        metrics = model.blueprint.objective.metrics(model.outputs(x), y)
        reply.monitor = np.array([metrics["log_loss"], metrics["accuracy"]], np.float32)
    return reply


@handles(basic.MeasureFit)
def measure_fit(node: Node, task: basic.MeasureFit) -> basic.Fits:
    candidates, (x, y) = task.model.weights[None], node.examples(task.model.encoding)[0]
    if task.mixes is not None and task.directions is not None:
        candidates = candidates + task.mixes @ task.directions
    node.rows_processed += len(candidates) * len(y)
    return basic.Fits(
        fit=np.array([task.model.with_weights(each).fit(x, y) for each in candidates], np.float32)
    )


@handles(basic.Evaluate)
def evaluate(node: Node, task: basic.Evaluate) -> Score:
    if node.options.keep_global_models:
        node.keep(task.model)
    return Releases(node, task.privacy).score(task.model)


@handles(basic.ScoreHeldOut)
def score_held_out(node: Node, task: basic.ScoreHeldOut) -> HeldOut:
    dataset, model, encoding = node.dataset, task.model, task.model.encoding
    if (rows := dataset.held_out) is None:
        raise FedlarkError("these data hold no rows out")
    outputs = model.outputs(encoding.features(rows))
    metrics = model.blueprint.objective.metrics(outputs, encoding.labels(rows))
    # The operator's own files may not be public, so their pictures count as raw rows.
    may_picture = dataset.kind == "images" and (dataset.is_public or node.options.share == "raw")
    seed = seed_for(node.run_seed, "t-sne") % 2**32
    return HeldOut(
        accuracy=metrics["accuracy"],
        loss=metrics["log_loss"],
        images=len(rows),
        shared_images=dataset.shared_rows,
        gallery=gallery(rows, outputs.argmax(axis=1), encoding.classes, seed)
        if task.pictures and may_picture
        else None,
    )
