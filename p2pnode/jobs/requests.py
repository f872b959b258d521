"""From a plan to the request that goes on the chain, and the check that a peer's plan is its request's."""

import secrets
from collections.abc import Mapping
from typing import cast

import msgspec
from msgspec.structs import asdict, replace

from p2pnode.chain.codec import decode
from p2pnode.chain.contracts import offers
from p2pnode.chain.contracts.matching import (
    MAX_COHORT,
    MAX_FLEET,
    FleetRequest,
    JobRequest,
    PrivateRequest,
    Request,
    StudyRequest,
)
from p2pnode.chain.contracts.members import MEMBERS, member_named
from p2pnode.chain.signing import digest
from p2pnode.chain.state import State
from p2pnode.common.names import fold_name, suggestion
from p2pnode.data.options import Offered
from p2pnode.errors import UserError
from p2pnode.jobs.options import Partners
from p2pnode.jobs.planning import hash_of
from p2pnode.jobs.protocol import on_chain
from p2pnode.jobs.signed import protocol_hash, protocol_of
from p2pnode.models.errors import ModelError
from p2pnode.models.plan import Plan

DEFAULT_MINIMUM = 3  # in a cohort of two, each learns the other's totals
MAX_PLAN_BYTES = 8 * 2**20  # it may hold a model file
_SALT_BYTES = 32
_ONE_SITE = "An analyst can ask one site alone only for `evaluate`, or for a private job. Name more sites."


def salt_plan(plan: Plan) -> bytes:
    """The plan as partners get it. The salt keeps its hash on the chain from confirming a guessed level."""
    salted = secrets.token_bytes(_SALT_BYTES) + msgspec.json.encode(plan)
    if len(salted) > MAX_PLAN_BYTES:
        raise UserError(
            f"The plan is over the limit of {MAX_PLAN_BYTES} bytes. Name fewer columns, levels or models."
        )
    return salted


def read_plan(salted: bytes) -> Plan:
    try:
        return msgspec.json.decode(salted[_SALT_BYTES:], type=Plan)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ModelError(f"The plan cannot be read: {error}") from None


def offered(kinds: Mapping[str, Offered]) -> tuple[offers.OfferedColumn, ...]:
    """Columns as the chain has them."""
    return tuple(offers.OfferedColumn(fold_name(name), kind) for name, kind in kinds.items())


def request_for(plan: Plan, table: str, salted: bytes) -> JobRequest:
    """Of all members that fit. The chain takes up to three targets, and needs one other column."""
    read = tuple({fold_name(c.name): c for each in plan.analyses for c in each.query.columns}.values())
    targets = [each for role in ("label", "exposure", "time") if (each := plan.named_roles.get(role)) in read]
    targets = targets[: len(read) - 1]
    request = JobRequest(
        table=table,
        model=on_chain(plan.model),
        features=offered({each.name: each.kind for each in read if each not in targets}),
        targets=offered({each.name: each.kind for each in targets}),
        plan=digest("plan", salted),
        partners=(),
        others=True,
        parties=MAX_COHORT,
        minimum=DEFAULT_MINIMUM,
        wait=False,
    )
    if plan.signs_figures or plan.fleet:
        kind, most = (FleetRequest, MAX_FLEET) if plan.fleet else (StudyRequest, MAX_COHORT)
        agreed = protocol_hash(protocol_of(plan.study)) if plan.study else None
        return kind(
            **asdict(replace(request, parties=most)), cost=plan.cost, analyst=plan.analyst, study=agreed
        )
    return request if plan.epsilon is None else PrivateRequest(**asdict(request), cost=plan.cost)


def read_request(data: bytes) -> JobRequest:
    return decode(data, cast(type[JobRequest], Request))


def requested_plan(salted: bytes, request: JobRequest) -> Plan:
    """A peer's plan, if it is the one on the chain."""
    plan = read_plan(salted)
    if request.model == plan.model:
        raise ModelError("The job was asked for before p2pnode was upgraded. Ask for it again.")
    cohort = {name: getattr(request, name) for name in ("partners", "others", "parties", "minimum", "wait")}
    hashed = all(each.evaluated.hash == hash_of(each.evaluated) for each in plan.analyses if each.evaluated)
    if (
        not (plan.analyses and hashed)
        or replace(request_for(plan, request.table, salted), **cohort) != request
    ):
        raise ModelError("The requester's plan is not the one that its request describes.")
    if request.minimum < 2 and not plan.suits_one_site:
        raise ModelError(_ONE_SITE)
    return plan


def make_request(state: State, me: bytes, table: str, salted: bytes, wish: Partners) -> JobRequest:
    plan = read_plan(salted)
    request = request_for(plan, table, salted)
    partners = tuple(dict.fromkeys(find_member(state, name) for name in wish.named))
    partners = tuple(partner for partner in partners if partner != me)
    counted = "" if plan.analyst else ", this one included"
    if wish.named:
        parties = least = len(partners) + request.own_seats
        if wish.parties not in (None, parties):
            raise UserError(f"--with makes {parties} sites{counted}. Leave out --parties.")
    elif wish.parties is not None:
        parties = least = wish.parties
    else:
        parties, least = request.parties, DEFAULT_MINIMUM
        if plan.suits_one_site:
            least = min(least, max(sum(each.table == table for _, each in offers.OFFERS.items(state)), 1))
    least = least if wish.min_parties is None else wish.min_parties
    if plan.analyst and least == 1 and not plan.suits_one_site:
        raise UserError(_ONE_SITE)
    if not request.own_seats < least <= parties <= request.parties:
        alone = "" if plan.analyst else " For this site alone, use --local."
        raise UserError(
            f"A cohort has 2 to {MAX_COHORT} sites{counted}, or up to {MAX_FLEET:,} in a private job or "
            f"among one owner's devices. --min-parties cannot be above its size.{alone}"
        )
    return replace(
        request,
        partners=partners,
        others=not wish.named,
        parties=parties,
        minimum=least,
        wait=wish.wait or wish.deadline is not None,
    )


def find_member(state: State, name: str) -> bytes:
    member = member_named(state, name)
    if member is None:
        names = (record.name for _, record in MEMBERS.items(state))
        raise UserError(f"This network has no member called '{name}'. {suggestion(name, names)}")
    return member
