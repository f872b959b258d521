"""From an analyst's options to a plan, and from a plan to the request that goes on the chain."""

import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import asdict

from p2pnode.chain.contracts import offers
from p2pnode.chain.contracts.matching import MAX_COHORT, JobRequest
from p2pnode.chain.contracts.members import MEMBERS, member_named
from p2pnode.chain.signing import digest
from p2pnode.chain.state import State
from p2pnode.common.names import fold_name, suggestion
from p2pnode.data.options import Summary
from p2pnode.errors import UserError
from p2pnode.jobs.options import Partners, Study
from p2pnode.models.analyses.study import check_plan
from p2pnode.models.errors import ModelError
from p2pnode.models.plan import Column, Kind, Plan

DEFAULT_MINIMUM = 3  # in a cohort of two, each learns the other's totals
MAX_PLAN_BYTES = 2**20
_SALT_BYTES = 32


def make_plan(study: Study, table: Summary, elsewhere: Mapping[str, Kind]) -> Plan:
    """`elsewhere` gives the kinds, by folded name, of the columns that are empty at this site."""
    offered = {fold_name(name): name for name in table.columns}
    left_out = {fold_name(name): why for name, why in table.left_out.items()}

    def column(typed: str, gaps_allowed: bool = False) -> Column:
        key = fold_name(typed)
        if key in left_out:
            raise UserError(f"'{typed}' was left out when {table.name} was shared: {left_out[key]}")
        if key not in offered:
            raise UserError(f"{table.name} has no column '{typed}'. {suggestion(typed, table.columns)}")
        kind = table.columns[offered[key]]
        if kind == "empty" and not gaps_allowed:
            raise UserError(f"'{typed}' has no values in {table.name}. Fill it in, or name another column.")
        return Column(offered[key], elsewhere.get(key, "numeric") if kind == "empty" else kind)

    def number(typed: str | None) -> str | None:
        if typed is not None and column(typed).kind != "numeric":
            raise UserError(f"'{typed}' must be numeric, but {table.name} has it as a category.")
        return typed and column(typed).name

    label = column(study.label) if study.label is not None else None
    exposure, time = number(study.exposure), number(study.time)
    targets = {label and label.name, exposure, time}
    names = study.features or [name for name in table.columns if name not in targets]
    features = tuple(dict.fromkeys(column(name, gaps_allowed=True) for name in names))
    if clash := next((feature.name for feature in features if feature.name in targets), None):
        raise UserError(
            f"'{clash}' cannot be both a feature and what is modelled. Take it out of --features."
        )
    if not features:
        raise UserError(f"{table.name} has no column left to use as a feature.")
    levels = {column(name, gaps_allowed=True).name: values for name, values in study.levels.items()}
    resolved: dict[str, Any] = {
        "features": features,
        "label": label,
        "exposure": exposure,
        "time": time,
        "levels": levels,
    }
    return check_plan(Plan(**asdict(study) | resolved, features_named=bool(study.features)))


def offered_kinds(state: State) -> dict[str, Kind]:
    """The commonest kind of each column on the network."""
    counts = Counter(column for _, offer in offers.OFFERS.items(state) for column in offer.columns)
    return {c.name: c.kind for c, _ in reversed(counts.most_common()) if c.kind != "empty"}


def seal(plan: Plan) -> bytes:
    """The plan as partners get it. The salt keeps its hash on the chain from confirming a guessed level."""
    sealed = secrets.token_bytes(_SALT_BYTES) + msgspec.json.encode(plan)
    if len(sealed) > MAX_PLAN_BYTES:
        raise UserError(
            f"The plan is over the limit of {MAX_PLAN_BYTES} bytes. Name fewer columns or levels."
        )
    return sealed


def unseal(sealed: bytes) -> Plan:
    try:
        return msgspec.json.decode(sealed[_SALT_BYTES:], type=Plan)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ModelError(f"The plan cannot be read: {error}") from None


def _on_chain(columns: Sequence[Column]) -> tuple[offers.OfferedColumn, ...]:
    return tuple(offers.OfferedColumn(fold_name(column.name), column.kind) for column in columns)


def checked_plan(sealed: bytes, request: JobRequest) -> Plan:
    """A peer's plan, if it is the one on the chain and one that this node can run."""
    plan = unseal(sealed)
    asked = (digest("plan", sealed), plan.model, _on_chain(plan.features), _on_chain(plan.targets))
    if asked != (request.plan, request.model, request.features, request.targets):
        raise ModelError("The requester's plan is not the one that its request describes.")
    if check_plan(plan) != plan:
        raise ModelError("The requester's version of p2pnode reads this plan differently. Use one version.")
    return plan


def make_request(
    state: State, me: bytes, table: str, sealed: bytes, wish: Partners, last: Sequence[bytes]
) -> JobRequest:
    """`last` holds the partners of the last job on this table."""
    partners = tuple(dict.fromkeys(find_member(state, name) for name in wish.named))
    partners = tuple(partner for partner in partners if partner != me)
    if wish.named:
        parties = least = len(partners) + 1
        if wish.parties not in (None, parties):
            raise UserError(f"--with makes {parties} sites, this one included. Leave out --parties.")
    elif wish.parties is not None:
        parties = least = wish.parties
    elif last and wish.min_parties is None:
        # The same cohort again exposes nothing new. With --min-parties it would only ever shrink.
        partners = tuple(last)
        parties = len(partners) + 1
        least = min(parties, DEFAULT_MINIMUM)
    else:
        parties, least = MAX_COHORT, DEFAULT_MINIMUM
    least = least if wish.min_parties is None else wish.min_parties
    if not 2 <= least <= parties <= MAX_COHORT:
        raise UserError(
            f"A cohort has 2 to {MAX_COHORT} sites, this one included, and --min-parties cannot be above its "
            "size. For this site alone, use --local."
        )
    plan = unseal(sealed)
    return JobRequest(
        table=table,
        model=plan.model,
        features=_on_chain(plan.features),
        targets=_on_chain(plan.targets),
        plan=digest("plan", sealed),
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
