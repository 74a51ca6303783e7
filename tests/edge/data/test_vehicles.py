from collections import Counter

import pytest

from fedlark_core.config.build import build_config
from fedlark_core.config.data import DataConfig
from fedlark_core.errors import FedlarkError
from fedlark_core.wire.messages import Reading
from fedlark_edge.agent import Agent
from fedlark_edge.catalog import Catalog
from fedlark_edge.data.datasets import open_dataset
from fedlark_edge.options import EdgeOptions
from support import shared
from support.tables import written


def dealt(vehicles, source="mnist", seed=0, labels=3):
    dataset = open_dataset(
        source, DataConfig(partition="vehicles", nodes=vehicles, classes_per_node=labels), seed
    )
    return dataset, [dataset.read(node) for node in dataset.nodes]


def pictures(*parts):
    return Counter(image.tobytes() for rows in parts for image in rows.values)


def test_ten_vehicles_hold_the_published_counts_and_labels():
    dataset, nodes = dealt(10)
    assert [len(node.train) for node in nodes] == [138, 67, 109, 185, 91, 94, 73, 107, 76, 220]
    assert [len(node.test) for node in nodes] == [35, 17, 28, 47, 23, 24, 19, 27, 19, 55]
    for k, node in enumerate(nodes):
        assert set(node.train.labels) == set(node.test.labels) == {k, (k + 1) % 10, (k + 2) % 10}
    assert (len(dataset.held_out), dataset.shared_rows) == (5000 - 1160 - 294, 0)


@pytest.mark.parametrize("vehicles", [1, 10, 50, 300])
def test_training_test_and_held_out_images_never_meet(vehicles):
    dataset, nodes = dealt(vehicles)
    train, test = pictures(*(node.train for node in nodes)), pictures(*(node.test for node in nodes))
    held_out = pictures(dataset.held_out)
    assert len(train) + len(test) + len(held_out) == len(train | test | held_out) == 5000
    assert len(held_out) >= 1000
    assert dataset.shared_rows == sum(count > 1 for count in (train + test).values())
    assert (dataset.shared_rows > 0) == (vehicles >= 50)
    assert all(len(pictures(node.train)) == len(node.train) for node in nodes)


def test_the_deal_follows_the_seed_alone():
    first, again, other = (dealt(3, seed=seed)[1][0].train.digest() for seed in (1, 1, 2))
    assert first == again != other


def test_idx_files_are_dealt_but_not_taken_for_public():
    dataset, _ = dealt(10, shared("data/mnist"))
    assert (len(dataset.held_out), dataset.is_public) == (10_000 - 1454, False)


def test_the_preset_reads_mnist_on_an_agent_that_has_tables_of_its_own(tmp_path):
    written(tmp_path, "snr,error\n1,0\n")
    agent = Agent(Catalog({"own": tmp_path}, Reading()), EdgeOptions(tmp_path / ".state"))
    offer = agent.offer(Reading(data=build_config("vehicles").data), None)
    assert (offer.dataset, offer.kind, offer.has_held_out, len(offer.nodes)) == ("mnist", "images", True, 10)


def test_tables_are_dealt_like_images():
    dataset, nodes = dealt(2, "simulated", labels=1)
    assert [(len(node.train), set(node.train.labels)) for node in nodes] == [(138, {0}), (67, {1})]
    assert (dataset.kind, dataset.simulated) == ("tables", True) and len(dataset.held_out) > 1000


def test_an_empty_folder_and_too_many_labels_are_refused(tmp_path):
    with pytest.raises(FedlarkError, match="holds no table"):
        dealt(10, tmp_path)
    with pytest.raises(FedlarkError, match="10 labels, too few"):
        dealt(10, labels=11)
