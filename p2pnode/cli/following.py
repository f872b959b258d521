"""Waiting for a job at the terminal: progress, approval, and the result."""

import os
import time
from pathlib import Path
from typing import Any

import click

from p2pnode.cli.approval import describe_request
from p2pnode.cli.common import interactive, report, tell
from p2pnode.cli.progress import ProgressBar
from p2pnode.client import Client
from p2pnode.common.names import counted, listed
from p2pnode.files import check_replaceable, write_whole
from p2pnode.models.results.overview import which_tables
from p2pnode.report.spreadsheet import check_folder, save_tables
from p2pnode.report.terminal import result_text

ROUND_SECONDS = 0.5  # between lines, once the first rounds have been shown
FIRST_ROUNDS = 12


def _writable(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    """Checked before the job, rather than after everyone's work."""
    if path is not None:
        if not os.access(path.parent, os.W_OK):
            raise click.BadParameter(f"the folder {path.parent} is missing, or cannot be written to")
        check_replaceable(path, "model file", b"{")
    return path


out_option = click.option(
    "--out",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    callback=_writable,
    help="Save the signed file here: the model, or the figures.",
)


def _unused(_context: click.Context, _option: click.Parameter, folder: Path | None) -> Path | None:
    if folder is not None:
        check_folder(folder)
    return folder


csv_option = click.option(
    "--csv", metavar="FOLDER", type=click.Path(path_type=Path), callback=_unused, help="Save the tables here."
)


class _Progress:
    def __init__(self, client: Client, bar: ProgressBar) -> None:
        self._client, self._bar = client, bar
        self._said: dict[str, str] = {}
        self._previous: dict[str, Any] = {}
        self._last_round_at = 0.0

    def _tell(self, topic: str, text: str) -> bool:
        news = bool(text) and self._said.get(topic) != text
        self._said[topic] = text
        if news:
            self._bar.hide()
            tell(text)
        return news

    def __call__(self, job: dict[str, Any]) -> None:
        if len(job["members"]) + job["analyst"] > 1:
            self._tell("cohort", f"Job {job['job']}: {job['model']} with {listed(job['members'], 64)}")
            self._tell("tables", f"  on {which_tables(job['tables'])}")
            self._tell(
                "others",
                "\n".join(f"  {name} {why}" for name, why in list(job["not_in_cohort"].items())[:12]),
            )
        if job["needs_approval"]:
            if self._tell("state", f"This site must approve. {job['reason']}"):
                self._ask(job["job"])
        elif job == self._previous:  # a wait is worth a line once it has lasted
            self._tell("state", f"Stalled: {job['reason']}" if job["state"] == "stalled" else job["reason"])
        self._previous = job
        rounds = "" if job["change"] is None else f"Round {job['round']}: joint change {job['change']:.2e}"
        if self._bar.is_drawn:
            doing = ": ".join(filter(None, [job["stage"], rounds])) or job["state"].capitalize()
            return self._bar.update(doing, job["progress"])
        due = job["round"] <= FIRST_ROUNDS or time.monotonic() - self._last_round_at >= ROUND_SECONDS
        self._tell("stage", job["stage"])
        if rounds and due and not job["stage"]:
            self._tell("round", rounds)
            self._last_round_at = time.monotonic()

    def _ask(self, job: str) -> None:
        if not interactive():
            tell(f"To go on: p2pnode approve {job}")
            return
        details = self._client.call("review", job=job)
        tell(describe_request(details))
        if click.confirm("Approve?", err=True):
            self._client.approve(details)
        else:
            self._client.call("cancel", job=job)


def wait_for_result(
    client: Client, job: str, out: Path | None, as_json: bool, csv: Path | None = None, analysis: str = ""
) -> dict[str, Any]:
    try:
        with ProgressBar() as bar:
            result: dict[str, Any] = client.follow(job, _Progress(client, bar))
    except KeyboardInterrupt:
        tell(f"\nThe job goes on. To wait for it: p2pnode result {job}. To stop it: p2pnode cancel {job}")
        raise click.exceptions.Exit(130) from None
    if analysis:
        result = client.call("result", job=result["job"], analysis=analysis)
    if out is not None:
        write_whole(out, client.call("model", job=result["job"], analysis=analysis).encode())
        tell(f"Saved {out}")
    if csv is not None:
        tell(f"Saved {counted(len(save_tables(result, csv)), 'table')} in {csv}")
    report(result, as_json, result_text)
    return result
