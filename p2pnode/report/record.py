"""What a node offers, whom it trusts and what it has released: for its steward, and for an audit."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from p2pnode.chain.contracts.names import EVERYONE
from p2pnode.client import Client
from p2pnode.common.names import counted, listed
from p2pnode.models.results.blocks import Bullets, Cell, Code, Facts, ResultTable, Section
from p2pnode.report import paper, request
from p2pnode.report.budget import Budget, budget_facts
from p2pnode.report.pages import draw, draw_body, draw_sections, draw_within
from p2pnode.report.parts import section
from p2pnode.report.request import JobView

OwnTable = Mapping[str, Any]  # as `tables --json` has it
TrustChange = Mapping[str, Any]

NOBODY = "Nobody has standing trust, so each job of others waits for your approval."
NOTHING = "Nothing has left this node."
RELEASE_HEADER = "Job", "Asked", "Table", "Analysis", "Kind", "Asked by", "Seen by", "Outcome"
CHANGES = "Changes of trust"
CHANGE_HEADER = "When", "Table", "Change", "Member", "Without asking you"
# Each includes those before it.
_TRUSTED_WITH = {
    "trust": "Private jobs, within the budget",
    "trust_exact": "Exact jobs too, enough of which give any row away",
    "same_owner": "Anything, as your own device",
}


def trusts(table: OwnTable) -> Iterator[tuple[str, str, list[str]]]:
    """Each list and a name on it, and the two in words."""
    for option in _TRUSTED_WITH:
        for member in table[option]:
            yield option, member, _in_words(option, member)


def _in_words(option: str, member: str) -> list[str]:
    return ["Every member" if member == EVERYONE else member, _TRUSTED_WITH[option]]


def covering(table: OwnTable, option: str, member: str) -> list[str]:
    """The other trusts, in words, that let the same jobs of this member run unasked."""
    as_wide = list(_TRUSTED_WITH)[list(_TRUSTED_WITH).index(option) :]
    return [
        f"“{who}: {what}”"
        for other, name, (who, what) in trusts(table)
        if other in as_wide and name in (member, EVERYONE) and (other, name) != (option, member)
    ]


def table_facts(table: OwnTable) -> Facts:
    facts: list[tuple[str, Cell]] = [
        ("Rows", table["rows"]),
        ("Columns on offer", listed(table["columns"], 60)),
        ("Read from", table["path"] or "a data frame"),
    ]
    budget = budget_facts(table["budget"]) if table["budget"] else []
    return Facts([*facts, *budget])


def release_row(job: JobView) -> list[str]:
    """As `RELEASE_HEADER`, after the job and its time."""
    kind = f"private, ε = {job['epsilon']:.3g}" if job["epsilon"] else "exact"
    seen_by = listed(job["released_to"], 8)
    return [
        job["table"],
        request.subject(job),
        kind,
        job["requester"],
        seen_by,
        job["state"].replace("-", " "),
    ]


def change_row(change: TrustChange) -> list[str]:
    """As `CHANGE_HEADER`, after the time."""
    if change["list"] is None:
        return [change["table"], "Table shared" if change["added"] else "Table withdrawn", "", ""]
    done = "Trust given" if change["added"] else "Trust withdrawn"
    return [change["table"], done, *_in_words(change["list"], change["member"])]


def sections(
    tables: Sequence[OwnTable],
    withdrawn: Sequence[Budget],
    releases: Sequence[JobView],
    trust_changes: Sequence[TrustChange],
) -> list[Section]:
    rows: list[list[Cell]] = [
        [Code(job["job"][:8]), _time(job["created"]), *release_row(job)] for job in releases
    ]
    header = [f"{each} (UTC)" if each == "Asked" else each for each in RELEASE_HEADER]
    released = ResultTable(header, rows, whole=True) if rows else Bullets([NOTHING])
    own = list(map(_table, tables)) or [Section("Tables", [Bullets(["This node shares no table."])])]
    gone = [Section(f"Withdrawn table {each['table']}", [Facts(budget_facts(each))]) for each in withdrawn]
    return [*own, *gone, Section("Released", [released]), *_changes(trust_changes)]


def fetch(client: Client) -> dict[str, Any]:
    return {part: client.call(part) for part in ("tables", "withdrawn", "releases", "trust_changes")}


def for_audit(
    status: Mapping[str, Any],
    tables: Sequence[OwnTable],
    withdrawn: Sequence[Budget],
    releases: Sequence[JobView],
    trust_changes: Sequence[TrustChange],
) -> str:
    """One file with every release in full."""
    return paper.document(
        "Record of releases",
        status["name"],
        f"{counted(len(tables), 'table')} on offer and {counted(len(releases), 'job')} served, at block "
        f"{status['height']:,} of the network {status['network']}. This is the node's own record; the chain "
        "shows who asked and who consented.",
        draw_sections(sections(tables, withdrawn, releases, trust_changes)),
        (
            section(
                f"Job {job['job']}",
                draw(
                    Facts(
                        [("Asked (UTC)", _time(job["created"])), ("Seen by", ", ".join(job["released_to"]))]
                    )
                ),
                draw_body(request.request(job)),
                draw_within([*request.analyses(job), *request.released(job)]),
            )
            for job in releases
        ),
    )


def _table(table: OwnTable) -> Section:
    rows = [words for *_, words in trusts(table)]
    trusted = ResultTable(["Trusted", "Without asking you"], rows, whole=True) if rows else Bullets([NOBODY])
    return Section(f"Table {table['name']}", [table_facts(table), trusted])


def _changes(changes: Sequence[TrustChange]) -> list[Section]:
    rows: list[list[Cell]] = [[_time(each["time"]), *change_row(each)] for each in changes]
    header = ["When (UTC)", *CHANGE_HEADER[1:]]
    return [Section(CHANGES, [ResultTable(header, rows, whole=True)])] if rows else []


def _time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}"
