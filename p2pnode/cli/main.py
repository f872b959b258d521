"""The entry point: its commands, and failures as messages."""

import sys

import click

from p2pnode.cli import (
    audit,
    console,
    demo,
    export,
    governance,
    jobs,
    node,
    operations,
    predict,
    report,
    tables,
    train,
)
from p2pnode.cli.common import tell
from p2pnode.common.database import StorageError
from p2pnode.errors import UserError
from p2pnode.models.errors import ModelError
from p2pnode.version import VERSION

COMMANDS: list[click.Command] = [
    *demo.commands,
    *node.commands,
    *tables.commands,
    *train.commands,
    *jobs.commands,
    *predict.commands,
    *export.commands,
    *governance.commands,
    *audit.commands,
    *operations.commands,
    *console.commands,
    *report.commands,
]


@click.group(commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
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
