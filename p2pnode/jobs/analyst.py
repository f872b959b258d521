"""A node that asks about a table which it does not hold. It is in no sum, and reads what the sites sign."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle

from msgspec import Struct

from p2pnode.chain.contracts.jobs import JOBS, REQUESTS, JobState, signed_by
from p2pnode.chain.contracts.matching import misfits
from p2pnode.chain.contracts.offers import OFFERS, Offer
from p2pnode.chain.contracts.succession import current_key
from p2pnode.chain.signing import model_hash
from p2pnode.common.names import fold_name
from p2pnode.data.options import Offered, Summary
from p2pnode.errors import UserError
from p2pnode.jobs import signed
from p2pnode.jobs.candidates import surprises
from p2pnode.jobs.computation import Computation
from p2pnode.jobs.context import Context
from p2pnode.jobs.messages import ANSWER_SECONDS, COLUMNS_TOPIC, NO_ANSWER, RESULT_TOPIC, ask_status
from p2pnode.jobs.planning import KnownTable
from p2pnode.jobs.records import JobRecord, StoredOutcome
from p2pnode.jobs.requests import find_member, read_plan
from p2pnode.jobs.sharing import table_hint
from p2pnode.net import wire

MAX_RESULT_BYTES = 256 * 2**20
MAX_NAMES_BYTES = 2**22
FETCH_SECONDS = 300
PROGRESS_SECONDS = 0.3


class SignedFiles(Struct, frozen=True):
    document: bytes
    files: dict[str, bytes]


async def find_table(context: Context, name: str, partners: Sequence[str]) -> KnownTable:
    """From the offers of that name; if partners are named, from theirs."""
    state = context.ledger.state
    every = [(key[: len(context.me)], offer) for key, offer in OFFERS.items(state)]
    named = {find_member(state, each) for each in partners}
    offers = [(member, offer) for member, offer in every if offer.table == name and member != context.me]
    offers = [each for each in offers if each[0] in named] or offers
    if not offers:
        hint = table_hint(name, sorted({offer.table for _, offer in every}))
        raise UserError(f"This node shares no table called '{name}', and no other site does. {hint}")
    counts = Counter(column for _, offer in offers for column in offer.columns)
    holders = Counter(column.name for _, offer in offers for column in offer.columns)
    ranked = sorted(counts, key=lambda column: (column.kind != "empty", counts[column]))
    kinds: dict[str, Offered] = {column.name: column.kind for column in ranked}
    spelt = await _spellings(context, offers)
    columns = {spelt.get(key, key): kinds[key] for key in holders}
    rare = tuple(spelt.get(key, key) for key, sites in holders.items() if 2 * sites <= len(offers))
    return KnownTable(Summary(name=name, rows=0, test_rows=0, columns=columns), rare=rare)


async def _spellings(context: Context, offers: Sequence[tuple[bytes, Offer]]) -> dict[str, str]:
    """The chain has the columns' names in lower case. A model file should have them as the sites do."""

    async def ask(member: bytes, offer: Offer) -> list[str]:
        with suppress(*NO_ANSWER):
            answer = await context.transport.request(
                member, COLUMNS_TOPIC, offer.table.encode(), limit=MAX_NAMES_BYTES, timeout=ANSWER_SECONDS
            )
            return wire.decode(answer, list[str])
        return []

    near = [each for each in offers if context.transport.connected(each[0])] or offers
    answers = await asyncio.gather(*(ask(*each) for each in near[:3]))
    names = Counter(name for answer in answers for name in answer if name.isprintable())
    return {fold_name(name): name for name, _ in reversed(names.most_common())}


async def follow(context: Context, record: JobRecord, computation: Computation) -> None:
    """Show a site's progress as this node's own, until cancelled."""
    await context.ledger.until(lambda: JOBS.require(context.ledger.state, record.id).phase == "running")
    while True:
        await asyncio.sleep(PROGRESS_SECONDS)
        members = JOBS.require(context.ledger.state, record.id).members
        site = next(filter(context.transport.connected, members), None)
        if site and (status := await ask_status(context.transport, site, record.id)):
            if status.stage != computation.at_stage:
                computation.stage(status.stage, status.stages_done)
            if status.last_round and [status.last_round] != computation.history[-1:]:
                computation.progress(*status.last_round)


async def fetch(context: Context, record: JobRecord, job: JobState) -> None:
    """From any site whose copy has the hashes on the chain. It waits for one to be up."""
    state, pause = context.ledger.state, 0.02
    for site in cycle(sorted(job.members, key=lambda member: not context.transport.connected(member))):
        with suppress(*NO_ANSWER):
            answer = await context.transport.request(
                current_key(state, site),
                RESULT_TOPIC,
                record.id,
                limit=MAX_RESULT_BYTES,
                timeout=FETCH_SECONDS,
            )
            found = wire.decode(answer, SignedFiles)
            hashes = (model_hash(found.document), *signed.hashes(found.files))
            if hashes == signed_by(state, record.id, job):
                break
        await asyncio.sleep(pause := min(2 * pause, 2.0))
    plan, request = read_plan(record.salted_plan), REQUESTS.require(state, record.id)
    # The files' names are the sender's word, so they are taken from the signed figures.
    files = {model_hash(each).hex(): each for each in found.files.values()}
    report = signed.report_in(found.document if plan.study else next(iter(files.values())))
    analyses = report["analyses"].items() if plan.study else ()
    named = {name: files[each["model_hash"]] for name, each in analyses if "model_hash" in each}
    warnings = surprises(state, plan, request, job, context.ledger.height + 1) + [
        f"This node asked as an analyst, so its own table {offer.table!r} is not in this result."
        for _, offer in OFFERS.items(state, context.me)
        if not misfits(offer, request, 1)
    ]
    report["warnings"] = warnings + report["warnings"]
    named = named if plan.study else dict.fromkeys([signed.FIGURES], *files.values())
    context.records.set_outcome(
        record.id, StoredOutcome(job.epoch, found.document, report, {"notes": []}, files=named)
    )
