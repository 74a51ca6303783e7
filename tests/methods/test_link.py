import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import fedlark
from fedlark.cli import app
from fedlark_cloud.rounds.run import StoppedError
from fedlark_core.config.build import build_config
from support.engine import Rig
from support.links import learned, link_model, logs

QUICK = {"rounds": 2}
WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
import fedlark
print(fedlark.LinkController.load(sys.argv[1], node="never seen").choose({"sinr_db": 12}).mcs)
"""


def test_with_no_data_it_reports_a_simulated_closed_loop(tmp_path):
    options = ["--set=data.nodes=3", "--set=data.rows=600", "--set=rounds=5", f"--out={tmp_path}"]
    output = CliRunner().invoke(app, ["run", "link", *options], catch_exceptions=False).stdout
    assert all(words in output for words in ("Closed loop (simulated)", "OLLA, step", "true-SINR bound"))
    assert "Closed loop (simulated)" in (tmp_path / "report.html").read_text()
    result = fedlark.load(tmp_path)
    loop = result.methods["link"].details["link_loop"]
    assert loop["bound"]["throughput"] > max(loop["link"]["throughput"], loop["olla"]["throughput"])
    assert all(0.07 < node.error_rate < 0.14 for node in result.nodes.values())  # OLLA wrote these logs


def test_own_logs_are_scored_in_shadow_mode_alone():
    details = learned().methods["link"].details
    assert list(details) == ["link_shadow"]
    assert details["link_shadow"]["log_loss"] < details["link_shadow"]["olla_log_loss"]
    tested = np.mean([log["error"][750:].mean() for log in logs(6).values()])
    assert details["link_shadow"]["error_rate"] == pytest.approx(tested)


def test_the_newest_rows_shape_the_served_model_but_not_the_scored_one(tmp_path):
    sent = []
    for flipped in (False, True):
        data = logs(2, 400)
        data["radio0"].loc[300:, "error"] = float(flipped)
        rig = Rig(tmp_path / str(flipped), build_config("link", QUICK), data=data)
        rig.run()
        sent.append({order.task_kind: order.payload for order, _ in rig.exchanges})
    assert sent[0]["try_link"] == sent[1]["try_link"] and sent[0]["keep_link"] != sent[1]["keep_link"]


def test_a_stopped_run_resumes_to_the_same_model(tmp_path):
    def meddle(order, reply):
        if "to serve" in order.stage and order.round == 2 and not stopped:
            stopped.append(rig.stop.set())
        return reply

    config, stopped = build_config("link", {"rounds": 3}), []
    whole = Rig(tmp_path / "whole", config, data=logs(2, 400))
    rig = Rig(tmp_path / "stopped", config, meddle, data=logs(2, 400))
    with pytest.raises(StoppedError):
        rig.run()
    rig.stop.clear()
    assert rig.run().methods["link"].rounds == whole.run().methods["link"].rounds == 6
    assert rig.model("link").to_bytes() == whole.model("link").to_bytes()


def test_every_source_gives_the_fleet_s_model_to_any_node_without_torch(tmp_path):
    folder, controller = learned().folder, fedlark.LinkController(link_model())
    [file] = controller.export(tmp_path / "link")
    for source in (folder, folder / "state", file):
        for node in (None, "radio0", "never seen"):
            assert fedlark.LinkController.load(source, node=node).model.to_bytes() == link_model().to_bytes()
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH, folder])
    assert int(output) == controller.choose({"sinr_db": 12}).mcs
    with pytest.raises(fedlark.FedlarkError, match="LinkController"):
        fedlark.Predictor.load(file)


def test_logs_as_people_keep_them_and_a_table_of_their_own():
    data = {}
    for node, log in logs(3, 600).items():
        own = log.assign(cqi=(log["sinr_db"] / 2).round(), slot=range(600), band="n78", mcs=log["mcs"] // 4)
        own["carrier_hz"] = 3.5e9
        own["crc"] = np.where(np.arange(600) % 20 == 0, None, np.where(log["error"], "FAIL", "OK"))
        data[node] = own.drop(columns=["sinr_db", "error"]).rename(columns=str.upper)
        data[node] = data[node].rename(columns={"MCS": "DL MCS"}).assign(mcs=99)
    data["no mcs"] = data["radio0"].drop(columns="DL MCS")
    table = {str(mcs): [6.5 * (mcs + 1), 3.6 * mcs - 4] for mcs in range(8)}
    settings = {"data.label": "crc", "data.error_value": "fail", "link.table": table, "update_bits": 4}
    settings["link.mcs_column"] = "DL MCS"
    result = fedlark.run("link", data=data, settings=settings, **QUICK)
    controller = fedlark.LinkController.load(result.folder)
    assert [column.name for column in controller.spec.columns] == ["cqi"]
    assert "no column 'dl mcs'" in result.methods["link"].dropped["no mcs"]
    low, high = (fedlark.LinkController(controller.model).choose({"CQI": cqi}).mcs for cqi in (2, 11))
    assert 0 <= low < high <= 7


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda log: log.rename(columns={"mcs": "rate"}), {}, "named 'mcs': set link.mcs_column"),
        (lambda log: log.assign(error=1 - log["error"]), {}, "set data.error_value=0"),
        (lambda log: log.assign(mcs=log["mcs"] + 40), {}, "set link.table"),
        (lambda log: log.assign(error=0), {}, "no frame of the logs failed"),
        (lambda log: log.assign(error=np.where(log["error"], "nack", "ack")), {}, "data.error_value"),
        (lambda log: log[:60], {}, "100 are needed"),
        (lambda log: log, {"share": "private"}, "level 'updates'"),
        (lambda log: log, {"link": {"table": "wifi"}}, "choose from nr-64qam"),
        (lambda log: log, {"link": {"table": {"0": 2, "1": 1}}}, "rising rate"),
    ],
)
def test_what_cannot_be_learned_is_told_why(change, options, cause):
    with pytest.raises(fedlark.FedlarkError, match=cause):
        fedlark.run("link", data={node: change(log) for node, log in logs(2, 300).items()}, **options)
