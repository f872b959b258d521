"""The export command, which needs no daemon."""

from pathlib import Path

import click

from p2pnode.cli.common import json_option, report
from p2pnode.errors import UserError
from p2pnode.files import check_replaceable, write_whole

_SIGNATURE = 10  # bytes; enough to tell a skops file from a spreadsheet, which is a compressed zip


@click.command()
@click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--to", type=click.Choice(["sklearn", "onnx"]), required=True, help="A skops file, or ONNX.")
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="Where to save it."
)
@json_option
def export(model: Path, to: str, out: Path, as_json: bool) -> None:
    """Save MODEL, preprocessing included, in a form that needs no p2pnode."""
    from p2pnode.models import export as exports

    if not out.parent.is_dir():
        raise UserError(f"There is no folder {out.parent}. Make it, or choose another --out.")
    data = exports.export(model.read_bytes(), to)
    check_replaceable(out, "export", data[:_SIGNATURE])
    write_whole(out, data)
    report({"to": to, "out": str(out)}, as_json, lambda _: f"Saved {out}.")


commands = [export]
