"""For tests with real daemons."""

import random
import subprocess
import sys

import pytest
from click.testing import CliRunner

from p2pnode.cli.main import main
from tests.daemons import Site, eventually


def write_table(path, seed, rows=60):
    draw = random.Random(seed)
    values = [draw.gauss(0, 1) for _ in range(rows)]
    path.write_text("x,y\n" + "".join(f"{x:.4f},{2 * x + draw.gauss(0, 1):.4f}\n" for x in values))
    return path


def elect(sites, *authorities):
    """Make all these authorities. The first is one already."""
    for count, newcomer in enumerate(authorities[1:], 1):
        for voter in authorities[:count]:
            voter.call("vote", action="add-authority", name=newcomer.name)
        eventually(lambda: newcomer.name in newcomer.call("status")["authorities"])  # noqa: B023
        sites.level(authorities)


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
