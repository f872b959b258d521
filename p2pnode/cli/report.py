"""The report command: a job's model card."""

from pathlib import Path

import click

from p2pnode.cli import common
from p2pnode.client import Client


@click.command()
@click.argument("job")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="The HTML file to write. Default: report-JOB.html",
)
@click.option("--private", is_flag=True, help="Add this site's own figures, which no other site has seen.")
@common.json_option
def report(job: str, out: Path | None, private: bool, as_json: bool) -> None:
    """Write a finished job's model card, for a review board: data, method, results and provenance."""
    from p2pnode.report.card import save_card

    client = Client(common.home())
    job = client.call("job", job=job)["job"]
    out = out or Path(f"report-{job}.html")
    save_card(client, job, out, private=private)
    common.report({"job": job, "file": str(out)}, as_json, lambda _: f"Wrote {out}")


commands = [report]
