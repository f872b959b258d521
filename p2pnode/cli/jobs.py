"""Commands that show jobs and decide on them: jobs, approve, reject, cancel, skip."""

from typing import Any

import click

from p2pnode.cli.approval import describe_job, describe_jobs, describe_request
from p2pnode.cli.common import call, home, interactive, json_option, report, tell
from p2pnode.client import Client

LISTED = 20


def _ended(job: dict[str, Any]) -> str:
    return f"Job {job['job']} is {job['state']}. {job['reason']}"


@click.command()
@click.argument("job", required=False)
@click.option("--all", "every", is_flag=True, help=f"Not just the open ones and the last {LISTED}.")
@json_option
def jobs(job: str | None, every: bool, as_json: bool) -> None:
    """List this node's jobs, or show one with its candidates and all that this node released for it."""
    if job is None:
        found = call("jobs", last=None if every or as_json else LISTED)
        report(found, as_json, describe_jobs)
        if len(found) >= LISTED and not (every or as_json):
            tell("For earlier ones: p2pnode jobs --all")
    else:
        report([call("job", job=job)], as_json, lambda found: describe_job(found[0]))


@click.command()
@click.argument("job")
@click.option("--yes", "-y", is_flag=True, help="Do not ask at the terminal.")
@json_option
def approve(job: str, yes: bool, as_json: bool) -> None:
    """Show who asks for what, then consent to that plan and that cohort."""
    details = call("review", job=job)
    tell(describe_request(details) + "\n")
    if details["needs_approval"] and interactive() and not yes:
        click.confirm("Approve?", abort=True, err=True)
    approved = Client(home()).approve(details)
    report(approved, as_json, lambda job: f"Approved. For the result: p2pnode result {job['job']}")


@click.command()
@click.argument("job")
@json_option
def reject(job: str, as_json: bool) -> None:
    """Decline a job. The next candidate, if there is one, takes this site's place."""
    report(call("reject", job=job), as_json, _ended)


@click.command()
@click.argument("job")
@json_option
def cancel(job: str, as_json: bool) -> None:
    """Stop a job on every member. Before its start, a partner only withdraws its own site."""
    report(call("cancel", job=job), as_json, _ended)


@click.command()
@click.argument("job")
@click.argument("members", nargs=-1, required=True)
@json_option
def skip(job: str, members: tuple[str, ...], as_json: bool) -> None:
    """Go on with a job of yours without these members. The new cohort must consent afresh."""
    report(
        call("skip", job=job, names=members),
        as_json,
        lambda job: f"The cohort is now {', '.join(job['members'])}.",
    )


commands = [jobs, approve, reject, cancel, skip]
