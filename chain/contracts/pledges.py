"""What a fleet's sites sign off the chain, and its requester records in one transaction for all."""

from typing import Annotated

from msgspec import Meta

from p2pnode.chain.codec import Count, Hash, NodeId, Record, Signature
from p2pnode.chain.contracts.matching import MAX_FLEET
from p2pnode.chain.state import StateTable

MAX_ANALYSES = 256  # in a study
ANSWER = "job answer"  # the purpose that a site's signatures name

JobId = Annotated[bytes, Meta(min_length=8, max_length=8)]
Files = Annotated[tuple[Hash, ...], Meta(max_length=MAX_ANALYSES)]


class Pledge(Record, frozen=True):
    """A site's consent to the plan, with any of this epoch's sites that make the request's minimum."""

    member: NodeId
    key: Hash  # its public key for the masks of this epoch
    signature: Signature


class Start(Record, frozen=True, tag="start"):
    job: JobId
    epoch: Count
    pledges: Annotated[tuple[Pledge, ...], Meta(min_length=1, max_length=MAX_FLEET)]  # in the cohort's order
    offline: Annotated[tuple[NodeId, ...], Meta(max_length=MAX_FLEET)]  # of the others


class Finish(Record, frozen=True, tag="finish"):
    job: JobId
    epoch: Count
    model: Hash
    files: Files
    signatures: Annotated[tuple[Signature, ...], Meta(max_length=MAX_FLEET)]  # of every site, in order


MASK_KEYS = StateTable("mask-keys", tuple[bytes, ...])  # of a running fleet's sites, in order, by job


def consent_to(job: bytes, plan: bytes, epoch: int, key: bytes) -> tuple[object, ...]:
    """What a site signs as an ANSWER. Its two kinds of answer differ in their first word."""
    return "consent", job, plan, epoch, key


def result_of(
    job: bytes, plan: bytes, epoch: int, model: bytes, files: tuple[bytes, ...]
) -> tuple[object, ...]:
    return "result", job, plan, epoch, model, files
