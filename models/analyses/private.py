"""What all private analyses have in common. Their `run` reads rows only through a `Curator`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec import to_builtins

from p2pnode.common.accounting import delta_of
from p2pnode.common.names import counted
from p2pnode.models.analyses.derivation import fault
from p2pnode.models.plan import Plan
from p2pnode.models.preprocessing import numbers
from p2pnode.models.preprocessing.exclusions import Exclusions
from p2pnode.models.privacy.curator import Curator
from p2pnode.models.privacy.left_out import count_left_out
from p2pnode.models.privacy.numbers import Bounds
from p2pnode.models.results.privacy import Noise
from p2pnode.models.rows import count_rows
from p2pnode.models.seam import Batch, Floats, Site

SWAMPED = "The noise swamps the data"
REMEDY = "Use a larger --epsilon, fewer --features or more rows; --bounds and --levels also help."


def closing_report(
    plan: Plan, curator: Curator, kept: int, intervals: dict[str, Any], bounds: Bounds
) -> tuple[dict[str, Any], list[str]]:
    """The keys on rows that were left out and on privacy; and warnings."""
    assert plan.epsilon is not None
    losses, lost = count_left_out(plan.query, curator, kept)

    noise = Noise(
        epsilon=plan.epsilon,
        delta=delta_of(plan.cost),
        unit="id" if curator.by_id else "row",
        bounds=dict(bounds),
        intervals=intervals | ({"left_out": lost.count_interval()} if losses.by_cause() else {}),
    )
    report = losses.report() | {"privacy": to_builtins(noise)}
    return report, [f"About {each}" for each in losses.warnings()]


def own_figures(plan: Plan, site: Site, bounds: Mapping[str, tuple[float, float]]) -> dict[str, Any]:
    """What the noise hides from the cohort, and this site's owner may know exactly."""

    def beyond(batch: Batch) -> Floats:
        values = [(numbers(batch, name), *ends) for name, ends in bounds.items()]
        return np.array([np.count_nonzero((x < low) | (x > high)) for x, low, high in values], np.float64)

    rows, tests = count_rows(site.rows.train), count_rows(site.rows.test)
    losses = Exclusions.at_site(plan.query, site.rows, rows + tests)
    notes = [f"At this site, {losses.describe()}"] if any(losses.counts) else []
    if why := fault(plan, site.rows):
        notes.append(f"At this site, {why} A private job cannot stop for that, so it took them as missing.")
    notes += [
        f"{name!r} lies outside {low:g} to {high:g} in {counted(int(count), 'row')} here, "
        "where it counts as the nearer bound."
        for (name, (low, high)), count in zip(bounds.items(), site.rows.train.add_up(beyond), strict=True)
        if count
    ]
    return {"rows": rows, "test_rows": tests, "notes": notes}
