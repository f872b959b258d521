"""A command for each kind of analysis, such as train and stats, and `result`, which waits for any."""

from pathlib import Path
from typing import Any

import click

from p2pnode.cli.common import home, json_option, report
from p2pnode.cli.following import csv_option, out_option, wait_for_result
from p2pnode.cli.options import analysis_options, model_option
from p2pnode.client import Client
from p2pnode.errors import UserError
from p2pnode.jobs.options import Partners
from p2pnode.models.options import COMMANDS, TRAIN


def _analysis_command(command: str) -> click.Command:
    @analysis_options(COMMANDS[command].options)
    @out_option
    @csv_option
    @click.option("--detach", is_flag=True, help="Print the job's id, and do not wait.")
    @json_option
    def run(
        name: str,
        options: dict[str, Any],
        partners: Partners,
        out: Path | None,
        csv: Path | None,
        detach: bool,
        as_json: bool,
        model: str | None = command,
    ) -> None:
        if not model:
            raise click.UsageError("Name a model, as in --model logistic or --model linear.")
        if detach and (out or csv):
            raise UserError(
                "--detach does not wait. Save it later: p2pnode result JOB --out FILE --csv FOLDER"
            )
        client = Client(home())
        job = client.call("train", table=name, study=options | {"model": model}, partners=partners)
        if detach:
            report(job, as_json, lambda job: job["job"])
        else:
            wait_for_result(client, job["job"], out, as_json, csv)

    named = click.argument("name")(model_option(run) if command == TRAIN else run)
    return click.command(command, help=COMMANDS[command].help)(named)


@click.command()
@click.argument("job")
@out_option
@csv_option
@json_option
def result(job: str, out: Path | None, csv: Path | None, as_json: bool) -> None:
    """Wait for a job, and print its result."""
    wait_for_result(Client(home()), job, out, as_json, csv)


commands = [*map(_analysis_command, COMMANDS), result]
