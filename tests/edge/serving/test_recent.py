import numpy as np

from fedlark_core.forms import Form, Window
from fedlark_core.rows import BINARY_CLASSES, Rows
from fedlark_edge.serving.recent import newest


def windows_of(cells, labels):
    form = Form(window=Window(history=3, horizon=0))
    return Rows(np.float32(cells)[:, None], ("x",), np.array(labels), BINARY_CLASSES, form=form).as_windows()


def test_the_newest_windows_share_their_rows_and_never_reach_into_another_part():
    older = windows_of(range(10), [0, 0, 0, 1, -1, -1, -1, -1, 0, 1])
    found = newest([older, windows_of(range(20, 24), [0, 0, 1, 1])], 5)
    assert found.values[:, 0].tolist() == [1, 2, 3, 6, 7, 8, 9, 20, 21, 22, 23]
    assert found.values[found.ends, 0].tolist() == [3, 8, 9, 22, 23]
    assert found.labels.tolist() == [1, 0, 1, 1, 1]
