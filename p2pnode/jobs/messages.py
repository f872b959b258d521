"""What members of a job ask each other off the chain: the plan, progress, and for an analyst the result."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from p2pnode.chain.codec import Hash, Signature
from p2pnode.chain.contracts.pledges import Files, JobId
from p2pnode.net import wire
from p2pnode.net.transport import Misbehaviour, Refused, Transport, Unreachable

PLAN_TOPIC = "job-plan"
STATUS_TOPIC = "job-news"
ANSWER_TOPIC = "job-answer"
MAX_ANSWER_BYTES = 2**14
RESULT_TOPIC = "job-result"
COLUMNS_TOPIC = "table-columns"
MAX_REASON = 2000
JOB_ID_BYTES = 8
ANSWER_SECONDS = 5
LAG_SECONDS = 2.0  # how long a block that another node has seen is given to arrive here

NO_ANSWER = (Unreachable, Refused, Misbehaviour, TimeoutError)


class Answer(Struct, frozen=True):
    """Of a fleet's site to its requester: its consent with a `key`, or the result that it signs."""

    job: JobId
    epoch: int
    signature: Signature
    key: Hash | None = None
    result: tuple[Hash, Files] | None = None


class MemberStatus(Struct, frozen=True):
    doing: Literal["working", "awaiting-approval", "queued", "stalled", "left"]
    reason: Annotated[str, Meta(max_length=MAX_REASON)] = ""  # why it left, if that is not private
    stage: Annotated[str, Meta(max_length=MAX_REASON)] = ""
    last_round: tuple[int, float] | None = None  # its number, and its joint change
    answer: Answer | None = None  # its latest, in case the requester has missed it
    stages_done: Annotated[float, Meta(ge=0, le=1)] | None = None


async def ask_status(transport: Transport, member: bytes, job: bytes) -> MemberStatus | None:
    try:
        answer = await transport.request(
            member, STATUS_TOPIC, job, limit=10 * MAX_REASON + MAX_ANSWER_BYTES, timeout=ANSWER_SECONDS
        )
        return wire.decode(answer, MemberStatus)
    except NO_ANSWER:
        return None


def session_id(job: bytes, epoch: int) -> bytes:
    return job + epoch.to_bytes(4)
