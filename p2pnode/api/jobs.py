"""API actions on jobs."""

from typing import Any

from p2pnode.api.action import Actions
from p2pnode.api.node import RunningNode
from p2pnode.chain.contracts.jobs import JOBS
from p2pnode.errors import UserError
from p2pnode.jobs import asking, own_rows, results, view
from p2pnode.jobs.options import Partners
from p2pnode.jobs.participation import Participation
from p2pnode.jobs.records import Ending
from p2pnode.jobs.requests import find_member, read_plan
from p2pnode.models.analyses.analysis import Declaration
from p2pnode.models.limits import MAX_FOLDS

actions = Actions()

POLL_SECONDS = 1
REVIEW_SECONDS = 30
CHAIN_SECONDS = 5


@actions.add
async def train(node: RunningNode, table: str, study: dict[str, Any], partners: Partners) -> dict[str, Any]:
    """Ask for any analysis. `study` holds its options, and its name as `model`."""
    return view.summary(node.jobs, await asking.start(node.jobs, table, study, partners))


@actions.add
async def study(node: RunningNode, text: str, models: dict[str, str], partners: Partners) -> dict[str, Any]:
    """`text` is the study's file, and `models` the model files that it names, by analysis."""
    return view.summary(node.jobs, await asking.start_study(node.jobs, text, models, partners))


@actions.add
async def folds(node: RunningNode, table: str, cv: int, holdout: bool = True) -> list[int]:
    node.shares.summary(table)
    if not 2 <= cv <= MAX_FOLDS:
        raise UserError(f"--cv takes 2 to {MAX_FOLDS} folds.")
    return await own_rows.folds(node.jobs.context, table, cv, holdout)


@actions.add
async def declaration(node: RunningNode, analysis: str, private: bool = False) -> Declaration:
    return await node.jobs.context.processes.declaration(analysis, private)


@actions.add
async def jobs(node: RunningNode, last: int | None = None) -> list[dict[str, Any]]:
    """Oldest first. With `last`, only that many, and any earlier ones that are open."""
    records = node.jobs.context.records.jobs()
    first = 0 if last is None else len(records) - last
    return [
        view.summary(node.jobs, each.id) for at, each in enumerate(records) if at >= first or not each.settled
    ]


@actions.add
async def job(node: RunningNode, job: str) -> dict[str, Any]:
    return view.details(node.jobs, await node.jobs.find(job))


@actions.add
async def progress(node: RunningNode, job: str, seen: dict[str, Any] | None = None) -> dict[str, Any]:
    """The job's summary, once it differs from the one `seen` or a while has passed."""
    key = await node.jobs.find(job)
    await node.jobs.context.changes.until(lambda: view.summary(node.jobs, key) != seen, POLL_SECONDS)
    return view.summary(node.jobs, key)


@actions.add
async def result(node: RunningNode, job: str, analysis: str = "") -> dict[str, Any]:
    return results.result(node.jobs, await node.jobs.find(job), analysis)


@actions.add
async def model(node: RunningNode, job: str, analysis: str = "") -> str:
    """The text of the file that the cohort signed: a model, or figures."""
    return results.signed_file(node.jobs, await node.jobs.find(job), analysis).decode()


@actions.add
async def model_to_score(node: RunningNode, job: str) -> str:
    """The text of the model file that a job made or, if it is an `evaluate`, was given."""
    record = node.jobs.record(await node.jobs.find(job))
    given = read_plan(record.salted_plan).evaluated if record and record.salted_plan else None
    return given.file if given else await model(node, job)


async def _taking_part(node: RunningNode, job: str) -> Participation:
    key = await node.jobs.find(job)
    part = node.jobs.active.get(key)
    if node.jobs.record(key) is None:
        raise UserError(f"This node is not in job {key.hex()}.")
    if part is None or part.record.ending is not None:
        raise UserError(f"Job {key.hex()} has ended here: it is {view.summary(node.jobs, key)['state']}.")
    return part


@actions.add
async def review(node: RunningNode, job: str) -> dict[str, Any]:
    """The job's details, once this node has the plan and knows what to ask its owner."""
    key = await node.jobs.find(job)

    def ready() -> object:
        part = node.jobs.active.get(key)
        if part is None or part.record.ending or part.record.local or part.comparing:
            return True
        return part.epoch_run and (part.epoch_run.reviewed or part.epoch_run.gate.questions)

    if not await node.jobs.context.changes.until(ready, REVIEW_SECONDS):
        raise UserError(
            f"There is no plan and cohort to approve yet. {view.summary(node.jobs, key)['reason']}"
        )
    return view.details(node.jobs, key)


@actions.add
async def approve(node: RunningNode, job: str, epoch: int, questions: tuple[str, ...]) -> dict[str, Any]:
    """Approve the cohort and the questions that `review` showed."""
    key = await node.jobs.find(job)
    on_chain = JOBS.get(node.ledger.state, key)
    done = view.summary(node.jobs, key)["state"] == "done" or (on_chain and on_chain.phase == "done")
    if not done or node.jobs.record(key) is None:
        epoch_run = (await _taking_part(node, job)).epoch_run
        if epoch_run is None or epoch_run.epoch != epoch:
            raise UserError(f"The cohort has changed. Look again: p2pnode approve {key.hex()}")
        epoch_run.gate.approve(questions)
    return view.summary(node.jobs, key)


async def _leave(node: RunningNode, part: Participation, ending: Ending) -> dict[str, Any]:
    part.leave(ending)
    await node.jobs.context.changes.until(lambda: part.record.settled, CHAIN_SECONDS)
    return view.summary(node.jobs, part.record.id)


@actions.add
async def reject(node: RunningNode, job: str) -> dict[str, Any]:
    part = await _taking_part(node, job)
    cause = "cancelled" if view.summary(node.jobs, part.record.id)["own_request"] else "declined"
    return await _leave(node, part, Ending("cancelled", "You rejected it.", cause))


@actions.add
async def cancel(node: RunningNode, job: str) -> dict[str, Any]:
    part = await _taking_part(node, job)
    ending = Ending("cancelled", "You cancelled it.", "cancelled")
    if view.summary(node.jobs, part.record.id)["goes_on_without_us"]:
        ending = Ending("cancelled", "You withdrew this site. The others may go on without it.", "declined")
    return await _leave(node, part, ending)


@actions.add
async def skip(node: RunningNode, job: str, names: tuple[str, ...]) -> dict[str, Any]:
    part = await _taking_part(node, job)
    on_chain = part.job()
    if on_chain is None or part.epoch_run is None:
        raise UserError("The job has no cohort yet.")
    seated = {node.jobs.context.name(member): member for member in on_chain.members}
    members = [seated.get(name) or find_member(node.ledger.state, name) for name in dict.fromkeys(names)]
    if lack := part.epoch_run.steering.shortfall_without(on_chain, members):
        raise UserError(
            f"It cannot go on so: {lack}. Cancel it, and train again with --min-parties or --with."
        )
    await node.ledger.submit(part.epoch_run.steering.skipping(on_chain, members, "unwanted"))
    return view.summary(node.jobs, part.record.id)


@actions.add
async def block(node: RunningNode, name: str, blocked: bool) -> list[str]:
    node.jobs.block(find_member(node.ledger.state, name), blocked)
    return sorted(map(node.jobs.context.name, node.jobs.context.blocked()))
