"""The local node, from Python. No call needs an event loop or minds one, so all work in a notebook."""

import asyncio
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Unpack

import msgspec
from msgspec import Struct, structs

from p2pnode.client import ENDED, Client
from p2pnode.data.options import Summary
from p2pnode.errors import UserError
from p2pnode.home import Home
from p2pnode.jobs import study_file
from p2pnode.jobs.options import NoOptions, PartnerOptions, checked_budget, split_options, texts
from p2pnode.models.options import (
    EVALUATE,
    EvaluateOptions,
    StatsOptions,
    SurvivalOptions,
    Values,
    command_for,
)
from p2pnode.notebook import options as given
from p2pnode.notebook.frames import Data, as_files
from p2pnode.notebook.options import (
    EvaluateRequest,
    ShareOptions,
    StatsRequest,
    SurvivalRequest,
    TrainRequest,
)
from p2pnode.notebook.result import Result
from p2pnode.report import request
from p2pnode.report.terminal import sections_text
from p2pnode.text import printable


class Job(Struct, frozen=True):
    """A job as it was when asked about."""

    id: str = msgspec.field(name="job")
    state: Literal["matching", "awaiting-approval", "running", "stalled", "done", "failed", "cancelled"]
    reason: str
    needs_approval: bool  # by this site's owner
    model: str
    table: str | None
    requester: str
    members: list[str]
    round: int


@dataclass(frozen=True, repr=False)
class Request:
    """A plan and cohort to decide on. It prints as `p2pnode approve` shows it."""

    details: Mapping[str, Any]

    @property
    def id(self) -> str:
        return str(self.details["job"])

    def __repr__(self) -> str:
        return sections_text(request.approval(self.details))


FilePath = str | os.PathLike[str]
AnyJob = str | Job | Request  # a string is an id, or any unique prefix of one


class NeedsApproval(UserError):
    """The job waits for this site's own approval, which a cell that is waiting could never give."""

    def __init__(self, job: Job) -> None:
        super().__init__(
            f"This site must approve. {printable(job.reason)} "
            f"See node.review('{job.id}'), then node.approve('{job.id}') and node.result('{job.id}')."
        )
        self.job = job


def connect(home: str | os.PathLike[str] | None = None) -> "Node":
    """The running node in `home`, else in P2PNODE_HOME, else in the platform's data folder."""
    node = Node(Home.find(home))
    node.status()
    return node


def _id(job: AnyJob) -> str:
    return job if isinstance(job, str) else job.id


def _tell(text: str) -> None:
    print(printable(text, keep="\n"), file=sys.stderr, flush=True)


class Node:
    def __init__(self, home: Home) -> None:
        self._client = Client(home)

    def __repr__(self) -> str:
        return f"Node({str(self._client.home.folder)!r})"

    def status(self) -> dict[str, Any]:
        return dict(self._client.call("status"))

    def datasets(self) -> list[dict[str, Any]]:
        """The network's offers."""
        return list(self._client.call("datasets"))

    def share(
        self,
        data: Data,
        name: str,
        *,
        test: Data | None = None,
        trust: Values | None = None,
        trust_exact: Values | None = None,
        same_owner: Values | None = None,
        budget: float | None = None,
        **options: Unpack[ShareOptions],
    ) -> Summary:
        """Offer a data frame or a file as the table `name`, and return once the offer is on the chain."""
        lists = {"trust": trust, "trust_exact": trust_exact, "same_owner": same_owner}
        consent = {key: texts(names) for key, names in lists.items() if names is not None}
        epsilon = checked_budget(budget)
        # In the node's folder, since a daemon that runs as a service may have a /tmp of its own.
        with as_files(data, test, given.reading_options(options), self._client.home.folder) as (
            path,
            reading,
        ):
            shared = self._client.call(
                "share", name=name, path=path, options=reading, budget=epsilon, **consent
            )
        self._client.publish(name, _tell)
        summary = msgspec.convert(shared, Summary)
        for line in [
            *(f"Left out: {column} {why}" for column, why in summary.left_out.items()),
            *summary.notes,
        ]:
            _tell(line)
        return summary if isinstance(data, str | os.PathLike) else structs.replace(summary, path="")

    def unshare(self, name: str) -> None:
        """Withdraw an offer. Consent ends at once, for running jobs too."""
        self._client.call("unshare", name=name)
        self._client.publish(name, _tell)

    def tables(self) -> list[dict[str, Any]]:
        """This node's own, each with whom it trusts and its budget."""
        return list(self._client.call("tables"))

    def releases(self) -> list[dict[str, Any]]:
        """The jobs for which something left this node, the latest first, with what and to whom."""
        return list(self._client.call("releases"))

    def untrust(self, name: str, member: str) -> None:
        """Withdraw all standing trust in a member, or in "members", for this table."""
        self._client.call("untrust", name=name, member=member)

    def budget(self, name: str | None = None) -> list[dict[str, Any]]:
        """What private jobs have spent of each table's budget, in ε."""
        return list(self._client.call("budget", name=name))

    def start(self, table: str, *, model: str, **options: Unpack[TrainRequest]) -> Job:
        """Ask for a job, and do not wait for it."""
        return self._ask(table, model, options, command_for(model).options)

    def train(self, table: str, *, model: str, **options: Unpack[TrainRequest]) -> Result:
        """Train on this table and on the partners' tables that have its columns, and wait for the result."""
        return self.result(self.start(table, model=model, **options))

    def stats(self, table: str, **options: Unpack[StatsRequest]) -> Result:
        """Describe the joint table, with no model."""
        return self.result(self._ask(table, "stats", options, StatsOptions))

    def survival(self, table: str, **options: Unpack[SurvivalRequest]) -> Result:
        """Kaplan-Meier curves of the joint table, and with `by` the log-rank test."""
        return self.result(self._ask(table, "survival", options, SurvivalOptions))

    def evaluate(self, model: Result | FilePath, table: str, **options: Unpack[EvaluateRequest]) -> Result:
        """Score a model, or its file, on the sites' rows."""
        text = model.document.decode() if isinstance(model, Result) else study_file.read_model(Path(model))
        return self.result(self._ask(table, EVALUATE, options, EvaluateOptions, evaluated={"file": text}))

    def start_study(self, file: FilePath, **options: Unpack[PartnerOptions]) -> Job:
        """Ask for the analyses of a TOML file as one job, and do not wait for it."""
        _, partners = split_options(options, NoOptions)
        return self._job("study", **study_file.load(Path(file).expanduser()), partners=partners)

    def study(self, file: FilePath, **options: Unpack[PartnerOptions]) -> Result:
        """Run a study. The result has each one's in `analyses`."""
        return self.result(self.start_study(file, **options))

    def folds(self, table: str, cv: int, *, holdout: bool = True) -> list[int]:
        """The fold of each row of this site's table, counted from 1. A held-out row has 0."""
        return list(self._client.call("folds", table=table, cv=cv, holdout=holdout))

    def result(self, job: AnyJob) -> Result:
        """Wait for a job, saying what it waits for. If interrupted, the job goes on."""
        said, before = {""}, list[Job]()

        def changed(seen: dict[str, Any]) -> None:
            now = _unblocked(seen)
            has_lasted, before[:] = before == [now], [now]
            if has_lasted and now.state != "running" and now.reason not in said:
                said.add(now.reason)
                _tell(f"Job {now.id}: {now.reason}")

        values = self._client.follow(_id(job), changed)
        analyses = values.get("analyses", {}).items()
        done = {name: self._result(each, name) for name, each in analyses if "error" not in each}
        return replace(self._result(values, ""), analyses=done)

    def _result(self, values: dict[str, Any], analysis: str) -> Result:
        document = self._client.call("model", job=values["job"], analysis=analysis)
        return Result(values, document.encode(), [values["private"]])

    async def wait(self, job: AnyJob) -> Result:
        """As `result`, but the event loop runs meanwhile. If cancelled, the job goes on."""
        seen = None
        while seen is None or _unblocked(seen).state not in ENDED:
            seen = await asyncio.to_thread(self._client.call, "progress", job=_id(job), seen=seen)
        return await asyncio.to_thread(self.result, job)

    def jobs(self) -> list[Job]:
        """This node's jobs, the oldest first."""
        return msgspec.convert(self._client.call("jobs"), list[Job])

    def job(self, job: AnyJob) -> Job:
        return self._job("progress", job=_id(job))

    def review(self, job: AnyJob) -> Request:
        """Who asks, with whom, for what, and what the cohort will learn."""
        return Request(self._client.call("review", job=_id(job)))

    def approve(self, job: AnyJob) -> Job:
        """Consent. Given a Request, to that very cohort and those questions; else to those now printed."""
        if not isinstance(job, Request):
            job = self.review(job)
            _tell(repr(job))
        return msgspec.convert(self._client.approve(job.details), Job)

    def reject(self, job: AnyJob) -> Job:
        return self._job("reject", job=_id(job))

    def cancel(self, job: AnyJob) -> Job:
        """Stop a job on every member. Before its start, a partner only withdraws its own site."""
        return self._job("cancel", job=_id(job))

    def skip(self, job: AnyJob, members: Values) -> Job:
        """Go on with a job of yours without these members. The new cohort must consent afresh."""
        return self._job("skip", job=_id(job), names=texts(members))

    def rotate_key(self) -> str:
        """Take a new key, and keep the name, history, budgets and partners' trust. Gives the new id."""
        return self._client.rotate_key()[1]

    def rekey(self, member: str, *, retract: bool = False) -> dict[str, Any]:
        """As an authority, vote to void a member's lost or leaked key, and keep its name for a new one."""
        return dict(self._client.call("vote", action="rekey-member", name=member, retract=retract))

    def report(self, job: AnyJob, out: str | os.PathLike[str], *, private: bool = False) -> None:
        """Write a finished job's model card, as `p2pnode report` does."""
        from p2pnode.report.card import save_card

        save_card(self._client, _id(job), Path(out).expanduser(), private=private)

    def _ask(self, table: str, analysis: str, options: Mapping[str, Any], known: type, **more: object) -> Job:
        own, partners = split_options(options, known)
        return self._job("train", table=table, study=own | {"model": analysis, **more}, partners=partners)

    def _job(self, action: str, /, **arguments: object) -> Job:
        return msgspec.convert(self._client.call(action, **arguments), Job)


def _unblocked(seen: dict[str, Any]) -> Job:
    job = msgspec.convert(seen, Job)
    if job.needs_approval:
        raise NeedsApproval(job)
    return job
