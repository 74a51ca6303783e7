"""The node side of the tasks that the cloud asks by itself."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedlark_core.config.devices import declared_for
from fedlark_core.config.radio import RadioConfig
from fedlark_core.errors import FedlarkError, SkipError
from fedlark_core.learning.objectives import CLASSIFICATION
from fedlark_core.radio.channel import direct_gain, relay_gain
from fedlark_core.radio.csi import Csi
from fedlark_core.results import HeldOut, NodeSummary, Score
from fedlark_core.seeds import seed_for
from fedlark_core.tasks import basic, handles
from fedlark_edge import bulk
from fedlark_edge.baselines import baselines
from fedlark_edge.gallery import gallery
from fedlark_edge.node import Examples, Node
from fedlark_edge.releases import Releases
from fedlark_edge.stacking import together


@handles(basic.Describe)
def describe(node: Node, task: basic.Describe) -> NodeSummary:
    train, *_ = parts = node.rows.train, node.rows.validation, node.rows.test
    train_rows, validation_rows, test_rows = sizes = node.rows.sizes
    if not train_rows or not test_rows:
        lacking = "test" if train_rows else "training"
        raise SkipError(
            f"it has no {lacking} rows once its {sum(sizes):,} usable rows are split: "
            "give it more, or change data.train_share and data.validation_share"
        )
    device = declared_for(node.id, node.options.hardware)
    counts = NodeSummary(
        train_rows=train_rows,
        validation_rows=validation_rows,
        test_rows=test_rows,
        device=device,
        is_shaped=train.form.array is not None,
        label_unit=train.units.get(train.form.targets[0]) if len(train.form.targets) == 1 else None,
        min_group=node.options.least_group,
    )
    if not node.options.shares_statistics:
        return counts
    digest = "".join(part.digest()[:16] for part in parts)
    facts = baselines(node.rows, is_log=node.dataset.kind == "tables" and not train.form.array)
    return counts.model_copy(update={"dropped_rows": node.rows.dropped, "digest": digest, **facts})


@handles(basic.ReportChannel)
async def report_channel(node: Node, task: basic.ReportChannel) -> basic.ChannelReport:
    csi = await together(_read_channels, None, (node, task))
    if csi is None:
        raise SkipError("it has no fresh channel state")
    may_locate = node.options.channel.simulated or node.options.share_position
    position = (csi.position_m[0], csi.position_m[1]) if may_locate and csi.position_m else None
    return basic.ChannelReport.of(csi.gain_bs, csi.gain_uav, position)


def _read_channels(_: Any, asked: list[tuple[Node, basic.ReportChannel]]) -> list[Csi | None]:
    first, task = asked[0]
    source = first.options.channel
    reports = source.read([node.id for node, _ in asked], task.time_s, task.radio, first.run_seed)
    return _with_path_loss(reports, task.radio) if source.simulated else reports


def _with_path_loss(reports: list[Csi | None], radio: RadioConfig) -> list[Csi | None]:
    """Modelled channels come with the published path loss."""
    where_m = np.array([csi.position_m if csi and csi.position_m else (0, 0) for csi in reports], np.float64)
    direct = direct_gain(where_m, radio.bs_position_m, radio) / direct_gain(where_m, radio.bs_position_m)
    relayed = relay_gain(where_m, radio.uav_position_m, radio) / relay_gain(where_m, radio.uav_position_m)
    if (direct == 1).all() and (relayed == 1).all():
        return reports
    return [
        csi and replace(csi, gain_bs=min(csi.gain_bs * bs, 1), gain_uav=min(csi.gain_uav * uav, 1))
        for csi, bs, uav in zip(reports, direct.tolist(), relayed.tolist(), strict=True)
    ]


@handles(basic.Train)
async def train(node: Node, task: basic.Train) -> basic.Update:
    model, monitor = task.model, None
    trained = await node.train(model, task.recipe, correction=task.correction)
    if task.monitor:
        monitor = np.array(await bulk.monitor(node, model), np.float32)
    return basic.Update(update=trained.weights - model.weights, monitor=monitor)


@handles(basic.MeasureFit)
def measure_fit(node: Node, task: basic.MeasureFit) -> basic.Fits:
    candidates, rows = task.model.weights[None], node.examples(task.model.encoding)[0]
    if task.mixes is not None and task.directions is not None:
        candidates = candidates + task.mixes @ task.directions
    node.rows_processed += len(candidates) * len(rows.y)
    return basic.Fits(
        fit=np.array([node.fit(task.model.with_weights(each), rows) for each in candidates], np.float32)
    )


@handles(basic.Evaluate)
async def evaluate(node: Node, task: basic.Evaluate) -> Score:
    if node.options.keep_global_models:
        node.keep(task.model)
    if node.is_private:
        return Releases(node, task.privacy).score(task.model)
    return await bulk.score(node, task.model)


@handles(basic.ScoreExactly)
async def score_exactly(node: Node, task: basic.ScoreExactly) -> Score:
    return await bulk.score(node, task.model)


@handles(basic.ScoreHeldOut)
def score_held_out(node: Node, task: basic.ScoreHeldOut) -> HeldOut:
    dataset, model, encoding = node.dataset, task.model, task.model.encoding
    if (rows := dataset.held_out) is None:
        raise FedlarkError("these data hold no rows out")
    holding = node.hold(node.store)
    if not (holding.held_out and holding.held_out[0] is encoding):
        holding.held_out = encoding, Examples(encoding.features(rows), encoding.labels(rows))
    outputs = model.outputs(holding.held_out[1].x)
    metrics = CLASSIFICATION.metrics(outputs, holding.held_out[1].y)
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
