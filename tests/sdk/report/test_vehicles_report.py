import numpy as np
import pytest
from matplotlib.figure import Figure
from vehicles_study import write_digits

import fedlark
from fedlark.report import drawing
from fedlark.report.figures import figures
from fedlark_cloud.runs.tables import held_out, result_tables, title
from fedlark_core.radio.csi import Csi
from fedlark_edge.data.datasets import open_dataset
from support.results import made_up_result, made_up_round, method_result

OF_NODES = ["Against the baselines, and by error rate", "Every node under every method"]


def titles(result):
    return [picture.title for picture in figures(result, result.round_records())]


@pytest.fixture(scope="module")
def road(tmp_path_factory):
    """The images, their run's result, and its matplotlib figures by title."""
    images, drawn = write_digits(tmp_path_factory.mktemp("digits")), []
    result = fedlark.run("vehicles", data=images, methods=["bs-uav-dyni", "lean"], rounds=3, local_epochs=2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", lambda figure, *_, **__: drawn.append(figure))
        return images, result, dict(zip(titles(result), drawn, strict=True))


def test_each_vehicles_map_shows_its_own_routes_alone(road):
    _, result, drawn = road
    records = [record for record in result.round_records() if record.method == "bs-uav-dyni"]
    for axes, node in zip(drawn["The road"].axes, result.nodes, strict=True):
        routes = {"relayed" if record.plan.x[node] else "direct" for record in records}
        assert {*axes.get_legend_handles_labels()[1]} & {"direct", "relayed"} == routes


def test_the_tsne_colours_have_a_key(road):
    assert [text.get_text() for text in road[2]["t-SNE view"].legends[0].texts] == list("0123456789")


def test_no_method_hides_another_or_lies_flat_on_zero(monkeypatch):
    drawn, spent_j = [], {"fedavg": 1, "lean": 0.001}
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: drawn.append(figure))
    methods = {name: method_result({"a": 0.9}, energy_j=2 * each) for name, each in spent_j.items()}
    rounds = [made_up_round(["a"], name, n, energy_j=each) for name, each in spent_j.items() for n in (1, 2)]
    figures(made_up_result({name: {"a": 0.9} for name in methods}, methods=methods), rounds)
    energy = drawn[-2].axes[-1]
    assert energy.get_yscale() == drawn[-1].axes[0].get_xscale() == "log"
    assert len({line.get_linestyle() for line in energy.lines}) == 2
    widths = [style["linewidth"] for style in drawing.line_styles("abcdef").values()]
    assert (np.diff(widths) < 0).all()


def test_the_report_has_every_figure_and_pictures_only_held_out_images(road):
    images, result, drawn = road
    assert list(drawn) == [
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
    assert lean.test_accuracy >= reference.test_accuracy - 0.005
