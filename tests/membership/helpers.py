"""For tests with real daemons."""

import random

from tests.daemons import eventually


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
