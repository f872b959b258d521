"""The account that `share` gives of a table."""

import shlex
from typing import Any

from msgspec import structs

from p2pnode.chain.contracts.names import EVERYONE
from p2pnode.common.names import listed
from p2pnode.data.options import ReadOptions, Summary
from p2pnode.report.budget import budget_line
from p2pnode.text import table

LISTED_COLUMNS = 60


def describe_share(summary: Summary) -> str:
    lines = [f"Read {summary.rows:,} rows from {summary.path} ({summary.read_as}).", _test_rows(summary)]
    if settings := _settings(summary.options):
        lines.append(f"Settings: {settings}")
    lines += ["", f"Published as {summary.name}: a size class, and these names and kinds. No values."]
    shown = list(summary.columns.items())[:LISTED_COLUMNS]
    if shown:
        first, *others = (("", name, kind) for name, kind in shown)
        lines += table(first, others).splitlines()
    if len(summary.columns) > len(shown):
        lines.append(f"  and {len(summary.columns) - len(shown):,} more, which --json lists")
    if summary.left_out:
        lines += ["", "Left out of the offer:"]
        lines += [f"  {name}: {why}" for name, why in summary.left_out.items()]
    notes = list(summary.notes)
    if missing := [f"{name} {summary.gaps[name]:,}" for name, _ in shown if summary.gaps.get(name)]:
        notes.insert(0, f"Missing values: {', '.join(missing)}.")
    if notes:
        lines += ["", "For you alone:", *(f"  {note}" for note in notes)]
    return "\n".join(lines)


def _test_rows(summary: Summary) -> str:
    options = summary.options
    if options.test:
        return f"Models are tested on the {summary.test_rows:,} rows of {options.test}."
    which = "the last fifth" if options.holdout == "last" else "a fixed fifth"
    groups = f" of the groups in {options.holdout_by}" if options.holdout_by else ""
    return f"{summary.test_rows:,} of them are held out for testing: {which}{groups}."


def _settings(options: ReadOptions) -> str:
    """The options as they would be typed, since some may be kept from an earlier share."""
    words: list[str] = []
    for name, value in structs.asdict(options).items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            words.append(flag)
        elif value is False and name == "row_names":
            words.append("--no-row-names")
        elif value and name in ("rename", "recode", "na"):
            words += [word for item in value for word in (flag, item)]
        elif value:
            words += [flag, ",".join(value) if isinstance(value, tuple) else str(value)]
    return shlex.join(words)


def describe_consent(shared: dict[str, Any]) -> str:
    def who(names: list[str]) -> str:
        return "every member" if EVERYONE in names else listed(names)

    lines = [f"Your own devices: {who(shared['same_owner'])}."] if shared["same_owner"] else []
    if shared["trust"]:
        lines.append(f"Standing trust for private jobs, within the budget: {who(shared['trust'])}.")
    if shared["trust_exact"]:
        lines.append(
            f"Standing trust for exact jobs too: {who(shared['trust_exact'])}. Enough of those give any row "
            "away. A job that exposes something new still asks you."
        )
    elif shared["trust"]:
        lines.append("Their exact jobs wait for you. To let those run too: --trust-exact")
    lines = lines or ["Each job of others on this table waits for you: p2pnode approve JOB"]
    return "\n".join([*lines, budget_line(shared["budget"])])
