import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedlark_core.errors import FedlarkError
from support.sc2 import FULL_NODES, FULL_ROWS, sc2_node, write_sc2
from support.tables import digests, opened, written


class Calls:
    """Pickles as a call."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize(
    ("protocol", "rows", "dtype"), [(3, 50, np.float64), (4, 50, np.float32), (5, 2000, np.float32)]
)
def test_the_studys_columns_are_read_and_the_label_is_inverted(tmp_path, protocol, rows, dtype):
    dataset = opened(write_sc2(tmp_path / "scrimmage4.pickle", 3, rows, protocol, dtype))
    assert dataset.nodes == ["node00", "node01", "node02"]
    for index, node in enumerate(dataset.nodes):
        x, success = sc2_node(index, rows, dtype)
        found = dataset.load(node).rows
        assert found.columns == ("snr", "mcs", "bandwidth")
        np.testing.assert_array_equal(found.values, x[:, [0, 1, 3]].astype(np.float32))
        np.testing.assert_array_equal(found.labels, 1 - success)


def test_other_columns_can_be_chosen_and_tensors_may_be_views(tmp_path):
    table = torch.arange(105.0).reshape(5, 21)
    table[:, 20] = 1
    path = written(tmp_path, pickle.dumps([[table[2:, :20], table[2:, 20:]]]), "a.pkl")
    rows = opened(path, features=("psd15", "frequency")).load("node00").rows
    assert (rows.values.tolist(), rows.labels.tolist()) == ([[61, 44], [82, 65], [103, 86]], [0, 0, 0])


def test_no_code_in_the_file_runs_outside_or_inside_a_tensor(tmp_path):
    marker = tmp_path / "ran"
    call = Calls(Path.touch, marker)
    torch.save(call, nested := io.BytesIO(), _use_new_zipfile_serialization=False)
    storage = Calls(torch.storage._load_from_bytes, nested.getvalue())
    tensor = Calls(torch._utils._rebuild_tensor_v2, storage, 0, (1, 20), (20, 1))
    for content in (call, [(tensor, torch.ones(1))]):
        with pytest.raises(FedlarkError, match=r"not allowed|more than numbers"):
            digests(written(tmp_path, pickle.dumps(content), "a.pickle"))
    assert not marker.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"a": 1}, "more than lists of tensors"),
        ([], "expected a list"),
        ([(torch.ones(2, 3), torch.ones(2))], "20 columns"),
        ([(torch.ones(2, 20), torch.ones(3))], "expected a list"),
        ([(torch.ones(2, 20), torch.tensor([1, 2]))], "not all 0 or 1"),
        ([(torch.ones(1, 20).expand(10**9, 20), torch.ones(1).expand(10**9))], "damaged"),
    ],
    ids=range(6),
)
def test_another_kind_of_pickle_is_refused(tmp_path, content, message):
    with pytest.raises(FedlarkError, match=message):
        digests(written(tmp_path, pickle.dumps(content), "a.pickle"))


@given(st.floats(0, 0.999))
def test_a_cut_off_download_is_refused(tmp_path_factory, share):
    path = write_sc2(tmp_path_factory.getbasetemp() / "cut.pickle", 2, 5)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(FedlarkError, match="as an SC2 pickle"):
        opened(path)


READ_ALL = """
import sys, psutil, torch
from pathlib import Path
from fedlark_core.config.data import DataConfig
from fedlark_edge.data.datasets import open_dataset
before = psutil.Process().memory_info().rss
dataset = open_dataset(Path(sys.argv[1]), DataConfig(), 0)
kept = [dataset.load(node)[0] for node in dataset.nodes]
peak = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
print(sum(map(len, kept)), sum(rows.values.nbytes + rows.labels.nbytes for rows in kept), peak - before)
"""


@pytest.mark.long
def test_a_full_size_file_costs_little_more_memory_than_the_columns_kept(tmp_path):
    path = write_sc2(tmp_path / "scrimmage5_nodes_dataset.pickle")
    assert path.stat().st_size > 1e9
    printed = subprocess.check_output([sys.executable, "-c", READ_ALL, path])
    path.unlink()
    rows, kept_bytes, peak_bytes = map(int, printed.split())
    assert rows == FULL_NODES * FULL_ROWS
    assert peak_bytes < 1.3 * kept_bytes
