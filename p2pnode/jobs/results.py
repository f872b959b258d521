"""A finished job's result and signed files, as its owner gets them."""

from typing import Any

from p2pnode.chain.signing import model_hash
from p2pnode.common.names import listed, suggestion
from p2pnode.errors import UserError
from p2pnode.jobs.manager import Jobs
from p2pnode.jobs.records import StoredOutcome
from p2pnode.jobs.view import (
    summary,
)


def _outcome(jobs: Jobs, key: bytes) -> StoredOutcome:
    """The outcome of a job that is done. Until every member has signed it, there is none."""
    view, outcome = summary(jobs, key), jobs.context.records.outcome(key)
    if view["state"] != "done":
        verb = {"failed": "failed", "cancelled": "was cancelled"}.get(view["state"], "is not done")
        raise UserError(f"Job {key.hex()} {verb}: {view['reason'] or view['state']}")
    if outcome is None:
        raise UserError(f"This node was not in job {key.hex()}. Its members are {listed(view['members'])}.")
    return outcome


def result(jobs: Jobs, key: bytes, analysis: str = "") -> dict[str, Any]:
    """Of the job, or of one analysis of a study."""
    outcome, view = _outcome(jobs, key), summary(jobs, key)
    cohort = {name: view[name] for name in ("job", "members", "tables", "not_in_cohort")}
    found = {**cohort, **outcome.report, "model_hash": model_hash(outcome.document).hex()}
    _file(outcome, analysis)  # which refuses a name that the job lacks
    if "analyses" not in outcome.report:
        return found | {"private": outcome.private}
    own = outcome.private.get("analyses", {})
    found["analyses"] = {
        name: cohort | each | {"private": own.get(name, {"notes": []})}
        for name, each in found["analyses"].items()
    }
    if analysis:
        return dict(found["analyses"][analysis])
    return found | {"private": {"notes": outcome.private["notes"]}}


def signed_file(jobs: Jobs, key: bytes, analysis: str = "") -> bytes:
    return _file(_outcome(jobs, key), analysis)


def _file(outcome: StoredOutcome, analysis: str) -> bytes:
    if not analysis:
        return outcome.document
    if (analyses := outcome.report.get("analyses")) is None:
        raise UserError("That job is no study. Leave out --analysis.")
    if analysis not in analyses:
        raise UserError(f"The study has no analysis {analysis!r}. {suggestion(analysis, analyses)}")
    if analysis not in outcome.files:
        raise UserError(f"The analysis {analysis!r} failed. {analyses[analysis]['error']}")
    return outcome.files[analysis]
