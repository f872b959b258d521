"""The commands that ask for a job, such as train, stats and study, and `result`, which waits for any."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from p2pnode.cli.common import Command, call, home, json_option, report
from p2pnode.cli.following import csv_option, out_option, wait_for_result
from p2pnode.cli.options import analysis_options, model_option
from p2pnode.client import Client
from p2pnode.errors import UserError
from p2pnode.jobs import study_file
from p2pnode.jobs.options import NoOptions, Partners
from p2pnode.models.options import COMMANDS, EVALUATE, STUDY, TRAIN

Request = Callable[..., tuple[str, dict[str, Any]]]  # gives an action of the API, and its arguments

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _job_command(options: type, request: Request) -> Command:
    """With the options for the cohort and the output."""

    @analysis_options(options)
    @out_option
    @csv_option
    @click.option("--detach", is_flag=True, help="Print the job's id, and do not wait.")
    @json_option
    def run(
        partners: Partners, out: Path | None, csv: Path | None, detach: bool, as_json: bool, **own: Any
    ) -> None:
        action, arguments = request(**own)
        if detach and (out or csv):
            raise UserError(
                "--detach does not wait. Save it later: p2pnode result JOB --out FILE --csv FOLDER"
            )
        client = Client(home())
        job = client.call(action, partners=partners, **arguments)
        if detach:
            report(job, as_json, lambda job: job["job"])
        else:
            wait_for_result(client, job["job"], out, as_json, csv)

    return run


def _analysis_command(command: str) -> click.Command:
    def request(
        name: str, options: dict[str, Any], model: str | None = command, file: Path | None = None
    ) -> tuple[str, dict[str, Any]]:
        if not model:
            raise click.UsageError("Name a model, as in --model logistic or --model linear.")
        scored = {"evaluated": {"file": study_file.read_model(file)}} if file else {}
        return "train", {"table": name, "study": options | {"model": model} | scored}

    run = _job_command(COMMANDS[command].options, request)
    named = click.argument("name")(model_option(run) if command == TRAIN else run)
    if command == EVALUATE:
        named = click.argument("file", metavar="MODEL", type=_FILE)(named)
    return click.command(command, help=COMMANDS[command].help)(named)


study = click.command(
    STUDY, help="Run the analyses of a TOML file as one job, which each owner approves once."
)(
    click.argument("file", type=_FILE)(
        _job_command(NoOptions, lambda file, options: (STUDY, study_file.load(file)))
    )
)


@click.command()
@click.argument("job")
@click.option("--analysis", metavar="NAME", default="", help="Only this analysis of a study, and its model.")
@out_option
@csv_option
@json_option
def result(job: str, analysis: str, out: Path | None, csv: Path | None, as_json: bool) -> None:
    """Wait for a job, and print its result."""
    wait_for_result(Client(home()), job, out, as_json, csv, analysis)


@click.command()
@click.argument("name")
@click.option("--cv", type=int, metavar="K", required=True, help="The number of folds.")
@click.option("--no-holdout", is_flag=True, help="As for a job that holds no rows out.")
@json_option
def folds(name: str, cv: int, no_holdout: bool, as_json: bool) -> None:
    """Print the fold of each row of this site's table, in the file's order. 0 is a held-out row."""
    found = call("folds", table=name, cv=cv, holdout=not no_holdout)
    report(found, as_json, lambda each: "\n".join(["fold", *map(str, each)]))


commands = [*map(_analysis_command, COMMANDS), study, result, folds]
