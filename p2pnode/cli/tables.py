"""Commands on this node's tables, and on the network's offers."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec

from p2pnode.cli.common import call, home, json_option, list_option, report, tell
from p2pnode.cli.progress import ProgressBar
from p2pnode.cli.reading import reading_options
from p2pnode.cli.share_text import describe_consent, describe_share
from p2pnode.client import Client
from p2pnode.common.names import listed
from p2pnode.data.options import ReadOptions, Summary
from p2pnode.jobs.options import checked_budget
from p2pnode.report.budget import budgets
from p2pnode.report.terminal import sections_text
from p2pnode.text import table

_columns_option = list_option("--columns", help="Only those with these columns.")


@click.command()
@click.argument("file", type=click.Path())
@click.option("--as", "name", required=True, metavar="NAME", help="What to call the table.")
@list_option("--trust", metavar="A,B|members", help="Consent to these members' private jobs. '' clears it.")
@list_option(
    "--trust-exact", metavar="A,B|members", help="And to their exact jobs, which can give rows away."
)
@click.option("--budget", type=float, metavar="EPS", help="The ε of all private jobs together. Default: 4.")
@list_option("--same-owner", metavar="A,B|members", help="Your own devices: never ask about them.")
@reading_options
@json_option
def share(
    file: str,
    name: str,
    trust: tuple[str, ...] | None,
    trust_exact: tuple[str, ...] | None,
    budget: float | None,
    same_owner: tuple[str, ...] | None,
    reading: ReadOptions,
    as_json: bool,
) -> None:
    """Offer a table to the network. Only its columns' names and kinds, and a size class, are published.

    Sharing a name again takes a new snapshot and keeps its settings.
    """
    path = os.path.abspath(os.path.expanduser(file))
    consent = {"trust": trust, "trust_exact": trust_exact, "same_owner": same_owner}
    epsilon = checked_budget(budget)
    with ProgressBar(f"Reading {file}").following(partial(Client(home()).call, "share_read", name=name)):
        shared = call("share", name=name, path=path, options=reading, budget=epsilon, **consent)
    Client(home()).publish(shared["name"], tell)
    report(
        shared, as_json, lambda s: f"{describe_share(msgspec.convert(s, Summary))}\n\n{describe_consent(s)}"
    )


@click.command()
@click.argument("name")
@json_option
def unshare(name: str, as_json: bool) -> None:
    """Withdraw an offer. Consent ends at once, for running jobs too."""
    call("unshare", name=name)
    Client(home()).publish(name, tell)
    report({"name": name, "shared": False}, as_json, lambda _: f"{name} is no longer shared.")


@click.command()
@click.argument("name")
@click.argument("member")
@json_option
def untrust(name: str, member: str, as_json: bool) -> None:
    """Withdraw all standing trust in MEMBER, or in 'members', for the table NAME.

    A job that is already computing goes on, unless you cancel it.
    """
    call("untrust", name=name, member=member)
    table = next(each for each in call("tables") if each["name"] == name)
    report(table, as_json, describe_consent)


@click.command()
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help="Save the whole record, as HTML."
)
@json_option
def tables(out: Path | None, as_json: bool) -> None:
    """Show this node's tables, whom it trusts, and what it has released to whom."""
    from p2pnode.report import paper, record

    found = record.fetch(Client(home()))
    if out:
        paper.save(out, record.for_audit(call("status"), **found))
        tell(f"Saved {out}")
    report(found, as_json, lambda found: sections_text(record.sections(**found)))


@click.command("budget")
@click.argument("name", required=False)
@json_option
def show_budget(name: str | None, as_json: bool) -> None:
    """Show what private jobs have spent of each table's budget, and what that means."""
    report(call("budget", name=name), as_json, lambda found: sections_text(budgets(found)))


def _describe_offers(offers: list[dict[str, Any]]) -> str:
    rows = [(o["member"], o["name"], o["size"], listed(o["columns"], 12)) for o in offers]
    return table(("MEMBER", "TABLE", "SIZE", "COLUMNS"), rows) if rows else "No table is on offer."


@click.command()
@_columns_option
@json_option
def datasets(columns: tuple[str, ...] | None, as_json: bool) -> None:
    """List the network's offers."""
    report(call("datasets", columns=columns or ()), as_json, _describe_offers)


def _describe_cohorts(cohorts: list[dict[str, Any]]) -> str:
    rows = [(c["job"], c["height"], listed(c["members"]), listed(c["columns"], 12)) for c in cohorts]
    return (
        table(("JOB", "HEIGHT", "MEMBERS", "COLUMNS"), rows) if rows else "No cohort has standardised them."
    )


@click.command()
@_columns_option
@json_option
def cohorts(columns: tuple[str, ...] | None, as_json: bool) -> None:
    """Look up the cohorts that have standardised, to ask them for a job with --with."""
    report(call("cohorts", columns=columns or ()), as_json, _describe_cohorts)


commands = [share, unshare, untrust, tables, show_budget, datasets, cohorts]
