from contextlib import closing

import pytest

from support.gateway import Gateway


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    monkeypatch.setattr("fedlark_cloud.gateway.opening.SETTLE_S", 0)
    with closing(Gateway(tmp_path)) as running:
        yield running
