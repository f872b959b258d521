"""The chain in sentences: what each member did, and what followed from it."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import TypeVar, assert_never

from msgspec import Struct

from p2pnode.chain.blocks import Block, Header
from p2pnode.chain.contracts import budgets, dispatch, evidence, governance, jobs, offers, pledges
from p2pnode.chain.contracts.matching import MAX_COHORT, JobRequest, cost_of_request
from p2pnode.chain.contracts.members import (
    CHARTER,
    MEMBERS,
    NAMES,
    Genesis,
    fingerprint,
    network_id,
)
from p2pnode.chain.contracts.motions import TALLIES, Motion, votes_needed
from p2pnode.chain.contracts.restores import Restored
from p2pnode.chain.contracts.rotation import Rotate
from p2pnode.chain.export import Chain, Replay
from p2pnode.chain.state import Draft, State, StateTable
from p2pnode.common.accounting import epsilon_of
from p2pnode.common.names import counted, listed

V = TypeVar("V")

LISTED_COLUMNS = 8


class HistoryEntry(Struct, frozen=True):
    height: int
    time: str | None  # by the proposer's clock; the genesis has none
    kind: str  # a transaction's tag, or "founding", or "outcome"
    text: str
    by: str | None = None
    job: str | None = None


def time_of(header: Header) -> str:
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=header.time)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def history(chain: Chain) -> Iterator[HistoryEntry]:
    """The whole story, verified on the way."""
    yield founding(chain.preface.genesis)
    replay = Replay(chain)
    for final, after in replay:
        header = final.block.header
        yield from block_entries(after, final.block)
        for text, job in _outcomes(replay.state, after):
            yield HistoryEntry(header.height, time_of(header), "outcome", text, job=job)


def founding(genesis: Genesis) -> HistoryEntry:
    network = f"{'an open' if genesis.open else 'a closed'} network, {network_id(genesis).hex()}"
    return HistoryEntry(0, None, "founding", f"{genesis.name} founded {network}", genesis.name)


def block_entries(state: State, block: Block) -> Iterator[HistoryEntry]:
    """A block's transactions. Any later state will do, so this needs no replay."""
    for transaction in block.transactions:
        sender, body = transaction.content.sender, transaction.content.body
        job = jobs.job_of(sender, body).hex() if isinstance(body, jobs.Body) else None
        kind, by = str(body.__struct_config__.tag), _name(state, sender)
        text = f"{by} {_action(state, body, f'job {job}')}"
        yield HistoryEntry(block.header.height, time_of(block.header), kind, text, by, job)


def describe_motion(motion: Motion, name: str) -> str:
    return {
        "add-member": f"admit {name}",
        "remove-member": f"remove {name} from the network",
        "rekey-member": f"void the key of {name}, and keep the name for a new one",
        "add-authority": f"make {name} an authority",
        "remove-authority": f"remove {name} as an authority",
        "rules": f"move to rules version {motion.rules}",
    }[motion.action]


def _name(state: State, node: bytes) -> str:
    return NAMES.get(state, node) or f"the applicant {fingerprint(node)}"


def _names(state: State, nodes: Iterable[bytes]) -> str:
    return listed((_name(state, node) for node in nodes), MAX_COHORT)


def _columns(columns: tuple[offers.OfferedColumn, ...]) -> str:
    return listed((column.name for column in columns), LISTED_COLUMNS)


def _motion(state: State, motion: Motion) -> str:
    return describe_motion(motion, _name(state, motion.subject) if motion.subject else "")


def _action(state: State, body: dispatch.Body, job: str) -> str:
    match body:
        case governance.Admit(application):
            return f"presented the newcomer {application.name} ({fingerprint(application.applicant)})"
        case governance.CastVote(motion):
            return f"voted to {_motion(state, motion)}"
        case governance.RetractVote(motion):
            return f"retracted its vote to {_motion(state, motion)}"
        case governance.AcceptOffice():
            return "accepted office as an authority"
        case evidence.DoubleSigned(first):
            return f"proved that {_name(state, first.signer)} signed twice for block {first.vote.height}"
        case Rotate():
            return f"changed its key to {fingerprint(body.key)}"
        case Restored():
            return "was restored from a backup"
        case offers.Offer():
            return f"offered the table {body.table}, with {_columns(body.columns)}"
        case offers.Withdraw():
            return f"withdrew the table {body.table}"
        case JobRequest():
            target = f" of {_columns(body.targets)}" if body.targets else ""
            private = f", private at ε = {epsilon_of(cost):g}" if (cost := cost_of_request(body)) else ""
            model = offers.analysis_of(body.model)
            role = "" if body.own_seats else " as an analyst"
            return f"asked{role} for {job}: {model}{target} on {_columns(body.features)}{private}"
        case budgets.SetBudget():
            spent = f", of which ε = {epsilon_of(body.floor):g} was spent" if body.floor else ""
            return f"gave the table {body.table} a privacy budget of ε = {epsilon_of(body.budget):g}{spent}"
        case jobs.Consent():
            return f"consented to {job}"
        case jobs.Leave():
            return f"left {job}: it {jobs.CAUSES[body.cause]}"
        case jobs.Skip():
            return f"went on with {job} without {_names(state, body.members)} ({jobs.ABSENCES[body.absence]})"
        case jobs.Rematch():
            return f"saw that enough partners had come for {job}"
        case jobs.Standardised():
            return f"recorded that the cohort of {job} has standardised"
        case pledges.Start():
            return f"recorded the consent of {counted(len(body.pledges), 'site')} to {job}"
        case pledges.Finish():
            return f"recorded every site's signature of the model {body.model.hex()[:16]} for {job}"
        case jobs.Renew():
            return f"called for new consents to {job}"
        case jobs.SignResult():
            return f"signed the model {body.model.hex()[:16]} for {job}"
    assert_never(body)


def _changed(table: StateTable[V], before: State, after: Draft) -> Iterator[tuple[bytes, V | None, V | None]]:
    for key in [key.removeprefix(table.prefix) for key in after.writes if key.startswith(table.prefix)]:
        yield key, table.get(before, key), table.get(after, key)


def _outcomes(before: State, after: Draft) -> Iterator[tuple[str, str | None]]:
    for text in _governance_outcomes(before, after):
        yield text, None
    for key, old, new in _changed(jobs.JOBS, before, after):
        if new and (old is None or (old.phase, old.epoch) != (new.phase, new.epoch)):
            yield _news(after, key, new), key.hex()


def _news(state: State, key: bytes, job: jobs.JobState) -> str:
    cohort = _names(state, job.members)
    news = {
        "matching": f"waits for partners: {job.reason}",
        "consenting": f"was matched: {cohort}",
        "running": f"started, with the consent of {cohort}",
        "done": f"is done, and signed by {cohort}",
        "failed": f"failed: {job.reason}",
        "cancelled": "is cancelled",
    }[job.phase]
    return f"job {key.hex()} {news}"


def endings(state: State, block: Block) -> Iterator[HistoryEntry]:
    """The jobs that this block ended. As for `block_entries`, any later state will do."""
    for transaction in block.transactions:
        sender, body = transaction.content.sender, transaction.content.body
        if isinstance(body, jobs.Step):
            job = jobs.JOBS.require(state, body.job)
            if not job.is_open and _was_last(job, sender, body):
                text = _news(state, body.job, job)
                yield HistoryEntry(
                    block.header.height, time_of(block.header), "outcome", text, job=body.job.hex()
                )


def _was_last(job: jobs.JobState, sender: bytes, step: jobs.Step) -> bool:
    too_few = not (job.ended_by or job.started)  # matching found no new cohort
    match step:
        case jobs.Leave():
            return sender == job.ended_by or (too_few and [sender] == [each for each, _ in job.gone[-1:]])
        case jobs.Skip() | jobs.Renew():
            return too_few and step.epoch + 1 == job.epoch
        case jobs.Consent() if step.epoch == job.epoch:  # and then the requester's budget was spent
            return too_few and job.consents[-1:] == (sender,)
        case jobs.SignResult() if step.epoch == job.epoch:
            return sender == job.signed[-1] if job.phase == "done" else sender not in job.signed
    return isinstance(step, pledges.Finish)


def _governance_outcomes(before: State, after: Draft) -> Iterator[str]:
    for _, _, tally in _changed(TALLIES, before, after):
        if tally:
            votes = f"{len(tally.voters)} of the {votes_needed(after, tally.motion)} votes"
            yield f"the motion to {describe_motion(tally.motion, tally.name)} has {votes} it needs"
    moved = [(_name(after, node), member) for node, _, member in _changed(MEMBERS, before, after)]
    rotated = {name for name, member in moved if member} & {name for name, member in moved if not member}
    for name, member in moved:
        if name not in rotated:
            yield f"{name} is {'now' if member else 'no longer'} a member"
    old, new = CHARTER.require(before), CHARTER.require(after)
    for node, elected, nomination in _changed(governance.NOMINEES, before, after):
        if nomination:
            yield f"{_name(after, node)} is elected an authority, and has yet to accept"
        elif elected and node not in new.authorities:
            yield f"the election of {_name(after, node)} is undone"
    if old.authorities != new.authorities:
        yield f"the authorities are now {', '.join(sorted(_name(after, node) for node in new.authorities))}"
    if old.rules != new.rules:
        yield f"the network moves to rules version {new.rules}"
