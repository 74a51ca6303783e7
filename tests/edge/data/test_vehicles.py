from collections import Counter

import pytest
from vehicles_study import write_digits

from fedlark_core.config.build import build_config
from fedlark_core.config.data import DataConfig
from fedlark_core.errors import FedlarkError
from fedlark_edge.catalog import Catalog
from fedlark_edge.data.vehicles import open_vehicles
from support import shared


def dealt(vehicles, source="mnist", seed=0, labels=3):
    dataset = open_vehicles(source, DataConfig(nodes=vehicles, classes_per_node=labels), seed)
    return dataset, [dataset.read(node) for node in dataset.nodes]


def pictures(*parts):
    return Counter(image.tobytes() for rows in parts for image in rows.values)


def test_ten_vehicles_hold_the_published_counts_and_labels():
    dataset, nodes = dealt(10)
    assert [len(node.train) for node in nodes] == [138, 67, 109, 185, 91, 94, 73, 107, 76, 220]
    assert [len(node.test) for node in nodes] == [35, 17, 28, 47, 23, 24, 19, 27, 19, 55]
    for k, node in enumerate(nodes):
        assert set(node.train.labels) == set(node.test.labels) == {k, (k + 1) % 10, (k + 2) % 10}
    assert (len(dataset.held_out), dataset.shared_images) == (5000 - 1160 - 294, 0)


@pytest.mark.parametrize("vehicles", [1, 10, 50, 300])
def test_training_test_and_held_out_images_never_meet(vehicles):
    dataset, nodes = dealt(vehicles)
    train, test = pictures(*(node.train for node in nodes)), pictures(*(node.test for node in nodes))
    held_out = pictures(dataset.held_out)
    assert len(train) + len(test) + len(held_out) == len(train | test | held_out) == 5000
    assert len(held_out) >= 1000
    assert dataset.shared_images == sum(count > 1 for count in (train + test).values())
    assert (dataset.shared_images > 0) == (vehicles >= 50)
    assert all(len(pictures(node.train)) == len(node.train) for node in nodes)


def test_the_deal_follows_the_seed_alone():
    first, again, other = (dealt(3, seed=seed)[1][0].train.digest() for seed in (1, 1, 2))
    assert first == again != other


def test_idx_files_are_dealt_but_not_taken_for_public():
    dataset, _ = dealt(10, shared("data/mnist"))
    assert (len(dataset.held_out), dataset.is_public) == (10_000 - 1454, False)


def test_an_agents_own_data_serves_the_study_only_if_it_is_images(tmp_path):
    catalog, config = Catalog({"own": tmp_path}), build_config("vehicles")
    (tmp_path / "radio.csv").write_text("snr,error\n1,0\n")
    assert not catalog.suits(config)
    write_digits(tmp_path)
    assert catalog.suits(config)


def test_tables_and_too_many_labels_are_refused(tmp_path):
    with pytest.raises(FedlarkError, match="needs images"):
        dealt(10, "simulated")
    with pytest.raises(FedlarkError, match="no IDX images"):
        dealt(10, tmp_path)
    with pytest.raises(FedlarkError, match="10 labels, too few"):
        dealt(10, labels=11)
