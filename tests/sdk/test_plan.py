import json
import subprocess
import sys

import numpy as np
import pytest

import fedlark
from support.planning import CASES

SMALL = CASES["k2"]["input"]


def command(*arguments, given=b""):
    launch = "from fedlark.cli import main; main()"
    return subprocess.run(
        [sys.executable, "-X", "importtime", "-c", launch, "plan", *arguments],
        input=given,
        capture_output=True,
    )


@pytest.mark.parametrize("name", CASES)
def test_every_solved_instance_is_matched(name):
    case = CASES[name]
    answer, optimum = fedlark.plan(case["input"]), case["optimum"]
    assert answer["feasible"] is case["feasible"]
    if not case["feasible"]:
        assert answer["shortest_deadline_s"] > case["input"]["tau"]
        assert fedlark.plan(case["input"] | {"tau": answer["shortest_deadline_s"]})["feasible"]
        return
    assert answer["x"] == optimum["x"]
    assert answer["energy"] == pytest.approx(optimum["energy"], rel=1e-7)
    assert answer["energy"] == pytest.approx(case["oracle_energy"], rel=1e-7)
    assert answer["eta"] == pytest.approx(optimum["eta"], abs=1e-4)
    for key in "fpni":
        assert answer[key] == pytest.approx(optimum[key], rel=1e-3)
    if case["alternating"]:
        baseline = fedlark.plan(case["input"], solver="alternating")
        assert {key: baseline[key] for key in ("eta", "energy")} == pytest.approx(
            case["alternating"], rel=1e-4
        )
    else:
        with pytest.raises(fedlark.FedlarkError, match="cannot start"):
            fedlark.plan(case["input"], solver="alternating")


def test_the_instance_that_misses_by_one_percent_says_so():
    instance = CASES["infeasible_by_1pct"]["input"]
    assert instance["tau"] / fedlark.plan(instance)["shortest_deadline_s"] == pytest.approx(0.99, abs=1e-4)


def test_nodes_that_no_deadline_could_help_are_named():
    answer = fedlark.plan(SMALL | {"gain_bs": np.array([1e-12, 0]), "relay_slots": 0})
    assert answer == {"feasible": False, "shortest_deadline_s": None, "unserved": [1]}


@pytest.mark.parametrize(
    ("instance", "cause"),
    [
        (SMALL | {"tau": -1}, "tau = -1"),
        (SMALL | {"tau": float("nan")}, "tau = nan"),
        (SMALL | {"deadline": 3}, "deadline"),
        (SMALL | {"gain_bs": [1e-12, -110]}, "gain_bs.1 = -110"),
        (SMALL | {"p_max": [0.1]}, "p_max has 1 values for 2 nodes"),
        (SMALL | {"K": 3}, "samples has 2 values for 3 nodes"),
        (SMALL | {"samples": [1] * 200_001}, "at most 200000"),
        ({key: value for key, value in SMALL.items() if key != "kappa"}, "kappa: field required"),
        ([SMALL], "an object with the keys"),
    ],
)
def test_bad_input_is_named_in_one_line(instance, cause):
    with pytest.raises(fedlark.FedlarkError, match=cause) as error:
        fedlark.plan(instance)
    assert "\n" not in str(error.value) and len(str(error.value)) < 200


def test_the_command_prints_json_without_loading_the_training_stack(tmp_path):
    (tmp_path / "plan.json").write_text(json.dumps(SMALL), encoding="utf-8-sig")
    done = command(tmp_path / "plan.json")
    assert json.loads(done.stdout) == fedlark.plan(SMALL)
    imported = {line.split(b"|")[-1].strip() for line in done.stderr.splitlines()}
    assert b"numpy" in imported and not {b"torch", b"pandas", b"matplotlib"} & imported


def test_an_infeasible_instance_exits_0_and_a_broken_file_exits_1():
    done = command("-", given=json.dumps(SMALL | {"tau": 0.1}).encode())
    assert (done.returncode, json.loads(done.stdout)["feasible"]) == (0, False)
    done = command("-", given=b'{"tau": 40,')
    assert done.returncode == 1 and b"is not valid JSON" in done.stderr.splitlines()[-1]
