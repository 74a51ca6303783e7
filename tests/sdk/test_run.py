"""`fedlark run` and `fedlark.run`, as users call them."""

import json
import resource
import signal
import sqlite3
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import fedlark
from fedlark import FedlarkError
from fedlark.cli import main
from support import shared
from support.engine import SMALL

FEDLARK = [sys.executable, "-m", "fedlark"]


def as_options(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={json.dumps(value)}")]


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    def call(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["fedlark", *map(str, arguments)])
        with pytest.raises(SystemExit) as caught:
            main()
        return caught.value.code, *capsys.readouterr()

    return call


def table(seed, rows=200):
    rng = np.random.default_rng(seed)
    snr = rng.normal(10, 5, rows)
    return pd.DataFrame({"snr": snr, "error": (snr < 9).astype(int)})


def test_the_command_writes_the_documented_files(cli, tmp_path):
    code, out, _ = cli("run", *as_options({**SMALL, "methods": ["local", "fedavg"]}))
    [folder] = (tmp_path / "runs").iterdir()
    result = json.loads((folder / "result.json").read_text())
    assert code == 0 and "fedavg" in out and "simulated" in out
    assert result["format"] == 2 and result["config"]["rounds"] == 3 and len(result["data"]["digest"]) == 64
    fedavg = result["methods"]["fedavg"]
    assert fedavg["edge_accuracy"] == pytest.approx(
        np.mean([n["accuracy"] for n in fedavg["nodes"].values()])
    )
    assert fedavg["epsilon"] is None and fedavg["rounds"] == 3 and fedavg["energy_j"] > 0
    lines = [json.loads(line) for line in (folder / "rounds.jsonl").read_text().splitlines()]
    assert [(line["method"], line["round"]) for line in lines] == [
        ("local", 1),
        *(("fedavg", n) for n in (1, 2, 3)),
    ]
    assert all(lines[-1]["plan"][key].keys() == fedavg["nodes"].keys() for key in "fpx")
    assert "<html" in (folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--set", "roundz=3"], "roundz"),
        (["--set", "participation=2"], "participation"),
        (["--set", "methods=fedavgg"], "fedavgg"),
        (["--set", "model.name=resnet"], "resnet"),
        (["--set", "deadline_s=0.001", "--set", "methods=fedavg"], "shortest feasible"),
        (["--data", "empty"], "empty"),
        (["--data", "unlabelled"], "'error'"),
        (["--data", "nowhere"], "nowhere"),
        (["--resume"], "no run to resume"),
        (["--set", "epsilon=2"], "'privacy.epsilon'"),
        (["nopreset"], "nopreset"),
        (["broken.toml"], "line 1"),
        (["--device", "toaster"], "toaster"),
        (["--plugin", "no_such_module"], "no_such_module"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(cli, tmp_path, arguments, named):
    (tmp_path / "empty").mkdir()
    (tmp_path / "unlabelled").mkdir()
    table(0).to_csv(tmp_path / "unlabelled/a.csv", index=False)
    table(1).rename(columns={"error": "lost"}).to_csv(tmp_path / "unlabelled/b.csv", index=False)
    (tmp_path / "broken.toml").write_text("rounds = = 3\n")
    code, _, error = cli("run", "--out", "out", *arguments)
    assert code == 1 and error.count("\n") == 1 and named in error
    assert not (tmp_path / "out").exists()


def test_a_settings_file_finds_its_data_beside_it(tmp_path):
    (tmp_path / "logs").mkdir()
    for seed in range(2):
        table(seed).to_csv(tmp_path / f"logs/n{seed}.csv", index=False)
    text = 'methods = ["fedavg"]\r\nrounds = 2\r\n[data]\r\nsource = "logs"\r\n'
    (tmp_path / "study.toml").write_text(text, encoding="utf-8-sig")
    result = fedlark.run(tmp_path / "study.toml", rounds=1)
    assert list(result.nodes) == ["n0", "n1"] and result.methods["fedavg"].rounds == 1


def test_dataframes_train_and_a_tiny_node_is_named():
    result = fedlark.run(
        data={"a": table(0), "b": table(1), "tiny": table(2, 1)}, methods=["fedavg"], rounds=3
    )
    assert list(result.skipped) == ["tiny"] and not result.data.simulated
    assert result.table().loc["fedavg", "edge_accuracy"] > 0.9
    test = table(0)["error"].to_numpy()
    assert result.nodes["a"].repeat_accuracy == np.mean(test[100:] == test[99:-1])
    assert result.nodes["a"].majority_accuracy == np.mean(test[100:] == (test[:80].mean() > 0.5))


def test_a_seed_repeats_a_run_and_only_then_dp_noise_repeats():
    settings = {**SMALL, "methods": ["fedavg", "dp-fed"]}
    first, again, other = (fedlark.run(seed=seed, settings=settings) for seed in (0, 0, 1))
    secret = fedlark.run(settings=settings)
    assert first.methods == again.methods and first.methods["fedavg"] != other.methods["fedavg"]
    assert secret.methods["fedavg"] == first.methods["fedavg"]
    assert secret.methods["dp-fed"].log_loss != first.methods["dp-fed"].log_loss
    assert ["epsilons are simulated" in " ".join(run.notes) for run in (first, secret)] == [True, False]


def test_a_run_is_never_overwritten_or_resumed_as_another(tmp_path):
    first = fedlark.run(settings=SMALL, out=tmp_path)
    with pytest.raises(FedlarkError, match="already holds a run"):
        fedlark.run(settings=SMALL, out=tmp_path)
    with pytest.raises(FedlarkError, match=r"other settings \(rounds\)"):
        fedlark.run(settings=SMALL, rounds=4, out=tmp_path, resume=True)
    assert fedlark.run(out=tmp_path, resume=True).methods == first.methods == fedlark.load(tmp_path).methods


def test_a_newer_format_is_refused(tmp_path):
    fedlark.run(settings=SMALL, out=tmp_path)
    with sqlite3.connect(tmp_path / "run.sqlite") as store:
        store.execute("UPDATE blobs SET value = ? WHERE bucket = 'meta'", [b"3"])
    with pytest.raises(FedlarkError, match="format 3"):
        fedlark.run(out=tmp_path, resume=True)
    (tmp_path / "result.json").write_text('{"format": 3}')
    with pytest.raises(FedlarkError, match="format 3"):
        fedlark.load(tmp_path)


def test_a_run_does_not_resume_on_changed_data(tmp_path):
    def interrupt(node, setting):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fedlark.run(data={"a": table(0)}, methods=["fedavg"], out=tmp_path, on_setting=interrupt)
    with pytest.raises(FedlarkError, match="data have changed"):
        fedlark.run(data={"a": table(1)}, out=tmp_path, resume=True)
    assert fedlark.run(data={"a": table(0)}, out=tmp_path, resume=True).methods["fedavg"].rounds > 1


def stored_rounds(folder):
    try:
        with sqlite3.connect(f"file:{folder}/run.sqlite?mode=ro", uri=True) as store:
            return store.execute("SELECT count(*) FROM blobs WHERE bucket LIKE '%/rounds'").fetchone()[0]
    except sqlite3.Error:
        return 0


def test_ctrl_c_a_kill_and_a_full_disk_each_leave_a_run_that_resumes(tmp_path):
    settings = {**SMALL, "rounds": 150}
    command = [*FEDLARK, "run", "frames", "--resume", "--out", tmp_path, *as_options(settings)]
    for stop in (signal.SIGINT, signal.SIGKILL):
        target = stored_rounds(tmp_path) + 3
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            while stored_rounds(tmp_path) < target and process.poll() is None:
                time.sleep(0.005)
            with pytest.raises(FedlarkError, match="another fedlark"):
                fedlark.run(out=tmp_path, resume=True)
            process.send_signal(stop)
            assert ("--resume" in process.communicate()[1]) == (stop == signal.SIGINT)

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    full = subprocess.run(command, capture_output=True, text=True, preexec_fn=fill_disk)
    assert full.returncode == 1 and full.stderr.startswith("error: cannot use the run store")
    assert stored_rounds(tmp_path) < 150
    assert fedlark.run(out=tmp_path, resume=True).methods == fedlark.run(settings=settings).methods


def test_help_and_plan_import_no_heavy_library():
    heavy = {"torch", "pandas", "matplotlib"}
    script = f"import sys, fedlark.cli, fedlark.planning; print(*{heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == b"\n"


@pytest.mark.long
def test_the_default_run_reaches_its_accuracies_on_colosseum():
    methods = fedlark.run(data=shared("data/colosseum")).methods
    assert all(methods[name].edge_accuracy >= 0.82 for name in ("local", "fedavg", "kd-smote"))
    assert methods["dp-fed"].edge_accuracy >= 0.79 and methods["dp-fed"].epsilon <= 4
