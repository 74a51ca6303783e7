import struct

import numpy as np
import pytest
from mlxtend.data import loadlocal_mnist

from fedlark_core.errors import FedlarkError
from fedlark_edge.data.images import load_images
from support import shared
from support.tables import opened, written

IMAGES = struct.pack(">4I", 2051, 3, 2, 2) + bytes(range(0, 240, 20))
LABELS = struct.pack(">2I", 2049, 3) + bytes([7, 2, 7])


def write_idx(folder, images=IMAGES, labels=LABELS):
    labels_path = labels and written(folder, labels, "train-labels-idx1-ubyte")
    return written(folder, images, "train-images-idx3-ubyte"), labels_path


def test_idx_files_read_as_mlxtend_reads_them(tmp_path):
    paths = write_idx(tmp_path, struct.pack(">4I", 2051, 3, 28, 28) + np.random.default_rng(0).bytes(3 * 784))
    pixels, labels = loadlocal_mnist(*paths)
    for rows in map(load_images, (tmp_path, paths[0])):
        np.testing.assert_allclose(rows.values, pixels / 255, rtol=1e-6)
        assert [int(rows.classes[label]) for label in rows.labels] == labels.tolist()


def test_the_bundled_digits_are_dealt_to_nodes_that_all_know_every_class():
    dataset = opened("mnist", partition="label-skew", nodes=10)
    train = dataset.read("node03").train
    assert (dataset.kind, train.bounds, train.values.shape) == ("images", (0, 1), (200, 784))
    assert (len(set(train.labels)), len(train.classes), train.values.max()) == (2, 10, 1)
    assert "LeCun" in dataset.credit


def test_the_mnist_test_set_has_its_known_class_counts():
    counts = np.bincount(load_images(shared("data/mnist")).labels)
    assert counts.tolist() == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"images": IMAGES[:-1]}, "not as long as its header says"),
        ({"images": b"<html>"}, "not an IDX file"),
        ({"images": struct.pack(">4I", 2051, 2**31, 28, 28)}, "must hold between"),
        ({"labels": None}, "has no labels"),
        ({"labels": struct.pack(">2I", 2049, 1) + b"\1"}, "3 images, but .* 1 labels"),
    ],
)
def test_damaged_idx_files_are_refused(tmp_path, files, message):
    write_idx(tmp_path, **files)
    with pytest.raises(FedlarkError, match=message):
        opened(tmp_path)
