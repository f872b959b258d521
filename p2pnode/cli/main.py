"""The entry point: its commands, and failures as messages."""

import sys
from collections.abc import Iterator
from importlib import import_module

import click

from p2pnode.cli.common import tell
from p2pnode.common.database import StorageError
from p2pnode.errors import UserError
from p2pnode.models.errors import ModelError
from p2pnode.version import VERSION

_MODULES = (
    *("node", "train", "jobs", "tables", "predict", "export"),
    *("governance", "keys", "audit", "operations", "console", "report", "demo"),
)


class _LazyGroup(click.Group):
    """Loads modules only until it finds the command, so that the daemon carries none but the first."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(str(command.name) for command in self._commands())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return next((command for command in self._commands() if command.name == cmd_name), None)

    def _commands(self) -> Iterator[click.Command]:
        for module in _MODULES:
            for command in import_module(f"p2pnode.cli.{module}").commands:
                self.add_command(command)  # for click's suggestions
                yield command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--home",
    type=click.Path(file_okay=False),
    help="The node's folder. Default: P2PNODE_HOME, else the platform's data folder.",
)
@click.version_option(VERSION)
def cli(home: str | None) -> None:
    """Train one model with other organisations, moving no rows. New here? Try: p2pnode demo"""


def main() -> None:
    try:
        cli(prog_name="p2pnode")
    except (UserError, ModelError, StorageError) as error:
        tell(f"Error: {error}")
        sys.exit(1)
    except OSError as error:
        tell(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}.")
        sys.exit(1)
