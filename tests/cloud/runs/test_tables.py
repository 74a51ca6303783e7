import pytest

from fedlark_cloud.runs import comparison
from fedlark_cloud.runs.tables import result_tables
from fedlark_cloud.runs.wording import quantity
from support.results import made_up_result


def test_the_tables_match_figures_worked_by_hand():
    local = {"a": 0.80, "b": 0.60, "c": 0.90, "d": 0.50}
    fedavg = {"a": 0.75, "b": 0.90, "c": 0.70, "d": 0.60}  # -5, +30, -20, +10 points
    result = made_up_result({"local": local, "fedavg": fedavg}, {"a": 0.1, "b": 0.25, "c": 0.2, "d": 1.0})
    accuracy, cost, gains, quarters = result_tables(result)
    assert list(accuracy.headers) == ["method", "edge %", "frame %", "gain", "worse off"]
    assert accuracy.rows[1] == ["fedavg", "73.8", "73.8", "+3.8", "1"]
    assert [row[:2] for row in accuracy.rows[2:]] == [["majority class", "86.2"], ["repeat last", "60.0"]]
    assert cost.rows[1] == ["fedavg", "3", "4.56 MB", "12.3 mJ", "19.5 s", "20 s"]
    assert gains.rows == [["fedavg", "0", "1", "0", "1", "1", "0", "1"]]
    assert list(quarters.headers) == ["method", "0-25%", "25-50%", "75-100%"]
    assert quarters.rows[1] == ["fedavg", "72.5", "90.0", "60.0"]
    assert quarters.rows[-1] == ["nodes", "2", "1", "1"]


def test_a_gain_on_an_edge_counts_in_the_bin_nearer_to_zero():
    assert comparison.gain_counts(dict(enumerate([-25, -15, -5, 0, 5, 15, 25]))) == [0, 1, 1, 3, 1, 1, 0]


@pytest.mark.parametrize(
    ("value", "text"), [(0, "0 J"), (999.9, "1 kJ"), (0.001234, "1.23 mJ"), (120, "120 J"), (2e-9, "2 nJ")]
)
def test_quantities(value, text):
    assert quantity(value, "J") == text
