import socket
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest

from fedlark_core.errors import FedlarkError
from fedlark_edge.data import colosseum
from support import shared
from support.tables import frames_table, opened


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDLARK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "cache" / "colosseum"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The paths asked of a local server that stands in for the upstream repository."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        monkeypatch.setattr(colosseum, "BASE_URL", f"http://127.0.0.1:{server.server_port}/logs/Multi-UE/")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield asked
        server.shutdown()


def test_the_logs_are_downloaded_once_and_give_the_reference_rows(tmp_path, cache, served, capsys):
    with tarfile.open(shared("data/colosseum-logs/multi-ue.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    dataset, reference = opened("colosseum"), opened(shared("data/colosseum"))
    assert "Groen" in dataset.credit and "Groen" in capsys.readouterr().err
    assert dataset.nodes == reference.nodes
    for node in dataset.nodes:
        assert dataset.load(node)[0].digest() == reference.load(node)[0].digest()

    assert len(served) == 189
    damaged = next(cache.rglob("*.csv"))
    damaged.write_text("cut off")
    colosseum.fetch_logs()
    assert served[189:] == [f"/logs/Multi-UE/{damaged.relative_to(cache)}"]


def test_a_download_that_fails_its_checksum_is_not_kept(tmp_path, cache, served):
    changed = tmp_path / "logs/Multi-UE" / next(iter(colosseum.checksums()))
    changed.parent.mkdir(parents=True)
    changed.write_text("something else")
    with pytest.raises(FedlarkError, match="does not match its checksum"):
        opened("colosseum")
    assert not list(cache.rglob("*.csv"))


def test_with_no_network_the_manual_route_is_named(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(colosseum, "BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}/")
        with pytest.raises(FedlarkError, match=r"cannot be reached.*TRACTOR.*logs/Multi-UE as --data"):
            opened("colosseum")


def write_log(path, reports):
    """Report i holds i in most columns. Odd reports are idle, and every fourth loses half its blocks."""
    index = np.arange(reports)
    counted = ["num_ues", "dl_cqi", "ul_mcs", "ul_buffer [bytes]", "ul_sinr", "phr", "sum_granted_prbs"]
    columns = {"Timestamp": 250 * index, "RNTI": 70, "": None, **dict.fromkeys(counted, index)}
    columns |= {"rx_pkts uplink": 2 * (index % 2 == 0), "rx_errors uplink (%)": 50 * (index % 4 == 0)}
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(columns).to_csv(path, index=False)


def test_a_row_holds_only_what_was_known_before_its_report(tmp_path):
    write_log(tmp_path / "run1" / "1010123456002_metrics.csv", 1100)
    write_log(tmp_path / "run2" / "1010123456002_metrics.csv", 1200)
    dataset = opened(tmp_path)
    assert (dataset.nodes, "under 500" in dataset.notes[0]) == (["run1_ue02"], True)
    rows = dataset.load("run1_ue02").rows
    assert (len(rows), rows.labels[:3].tolist()) == (549, [0, 1, 0])
    assert dict(zip(rows.columns, rows.values[1], strict=True)) == {
        **dict.fromkeys(["num_ues", "prev_cqi", "prev_ul_buffer_bytes", "prev_dl_prbs"], 3),
        **dict.fromkeys(["prev_sinr_db", "prev_mcs", "prev_phr_db", "prev_blocks"], 2),
        **{"prev_bler": 0, "recent_bler": 0.25, "gap_ms": 500},
    }


def test_a_mark_for_no_reading_in_a_log_spoils_no_mean(tmp_path):
    write_log(path := tmp_path / "7_metrics.csv", 1100)
    log = pd.read_csv(path)
    log.loc[100, "rx_errors uplink (%)"] = 2147483647
    log.to_csv(path, index=False)
    rows = opened(tmp_path).load("ue7")[0]
    assert np.nanmax(rows.values[:, rows.columns.index("recent_bler")]) == 0.5


def test_an_ordinary_table_may_be_named_like_a_log(tmp_path):
    frames_table().to_csv(tmp_path / "car_metrics.csv", index=False)
    assert opened(tmp_path).nodes == ["car_metrics"]
