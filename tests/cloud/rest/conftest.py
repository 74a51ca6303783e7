import pytest

from support.web import running_cloud


@pytest.fixture
def cloud(tmp_path):
    with running_cloud(tmp_path) as running:
        yield running


@pytest.fixture(scope="package")
def finished(tmp_path_factory):
    """A cloud and the id of its one real run, for tests that change nothing."""
    with running_cloud(tmp_path_factory.mktemp("finished")) as running:
        yield running, running.finished_run()
