"""Agents that were given different datasets."""

from unittest.mock import Mock

import pytest

from fedlark_cloud.gateway.opening import Opening
from fedlark_core.errors import FedlarkError
from fedlark_core.wire.messages import Reading
from fedlark_edge.agent import Agent
from fedlark_edge.catalog import Catalog
from fedlark_edge.options import EdgeOptions
from fedlark_edge.service import _offer
from support.tables import frames_table


def roster(tmp_path, *catalogs):
    opening = Opening(1, Reading().model_dump_json(), ("drives",))
    for share, own in catalogs:
        link = Mock(device=None, owed=0)
        opening.invite(link)
        agent = Agent(Catalog(own), EdgeOptions(tmp_path, share))
        opening.take(link, _offer(agent, Mock(allowed=()), link.send.call_args.args[0].open))
    return opening.roster()


@pytest.mark.parametrize("share", ["updates", "private"])
def test_an_agent_with_other_data_is_no_fault(tmp_path, share):
    found = roster(tmp_path, (share, {}), ("updates", {"drives": {"a": frames_table()}}))
    assert found.nodes == ("a",) and not any("could not open" in finding for finding in found.findings)
    with pytest.raises(FedlarkError, match="no dataset is named 'drives'"):
        roster(tmp_path, (share, {}))


def test_nor_does_it_hide_another_s(tmp_path):
    with pytest.raises(FedlarkError, match="does not exist"):
        roster(tmp_path, ("updates", {}), ("updates", {"drives": tmp_path / "missing"}))
