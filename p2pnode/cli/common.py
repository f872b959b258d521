"""What every command shares: the node's folder, --json, and output that is safe for a terminal."""

import json
import sys
from collections.abc import Callable
from typing import Any

import click

from p2pnode.client import Client
from p2pnode.home import Home
from p2pnode.text import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")


class Names(click.ParamType[tuple[str, ...]]):
    """A list with commas between its items."""

    name = "a,b,c"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, ...]:
        return (
            tuple(filter(None, (item.strip() for item in value.split(","))))
            if isinstance(value, str)
            else value
        )


def home() -> Home:
    return Home.find(click.get_current_context().find_root().params["home"])


def call(action: str, /, **arguments: object) -> Any:
    """Ask the daemon."""
    return Client(home()).call(action, **arguments)


def say(text: str) -> None:
    click.echo(printable(text, keep="\n"))


def tell(text: str) -> None:
    """Progress and advice go to standard error, so that standard output holds the result alone."""
    click.echo(printable(text, keep="\n"), err=True)


def report(value: Any, as_json: bool, render: Callable[[Any], str]) -> None:
    say(json.dumps(value) if as_json else render(value))


def interactive() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()
