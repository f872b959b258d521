import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.daemons import Sites

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"sites", "scheduler", "page"} & set(item.fixturenames):  # daemons, Dask, a browser
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets with known answers."""
    folder = Path(os.environ.get("P2PNODE_TEST_DATA", "missing"))
    if not (folder / "heart").is_dir():
        pytest.skip("P2PNODE_TEST_DATA does not name the test data")
    return folder.resolve()


@pytest.fixture
def sites(tmp_path):
    """Real daemons, none started yet. Their logs are shown if the test fails."""
    with Sites(tmp_path) as started:
        yield started
    for site in started.daemons:
        log = site.log.read_text() if site.log.exists() else ""
        print(f"--- {site.name}\n{log[-3000:]}")
        assert "Traceback" not in log
