import numpy as np
import pytest
from vehicles_study import write_digits

import fedlark
from fedlark.report.figures import figures
from fedlark_cloud.runs.tables import held_out, result_tables, title
from fedlark_core.radio.csi import Csi
from fedlark_edge.data.datasets import open_dataset

OF_NODES = ["Against the baselines, and by error rate", "Every node under every method"]


def titles(result):
    return [picture.title for picture in figures(result, result.round_records())]


def test_the_report_has_every_figure_and_pictures_only_held_out_images(tmp_path):
    images = write_digits(tmp_path)
    result = fedlark.run("vehicles", data=images, methods=["bs-uav-dyni", "lean"], rounds=3, local_epochs=2)
    assert titles(result) == [
        *OF_NODES,
        *("Round by round", "Energy and time by method", "The plans over time", "Who is relayed"),
        *("The road", "Sample digits", "t-SNE view"),
    ]
    accuracy, cost, parts = result_tables(result)
    assert parts.headers[:3] == ["method", "compute", "uplink"]
    assert title(result) == "Image classification"
    assert [row[0] for row in accuracy.rows] == ["bs-uav-dyni", "lean", "majority class"]
    assert {"held-out %", "training loss"} <= set(accuracy.headers) and "saving" in cost.headers
    rows = open_dataset(images, result.config.data, seed=0).held_out
    labels = {
        np.rint(255 * image).astype(np.uint8).tobytes().hex(): str(label)
        for image, label in zip(rows.values, rows.labels, strict=True)
    }
    score = held_out(result.methods["lean"])
    assert [labels[digit.pixels] for digit in score.gallery.digits] == [
        str(label) for label in rows.labels[:40]
    ]
    assert np.mean([point.label == point.predicted for point in score.gallery.points]) == score.accuracy


def test_without_positions_or_pictures_their_figures_are_left_out(tmp_path):
    settings = {"methods": ["bs-dyni"], "rounds": 1, "local_epochs": 1, "pictures": False}
    result = fedlark.run(
        "vehicles", data=write_digits(tmp_path), csi=lambda *_: Csi(1e-12, 0), settings=settings
    )
    assert titles(result) == [*OF_NODES, "Energy and time by method", "The plans over time", "Who is relayed"]


def test_blank_images_give_a_chance_result(tmp_path):
    path = write_digits(tmp_path) / "digits-images-idx3-ubyte"
    path.write_bytes(path.read_bytes()[:16].ljust(path.stat().st_size, b"\0"))
    result = fedlark.run("vehicles", data=tmp_path, methods=["bs-dyni"], rounds=1, local_epochs=1)
    assert result.methods["bs-dyni"].test_accuracy < 0.2


@pytest.mark.long
def test_the_preset_meets_its_targets():
    methods = fedlark.run("vehicles").methods
    reference, lean = methods["bs-uav-dyni"], methods["lean"]
    assert all(method.test_accuracy >= 0.8 and not method.missed_deadline for method in methods.values())
    assert lean.energy_j < reference.energy_j / 20
    assert lean.train_loss <= reference.train_loss
    assert lean.test_accuracy >= reference.test_accuracy - 0.005
