"""What a site alone knows of a job: whether joining was worth it, and notes on its own rows."""

from collections.abc import Mapping
from typing import Any

from p2pnode.report import plots
from p2pnode.report.markup import Element, h
from p2pnode.report.parts import Cell, aside, bullets, section, table
from p2pnode.report.results import scores, title_of

# These say no more than the means beside them. Each model's inertia is also in its own standardised units.
_TOTALS = ("rss", "tss", "deviance", "pairs", "inertia")
_ERRORS = ("log_loss", "rmse", "mae")


def own_view(private: Mapping[str, Any]) -> Element | None:
    notes = bullets(private["notes"]) if private["notes"] else None
    if not private.get("joint"):
        return notes and section("Notes for this site alone", notes)
    local = scores(private["local"] or {})
    rows: list[list[Cell]] = [
        [
            [title_of(key), h("small", " lower is better") if key in _ERRORS else None],
            joint,
            local.get(key),
            plots.pair(joint, local[key]) if key in local else "",
        ]
        for key, joint in scores(private["joint"]).items()
        if key not in _TOTALS
    ]
    return section(
        "Was it worth joining?",
        aside(
            f"Both models are scored on this site's own {private['test_rows']:,} held-out rows. "
            "No other site sees these figures."
        ),
        table(["Score", "Joint model", "This site alone", "Joint above, alone below"], rows),
        notes,
    )
