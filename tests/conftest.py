import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from p2pnode.cli.main import main
from tests.daemons import Site, Sites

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


@pytest.fixture
def quick_commands(monkeypatch):
    """Run the command line in this process, which saves starting Python. Daemons stay real processes."""
    spawn = Site.attempt

    def attempt(site, *arguments, **options):
        if arguments[0] in ("start", "share"):  # these take signals, or run side by side
            return spawn(site, *arguments, **options)
        monkeypatch.setattr(sys, "argv", ["p2pnode", "--home", *map(str, (site.home.folder, *arguments))])
        with CliRunner().isolation() as (out, err, _):
            with pytest.raises(SystemExit) as ended:
                main()
            return subprocess.CompletedProcess(
                arguments, ended.value.code, out.getvalue().decode(), err.getvalue().decode()
            )

    monkeypatch.setattr(Site, "attempt", attempt)
