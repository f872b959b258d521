"""key rotate."""

import click

from p2pnode.cli.common import home, json_option, report
from p2pnode.client import Client


@click.group()
def key() -> None:
    """Change this node's key."""


@key.command()
@json_option
def rotate(as_json: bool) -> None:
    """Take a new key, and keep the name, history, budgets and partners' trust. The daemon must be running."""
    from p2pnode.chain.contracts.members import fingerprint

    old, new = Client(home()).rotate_key()
    text = (
        f"This node's fingerprint is now {fingerprint(bytes.fromhex(new))}. "
        "Its unused invites and its metrics token are void.\n"
        "Earlier backups hold the old key, so make a new one: p2pnode backup FILE"
    )
    report({"id": new, "former": old}, as_json, lambda _: text)


commands: list[click.Command] = [key]
