"""The entry point: its commands, and failures as messages."""

import gc
import sys
from importlib import import_module

import click

from p2pnode.cli.common import tell
from p2pnode.common.database import StorageError
from p2pnode.errors import UserError
from p2pnode.models.errors import ModelError
from p2pnode.version import VERSION

# Who uses which commands, by the module that has them.
_SECTIONS = {
    "To start": {"demo": "demo", "node": "start status", "console": "console"},
    "For analysts": {
        "tables": "datasets cohorts",
        "train": "stats survival train evaluate study result folds",
        "jobs": "jobs cancel skip",
        "report": "report",
        "predict": "predict",
        "export": "export",
    },
    "For those who answer for the data": {
        "tables": "share tables budget untrust unshare",
        "jobs": "approve reject",
        "node": "block",
    },
    "For operators": {
        "node": "peers",
        "operations": "doctor backup restore resume service metrics completion",
        "keys": "key",
    },
    "For authorities": {"governance": "invite votes member authority rules"},
    "For auditors": {"audit": "verify chain"},
}
_MODULES = {
    name: module
    for section in _SECTIONS.values()
    for module, names in section.items()
    for name in names.split()
}


class _LazyGroup(click.Group):
    """Loads only the module of the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # All of them for a name that is unknown, so that click can suggest one.
        for module in [_MODULES[cmd_name]] if cmd_name in _MODULES else _MODULES.values():
            for command in import_module(f"p2pnode.cli.{module}").commands:
                self.add_command(command)
        return self.commands.get(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, section in _SECTIONS.items():
            found = {
                name: self.get_command(ctx, name) for names in section.values() for name in names.split()
            }
            with formatter.section(title):
                formatter.write_dl(
                    [
                        (name.ljust(width), each.get_short_help_str(200))
                        for name, each in found.items()
                        if each
                    ]
                )


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--home",
    type=click.Path(file_okay=False),
    help="The node's folder. Default: P2PNODE_HOME, else the platform's data folder.",
)
@click.version_option(VERSION)
def cli(home: str | None) -> None:
    """Analyse tables together with other organisations, moving no rows. New here? Try: p2pnode demo"""


def main() -> None:
    gc.set_threshold(20_000)  # imports make many objects and little garbage
    try:
        cli(prog_name="p2pnode")
    except (UserError, ModelError, StorageError) as error:
        tell(f"Error: {error}")
        sys.exit(1)
    except OSError as error:
        tell(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}.")
        sys.exit(1)
    finally:
        gc.freeze()  # or Python would search all modules for garbage on its way out
