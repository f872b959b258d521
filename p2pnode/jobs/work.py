"""One site's part in a job of any kind, from its rows to the files that it signs."""

from dataclasses import replace
from typing import Any

from msgspec import to_builtins

from p2pnode.chain.signing import model_hash
from p2pnode.jobs import signed
from p2pnode.models.analyses import dispatch, study
from p2pnode.models.analyses.analysis import Outcome
from p2pnode.models.analyses.study import SiteFor
from p2pnode.models.formats import STUDY_FORMAT
from p2pnode.models.options import STUDY
from p2pnode.models.plan import Plan
from p2pnode.models.seam import Cohort


def run(plan: Plan, site_for: SiteFor, cohort: Cohort, tables: dict[str, str]) -> Outcome:
    """`tables` has each site's, by the site's name."""
    from p2pnode.models import modelfile  # with it come the models, which a mere check does without

    if plan.study is None:
        outcome = dispatch.run(plan, site_for(0), cohort)
        if not plan.analyst:
            return outcome
        hashed = {"model_hash": model_hash(outcome.document).hex(), "tables": tables}
        report = study.agreed(outcome.report | hashed, cohort)
        return replace(outcome, report=report, files={signed.FIGURES: modelfile.figures(report)})

    outcomes = study.run(plan, site_for, cohort)
    files = {name: each.document for name, each in outcomes.items() if each.document}
    analyses = {
        name: each.report | ({"model_hash": model_hash(files[name]).hex()} if name in files else {})
        for name, each in outcomes.items()
    }
    failures = [
        f"The analysis {n!r} failed. {each['error']}" for n, each in analyses.items() if n not in files
    ]
    found = {"model": STUDY, "title": plan.study.title, "members": list(tables), "tables": tables}
    report = study.agreed(found | {"analyses": analyses, "warnings": failures}, cohort)
    protocol = to_builtins(signed.protocol_of(plan.study))
    document = modelfile.encode({"format": STUDY_FORMAT, "version": 1, "protocol": protocol, **report})
    private = {
        "notes": [],
        "analyses": {name: each.private for name, each in outcomes.items()},
        "comparable": [name for name, each in outcomes.items() if each.comparable],
    }
    return Outcome(document, report, private, bool(private["comparable"]), files)


def compare(plan: Plan, site_for: SiteFor, outcome: Outcome) -> dict[str, Any]:
    """This site's private figures, completed."""
    if plan.study is None:
        return dispatch.compare(plan, site_for(0), outcome)
    own = outcome.private
    outcomes = {
        name: Outcome(outcome.files.get(name, b""), {}, each, name in own["comparable"])
        for name, each in own["analyses"].items()
    }
    return own | {"analyses": study.compare(plan, site_for, outcomes), "comparable": []}
