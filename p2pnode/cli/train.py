"""Commands that start a job or wait for one: train, stats, result."""

from pathlib import Path

import click

from p2pnode.cli.common import home, json_option, report
from p2pnode.cli.following import out_option, wait_for_result
from p2pnode.cli.study import study_options
from p2pnode.client import Client
from p2pnode.errors import UserError
from p2pnode.jobs.options import Partners, Study

_detach_option = click.option("--detach", is_flag=True, help="Print the job's id, and do not wait.")


def _run(name: str, study: Study, partners: Partners, out: Path | None, detach: bool, as_json: bool) -> None:
    if detach and out:
        raise UserError("--detach does not wait for the model. Save it later: p2pnode result JOB --out FILE")
    client = Client(home())
    job = client.call("train", table=name, study=study, partners=partners)
    if detach:
        report(job, as_json, lambda job: job["job"])
    else:
        wait_for_result(client, job["job"], out, as_json)


@click.command()
@click.argument("name")
@study_options(fit=True)
@out_option
@_detach_option
@json_option
def train(name: str, study: Study, partners: Partners, out: Path | None, detach: bool, as_json: bool) -> None:
    """Train a model on the table NAME and on the partners' tables that have its columns."""
    _run(name, study, partners, out, detach, as_json)


@click.command()
@click.argument("name")
@study_options(fit=False, default_model="stats")
@out_option
@_detach_option
@json_option
def stats(name: str, study: Study, partners: Partners, out: Path | None, detach: bool, as_json: bool) -> None:
    """Describe the joint table: counts, means, deviations, quartiles, levels and correlations."""
    _run(name, study, partners, out, detach, as_json)


@click.command()
@click.argument("job")
@out_option
@json_option
def result(job: str, out: Path | None, as_json: bool) -> None:
    """Wait for a job, and print its result."""
    wait_for_result(Client(home()), job, out, as_json)


commands = [train, stats, result]
