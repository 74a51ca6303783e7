import numpy as np
import pandas as pd
import pytest

from fedlark_core.errors import FedlarkError
from support.tables import digests, opened

POOL = pd.DataFrame({"x": range(6000), "error": np.repeat(range(10), 600)})


def held(source=POOL, **settings):
    dataset = opened(source, nodes=20, **settings)
    return [dataset.load(node)[0] for node in dataset.nodes]


def top_class_share(nodes):
    return np.mean([np.bincount(rows.labels).max() / len(rows) for rows in nodes if len(rows)])


@pytest.mark.parametrize("partition", ["iid", "label-skew", "dirichlet"])
def test_every_row_goes_to_one_node_with_its_label(partition):
    nodes = held(partition=partition)
    assert sorted(np.concatenate([rows.values[:, 0] for rows in nodes])) == list(range(6000))
    for rows in nodes:
        assert [int(rows.classes[label]) for label in rows.labels] == (rows.values[:, 0] // 600).tolist()


def test_iid_nodes_are_equal_and_a_pool_sorted_by_class_still_trains_on_every_class():
    assert {len(rows) for rows in held(partition="iid")} == {300}
    assert len(set(opened(POOL, partition="iid", nodes=20).read("node00").train.labels)) == 10


def test_a_pool_with_a_time_column_stays_in_time_order():
    for rows in held(POOL.assign(t=-POOL["x"]), partition="dirichlet"):
        assert (np.diff(rows.values[:, 0]) < 0).all()


def test_label_skew_gives_each_node_that_many_classes():
    assert {len(set(rows.labels)) for rows in held(partition="label-skew", classes_per_node=3)} == {3}


def test_dirichlet_skew_grows_as_alpha_falls():
    skewed, even = (
        top_class_share(held(partition="dirichlet", dirichlet_alpha=alpha)) for alpha in (0.05, 100)
    )
    assert skewed > 0.6
    assert even < 0.14


def test_the_seed_alone_decides():
    first, again, other = (digests(POOL, seed=seed, partition="dirichlet") for seed in (1, 1, 2))
    assert first == again != other


def test_separate_tables_are_pooled_first():
    assert sum(map(len, held({"a": POOL[:100], "b": POOL[-100:]}, partition="iid"))) == 200


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"partition": "iid", "nodes": 7000}, "cannot deal"),
        ({"partition": "label-skew", "nodes": 4}, "10 classes"),
    ],
)
def test_an_impossible_partition_is_refused(settings, message):
    with pytest.raises(FedlarkError, match=message):
        opened(POOL, **settings)
