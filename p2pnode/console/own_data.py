"""The steward's page: each of the node's tables, whom it trusts, its budget, and what has left it."""

from collections.abc import Sequence
from itertools import starmap

from p2pnode.client import Client
from p2pnode.common.names import listed
from p2pnode.console.widgets import Page, button, empty, link, moment
from p2pnode.report import record
from p2pnode.report.budget import ABOUT_EPSILON
from p2pnode.report.markup import Content, Element, h
from p2pnode.report.pages import draw
from p2pnode.report.parts import aside, section, table

SHOWN = 50  # of releases, and of changes of trust
SECONDS = 5.0  # between looks, since each goes through every job

_WIDENING = "To share a table, trust someone or raise a budget, this node's operator runs p2pnode share."


def page(client: Client) -> Page:
    tables, releases = client.call("tables"), client.call("releases", last=SHOWN + 1)
    rows: list[list[Content]] = [
        [
            link(f"jobs/{job['job']}", h("code", job["job"][:8])),
            moment(job["created"]),
            *record.release_row(job),
        ]
        for job in releases
    ]
    changes: list[list[Content]] = [
        [moment(each["time"]), *record.change_row(each)]
        for each in client.call("trust_changes", last=SHOWN + 1)
    ]
    return Page.of(
        "Your data",
        aside(f"Here you can only take back. {_WIDENING}"),
        list(map(_table, tables)) or h("section", empty("This node shares no table.")),
        section(
            "Released",
            aside(
                "A job's page lists each total that this site added to. What was released cannot "
                "be taken back."
            ),
            _latest(record.RELEASE_HEADER, rows) if rows else empty(record.NOTHING),
        ),
        section(record.CHANGES, _latest(record.CHANGE_HEADER, changes)) if changes else None,
        h("details", h("summary", "What ε is"), h("p", ABOUT_EPSILON)),
        beside=button("record", "Save the record"),
        refresh=SECONDS,
    )


def _latest(header: Sequence[str], rows: list[list[Content]]) -> Content:
    more = aside(f"These are the last {SHOWN}. The saved record has all.") if rows[SHOWN:] else None
    return [table(header, rows[:SHOWN]), more]


def _table(own: record.OwnTable) -> Element:
    name = own["name"]

    def row(option: str, member: str, words: list[str]) -> list[Content]:
        who, what = words
        others = record.covering(own, option, member)
        still = f" These jobs will still run without asking you, through {listed(others)}." if others else ""
        question = f"Withdraw “{who}: {what}” for {name}?{still} Only the operator can give it back."
        take = button("untrust", "Withdraw trust", confirm=question, table=name, member=member, list=option)
        return [who, [what, h("small", f" Also allowed by {listed(others)}.") if others else None], take]

    rows = list(starmap(row, record.trusts(own)))
    question = f"Withdraw {name}? Its jobs end at once. Only the operator can share it again."
    return h(
        "section",
        h("header", h("h2", name), button("unshare", "Withdraw table", confirm=question, table=name)),
        draw(record.table_facts(own)),
        table(["Trusted", "Without asking you", ""], rows) if rows else h("p", record.NOBODY),
        id=f"table-{name}",
    )
