"""A fleet's job: many sites, or sites that come and go, which answer the requester and not the chain."""

import secrets
from collections.abc import Collection

from nacl.signing import SigningKey

from p2pnode.chain.contracts.jobs import JobState, can_start
from p2pnode.chain.contracts.matching import JobRequest
from p2pnode.chain.contracts.pledges import ANSWER, MASK_KEYS, Finish, Pledge, Start, consent_to, result_of
from p2pnode.chain.signing import is_signed, sign
from p2pnode.cohort.errors import CohortError
from p2pnode.cohort.sessions import Fleet
from p2pnode.errors import UserError
from p2pnode.jobs.context import Context
from p2pnode.jobs.messages import Answer
from p2pnode.jobs.records import JobRecord
from p2pnode.mpc.star import public_key

MANY = 8  # sites. Among more, a channel for each pair costs more than a second hop


def pledge(
    context: Context, record: JobRecord, request: JobRequest, epoch: int, point: dict[str, float]
) -> Answer:
    """With a key that is random, and erased at the end, so that the node's own key opens no old sum."""
    if record.mask[0] != epoch:
        record.mask = epoch, secrets.token_bytes(32)
        record.earlier = (point or record.earlier or {}) if epoch > 1 else None
        context.records.save(record)
    key = public_key(record.mask[1])
    return Answer(
        record.id, epoch, _signed(context, consent_to(record.id, request.plan, epoch, key)), key=key
    )


def signature(
    context: Context, job: bytes, request: JobRequest, epoch: int, model: bytes, files: tuple[bytes, ...]
) -> Answer:
    return Answer(
        job, epoch, _signed(context, result_of(job, request.plan, epoch, model, files)), result=(model, files)
    )


def _signed(context: Context, statement: object) -> bytes:
    return sign(SigningKey(context.secret), ANSWER, context.ledger.network, statement)


def seat(context: Context, record: JobRecord, job: JobState) -> Fleet:
    keys = dict(zip(job.members, MASK_KEYS.require(context.ledger.state, record.id), strict=True))
    epoch, secret = record.mask
    if epoch != job.epoch or public_key(secret) != keys[context.me]:
        raise UserError(
            "This node was restored or repaired after it agreed to this job, and has lost its key for it."
        )
    return Fleet(job.requester, keys, secret)


class Answers:
    """What the requester has heard in one epoch. Each is checked here, so that none can spoil the rest."""

    def __init__(self, context: Context, key: bytes, request: JobRequest, epoch: int) -> None:
        self.pledges: dict[bytes, Pledge] = {}
        self.results: dict[bytes, Answer] = {}
        self._context, self._key, self._request, self._epoch = context, key, request, epoch

    def take(self, member: bytes, answer: Answer) -> None:
        about, network = (self._key, self._request.plan, self._epoch), self._context.ledger.network
        if answer.key and member not in self.pledges:
            if is_signed(member, answer.signature, ANSWER, network, consent_to(*about, answer.key)):
                self.pledges[member] = Pledge(member, answer.key, answer.signature)
        elif answer.result and member not in self.results:  # noqa: SIM102
            if is_signed(member, answer.signature, ANSWER, network, result_of(*about, *answer.result)):
                self.results[member] = answer

    def start(self, job: JobState, offline: Collection[bytes]) -> Start | None:
        """With those that have pledged, if they are enough."""
        state = self._context.ledger.state
        seats = (seat for seat in job.cohort if seat.member in self.pledges)
        able = tuple(self.pledges[seat.member] for seat in seats if can_start(state, self._request, seat))
        has_own = job.requester not in job.members or any(each.member == job.requester for each in able[:1])
        enough = has_own and len(able) >= self._request.minimum
        return Start(self._key, self._epoch, able, tuple(offline)) if enough else None

    def finish(self, job: JobState) -> Finish | None:
        if not all(member in self.results for member in job.members):
            return None
        answers = [self.results[member] for member in job.members]
        for member, answer in zip(job.members, answers, strict=True):
            if answer.result != answers[0].result:
                raise CohortError("it ended with another model than the first site.", member)
        assert answers[0].result
        return Finish(self._key, self._epoch, *answers[0].result, tuple(each.signature for each in answers))
