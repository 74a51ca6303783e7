"""Whose settings say how a channel trace is read."""

import pytest

import fedlark
from fedlark_core.errors import FedlarkError
from support.deployment import Deployment
from support.engine import SMALL

OWN_COLUMN = {"radio.trace_columns.rsrp_dbm": "Strength"}


@pytest.fixture
def trace(tmp_path):
    rows = "".join(f"{second},-75,-85\n" for second in range(30))
    (tmp_path / "drive.csv").write_text(f"time_s,Strength,Secret\n{rows}")
    return tmp_path / "drive.csv"


def assert_replays_strength(rounds):
    assert list(rounds[0].channel.gain_bs.values()) == pytest.approx(
        [10 ** ((-75 - 15) / 10)] * 5, rel=1e-3, abs=0
    )


def test_in_one_process_the_runs_settings_are_the_operators(trace):
    assert_replays_strength(fedlark.run(csi=trace, settings=SMALL | OWN_COLUMN).round_records())


def test_a_deployed_edge_follows_its_own_settings_and_not_the_runs(trace, tmp_path):
    with Deployment(tmp_path) as deployment:
        deployment.start_servers()
        deployment.start_edge("edge", "--csi", trace, "--set", "radio.trace_columns.rsrp_dbm=Strength")
        other = deployment.submit(SMALL | {"radio.trace_columns.rsrp_dbm": "Secret"})
        with pytest.raises(FedlarkError, match="cannot change how an edge reads its trace"):
            deployment.client.wait(other)
        run_id = deployment.submit(SMALL)
        deployment.result(run_id)
        assert_replays_strength(deployment.client.rounds(run_id))
