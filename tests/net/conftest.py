import logging

import pytest

from tests.net.helpers import Cluster


@pytest.fixture(autouse=True)
def no_errors_logged(caplog):
    """A task that fails in the background must fail the test too, even while the nodes close."""
    yield
    records = caplog.get_records("call") + caplog.get_records("teardown")
    errors = [each for each in records if each.levelno >= logging.ERROR]
    assert [each.getMessage() for each in errors if "on purpose" not in (each.exc_text or "")] == []


@pytest.fixture
async def cluster(tmp_path):
    """No nodes yet, and the usual timings. A test that needs other timings makes its own."""
    async with Cluster(tmp_path) as cluster:
        yield cluster
