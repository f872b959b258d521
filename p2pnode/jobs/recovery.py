"""What a node that was restored, or that lost records, learns from the chain about its own past."""

import logging

from p2pnode.chain.blocks import Block
from p2pnode.chain.contracts import dispatch, jobs
from p2pnode.chain.contracts.cohorts import COHORTS, under_current_keys
from p2pnode.chain.contracts.matching import cost_of_request
from p2pnode.chain.contracts.members import MEMBERS
from p2pnode.chain.contracts.offers import OFFERS, Withdraw
from p2pnode.chain.contracts.pledges import Start
from p2pnode.chain.contracts.succession import successors
from p2pnode.jobs.context import Context
from p2pnode.jobs.noise import forget_seeds
from p2pnode.jobs.records import Trust

log = logging.getLogger(__name__)


def recover(context: Context) -> None:
    """Go through what this node did after its backup, until the chain has noted the restore."""
    store = context.ledger.store
    if store.restored is not None or context.records.setting("lost", bool):
        forget_seeds(context)
    if context.records.setting("lost", bool):
        _assume_the_worst(context)
    if "blocked" not in context.records.setting_names():
        context.records.set("blocked", ())  # so that a repair can tell "no one" from "lost"
    catching_up = store.restored is not None

    def on_block(block: Block) -> None:
        nonlocal catching_up
        for transaction in block.transactions if catching_up else ():
            sender, body = transaction.content.sender, transaction.content.body
            if isinstance(body, Start) and any(each.member == context.me for each in body.pledges):
                _take_account(context, jobs.Consent(body.job, body.epoch))
            elif sender == context.me:
                _take_account(context, body)
        if store.restored is None and block.header.height == store.height:
            catching_up = False

    context.ledger.on_block(on_block)


def _assume_the_worst(context: Context) -> None:
    """Fill the gaps that a repair of the node's database has left."""
    records, state, me = context.records, context.ledger.state, context.me
    if records.setting("blocked", frozenset[bytes] | None) is None:
        records.set("blocked", [member for member, _ in MEMBERS.items(state) if member != me])
    for _, offer in OFFERS.items(state, me):
        if records.trust(offer.table) is None and offer.table in context.shares.catalog.names():
            context.shares.decide(offer.table, Trust())
    keys = successors(state)
    for _, cohort in COHORTS.items(state):
        if me in under_current_keys(cohort, keys).sites:
            records.serve_cohort(cohort.key)
    records.set("lost", False)


def _take_account(context: Context, body: dispatch.Body) -> None:
    if isinstance(body, Withdraw):
        log.warning("%r was unshared after the backup was made, so it stays unshared", body.table)
        context.shares.decide(body.table, None)
    elif isinstance(body, jobs.Consent):
        if cost_of_request(jobs.REQUESTS.require(context.ledger.state, body.job)):
            return  # its spend is on the chain
        # The record of rows served lacks that job, so it cannot vouch for the next one: the owner must.
        for seat in jobs.JOBS.require(context.ledger.state, body.job).cohort:
            if seat.member == context.me and context.records.trust(seat.table) not in (None, Trust()):
                log.warning("%r served a job after the backup was made, so its trust is cleared", seat.table)
                context.shares.decide(seat.table, Trust())
