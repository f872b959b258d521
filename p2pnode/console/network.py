"""The console's pages on the network: its health, its offers and its history."""

from typing import Any

from p2pnode.client import Client
from p2pnode.common.names import counted, listed
from p2pnode.console import jobs
from p2pnode.console.widgets import CALM_SECONDS, Page, badge, empty, link, moment
from p2pnode.report.markup import Content, Element, h
from p2pnode.report.parts import aside, bullets, facts, section, table, tiles, warnings

RECENT_JOBS = 5
HISTORY_BLOCKS = 50
SHOWN_COLUMNS = 60  # of an offer


def overview(client: Client) -> Page:
    status, peers = client.call("status"), client.call("peers")
    own_jobs = client.call("jobs", last=RECENT_JOBS)
    troubles = _troubles(status)
    figures = [
        ("Members", f"{len(peers):,}"),
        ("Connected to", f"{len(status['peers']):,} of {len(peers) - 1:,}"),
        ("Authorities", f"{len(status['authorities'])}"),
        ("Faults survived", f"{status['faults_survived']}"),
        ("Blocks", f"{status['height']:,}"),
        ("Open jobs", f"{status['open_jobs']}"),
    ]
    about = [
        ("Network", "open to anyone with its invite" if status["open"] else "closed"),
        ("Genesis hash", h("code", status["network"])),
        ("Version", f"p2pnode {status['version']}, rules {status['rules']}"),
    ]
    rows = [
        [
            peer["name"],
            "authority" if peer["authority"] else "member",
            _reach(peer, status["offline"]),
            h("code", peer["fingerprint"]),
        ]
        for peer in peers
    ]
    return Page.of(
        "Overview",
        warnings(troubles),
        jobs.awaiting(own_jobs),
        jobs.held_up(own_jobs),
        section("Network", tiles(figures), facts(about)),
        section("Members", table(["Name", "Role", "Link", "Fingerprint"], rows)),
        _votes(client.call("votes")),
        section("Open and recent jobs", jobs.listed_jobs(own_jobs)),
        beside=_health(status, troubles),
    )


def _troubles(status: dict[str, Any]) -> list[str]:
    """Each with what to do. Jobs that are held up have their own panel."""
    found = list(status["node_warnings"])
    if len(status["members"]) > 1 and not status["peers"]:
        found.append(
            "No member is in reach. Check this machine's network, or have its operator run `p2pnode doctor`."
        )
    elif status["offline"]:
        found.append(
            f"Offline: {listed(status['offline'])}. A job that needs them waits, or must go on without them. "
            "Ask their operators to start p2pnode."
        )
    return found


def _health(status: dict[str, Any], troubles: list[str]) -> Element:
    if status["warnings"]:
        return badge("Needs attention", "bad")
    if troubles:
        return badge("Members are out of reach", "attention")
    return badge("Catching up", "busy") if status["syncing"] else badge("Running", "good")


def _reach(peer: dict[str, Any], offline: list[str]) -> Content:
    if peer["self"]:
        return badge("this node")
    if peer["connected"]:
        reach = badge(f"through {peer['via']}" if peer["via"] else "direct", "good")
    else:
        reach = badge("offline", "attention") if peer["name"] in offline else badge("not connected")
    return [reach, badge("blocked", "bad") if peer["blocked"] else None]


def _votes(votes: dict[str, Any]) -> Element | None:
    lines = [
        f"The motion to {each['motion']} has {len(each['voters'])} of the {each['needed']} votes it needs."
        for each in votes["motions"]
    ]
    lines += [f"{name} is elected an authority, and has yet to accept." for name in votes["elected"]]
    lines += [f"{each['name']} signed twice for block {each['height']}." for each in votes["evidence"]]
    return section("Governance", bullets(lines)) if lines else None


def offers(client: Client) -> Page:
    found = sorted(client.call("datasets"), key=lambda offer: not offer["own"])

    def columns(offer: dict[str, Any]) -> Content:
        shown = list(offer["columns"].items())[:SHOWN_COLUMNS]
        chips = [
            h("span.chip", name, None if kind == "numeric" else h("small", f" {kind}"))
            for name, kind in shown
        ]
        more = len(offer["columns"]) - len(shown)
        return h("div.row", chips, h("small", f"and {more:,} more") if more else None)

    cards = [
        h(
            "section",
            h(
                "h2",
                offer["name"],
                h("small", f" at {offer['member']}"),
                badge("yours") if offer["own"] else None,
            ),
            aside(
                f"{offer['size']}, {counted(len(offer['columns']), 'column')}. ",
                f"Runs {listed(offer['models'])}.",
            ),
            columns(offer),
        )
        for offer in found
    ]
    return Page.of(
        "Offers",
        aside("An offer publishes its columns' names and kinds, and a size class. It holds no values."),
        cards or h("section", empty("Nothing is on offer yet. ", h("code", "p2pnode share FILE --as NAME"))),
    )


def history(client: Client, before: int | None) -> Page:
    entries = client.call("history", blocks=HISTORY_BLOCKS, before=before)[::-1]
    rows = [
        [
            f"{entry['height']:,}",
            moment(entry["time"]),
            entry["text"],
            link(f"jobs/{entry['job']}", "job", h("span.unseen", f" {entry['job']}")) if entry["job"] else "",
        ]
        for entry in entries
    ]
    oldest = entries[-1]["height"] if entries else 0
    return Page.of(
        "History",
        aside("What the chain records, the latest first."),
        h("section", table(["Block", "Time", "What happened", "Open"], rows)),
        beside=[
            None if before is None else link("history", "Latest", style=".button"),
            link(f"history/{oldest}", "Older", style=".button") if oldest else None,
        ],
        refresh=CALM_SECONDS if before is None else None,
    )
