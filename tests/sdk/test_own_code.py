"""The examples that add a model and a method."""

import runpy

import pytest

import fedlark
from support import REPOSITORY


@pytest.mark.parametrize(("example", "method"), [("own_model", "fedavg"), ("own_method", "fedavgm")])
def test_the_example_runs_and_learns(example, method, monkeypatch):
    results, run = [], fedlark.run
    monkeypatch.setattr(fedlark, "run", lambda **options: results.append(run(**options)), raising=False)
    runpy.run_path(str(REPOSITORY / f"examples/{example}.py"), run_name="__main__")
    [result] = results
    majority = sum(node.majority_accuracy for node in result.nodes.values()) / len(result.nodes)
    assert result.methods[method].edge_accuracy > majority
