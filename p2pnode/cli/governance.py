"""invite, authority, member, rules and votes."""

import re
import shlex
import threading
from typing import Any

import click

from p2pnode.cli.common import call, interactive, json_option, report, tell
from p2pnode.common.names import listed
from p2pnode.text import table

SLOW_SECONDS = 8
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}

retract_option = click.option("--retract", is_flag=True, help="Take this authority's open vote back.")


def _duration(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd]?)", text.strip().lower())
    if match is None or float(match[1]) == 0:
        raise click.BadParameter("give a time such as 90s, 30m, 12h or 7d.")
    return float(match[1]) * _SECONDS[match[2]]


@click.command()
@click.option("--expires", metavar="TIME", callback=_duration, help="Such as 30m, 12h or 2d. Default: 7d.")
@click.option("--uses", metavar="N", type=click.IntRange(1, 1000), help="Devices that it enrols. Default: 1.")
@json_option
def invite(expires: float | None, uses: int | None, as_json: bool) -> None:
    """Make an invite for newcomers or, on an open network, for anyone."""
    word = call("invite", lifetime=expires, uses=uses)
    report({"invite": word}, as_json, lambda _: word)
    if interactive():
        tell("\nThe newcomer runs: p2pnode start --name NAME --join INVITE")


@click.group()
def authority() -> None:
    """Vote on who makes the chain's blocks and decisions."""


@click.group()
def member() -> None:
    """Vote on who belongs to the network."""


def _motion(group: click.Group, verb: str, text: str) -> None:
    @group.command(verb, help=text)
    @click.argument("name")
    @retract_option
    @json_option
    def command(name: str, retract: bool, as_json: bool) -> None:
        _vote(as_json, action=f"{verb}-{group.name}", name=name, retract=retract)


_motion(authority, "add", "Vote to make a member an authority.")
_motion(authority, "remove", "Vote to take an authority out of office. It stays a member.")
_motion(member, "add", "Vote to admit a waiting newcomer, or to take a removed member back.")
_motion(member, "remove", "Vote to remove a member from the network.")
_motion(member, "rekey", "Vote to void a member's lost or leaked key, and keep its name for a new one.")


@click.group()
def rules() -> None:
    """Vote on the version of the chain's rules."""


@rules.command("vote")
@click.argument("version", metavar="N", type=click.IntRange(1, 2**31))
@retract_option
@json_option
def vote_rules(version: int, retract: bool, as_json: bool) -> None:
    """Vote to move to rules version N. Nodes that are too old for it stop following."""
    from p2pnode.chain.contracts.members import RULES_VERSION

    if version == RULES_VERSION + 1 and not retract:
        tell(f"This p2pnode knows only version {RULES_VERSION}. If the vote passes, it stops until upgraded.")
        if interactive():
            click.confirm("That cannot be undone. Vote all the same?", abort=True, err=True)
    _vote(as_json, action="rules", rules=version, retract=retract)


@click.command()
@json_option
def votes(as_json: bool) -> None:
    """List open votes, waiting newcomers and evidence of double signing."""
    report(call("votes"), as_json, _agenda)


def _vote(as_json: bool, **motion: object) -> None:
    advice = (
        "Waiting for a block, which needs more than two thirds of the authorities: `p2pnode doctor` says who "
        "is down. The vote stays queued if you stop waiting."
    )
    slow = threading.Timer(SLOW_SECONDS, tell, [advice])
    slow.start()
    try:
        report(call("vote", **motion), as_json, _standing)
    finally:
        slow.cancel()


def _command(motion: dict[str, Any]) -> str:
    if motion["action"] == "rules":
        return f"p2pnode rules vote {motion['rules']}"
    verb, group = motion["action"].split("-")
    return f"p2pnode {group} {verb} {shlex.quote(motion['name'])}"


def _standing(motion: dict[str, Any]) -> str:
    what = motion["motion"] + (f" (fingerprint {motion['fingerprint']})" if motion["fingerprint"] else "")
    match motion["state"]:
        case "open":
            return (
                f"The motion to {what} has {len(motion['voters'])} of {motion['needed']} votes needed.\n"
                f"Yet to vote: {listed(motion['undecided'])}. They run: {_command(motion)}"
            )
        case "elected":
            return f"{motion['name']} is elected, and takes office once it is online and has synced."
        case "dropped":
            return f"The motion to {what} has no votes left, and is dropped."
    said = f"No vote is needed to {what}: it is already so." if motion["already"] else f"Passed: {what}."
    if "invite" in motion:
        said += (
            "\nIn an empty folder, its owner runs: "
            f"p2pnode start --name {shlex.quote(motion['name'])} --join {motion['invite']}\n"
            "Partners who trusted it then run `p2pnode share` again, with their trust lists."
        )
    return said


def _agenda(agenda: dict[str, Any]) -> str:
    rows = [
        (
            motion["motion"],
            motion["fingerprint"] or "",
            f"{len(motion['voters'])} of {motion['needed']}: {listed(motion['voters'])}",
            _command(motion),
        )
        for motion in agenda["motions"]
    ]
    lines = [table(("MOTION", "FINGERPRINT", "VOTES", "TO VOTE FOR IT"), rows) if rows else "No open votes."]
    lines += [f"{name} is elected an authority, and has yet to accept." for name in agenda["elected"]]
    for offence in agenda["evidence"]:
        name = offence["name"]
        lines.append(f"{name} signed twice for block {offence['height']}, as {offence['reporter']} proved.")
        if offence["in_office"]:
            lines.append(f"  To vote it out of office: p2pnode authority remove {shlex.quote(name)}")
    return "\n".join(lines)


commands: list[click.Command] = [invite, authority, member, rules, votes]
