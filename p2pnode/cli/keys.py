"""key rotate."""

import time
from contextlib import suppress

import click

from p2pnode.cli.common import call, json_option, report
from p2pnode.client import NotRunning
from p2pnode.errors import UserError

RESTART_SECONDS = 60


@click.group()
def key() -> None:
    """Change this node's key."""


@key.command()
@json_option
def rotate(as_json: bool) -> None:
    """Take a new key, and keep the name, history, budgets and partners' trust. The daemon must be running."""
    from p2pnode.chain.contracts.members import fingerprint

    old = call("status")["id"]
    with suppress(NotRunning):  # it has restarted before it could answer
        call("rotate_key")
    give_up = time.monotonic() + RESTART_SECONDS
    while (new := _id() or old) == old:
        if time.monotonic() > give_up:
            raise UserError("The daemon has not come back. Start it: it finishes the change by itself.")
        time.sleep(0.1)
    text = (
        f"This node's fingerprint is now {fingerprint(bytes.fromhex(new))}. "
        "Its unused invites and its metrics token are void.\n"
        "Earlier backups hold the old key, so make a new one: p2pnode backup FILE"
    )
    report({"id": new, "former": old}, as_json, lambda _: text)


def _id() -> str | None:
    with suppress(UserError):
        return str(call("status")["id"])
    return None


commands: list[click.Command] = [key]
