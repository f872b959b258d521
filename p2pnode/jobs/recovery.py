"""What a node restored from a backup learns, from the chain, about its lost copy's last days."""

import logging

from p2pnode.chain.blocks import Block
from p2pnode.chain.contracts import dispatch, jobs
from p2pnode.chain.contracts.offers import Withdraw
from p2pnode.jobs.context import Context
from p2pnode.jobs.records import Trust

log = logging.getLogger(__name__)


def recover(context: Context) -> None:
    """Go through what this node did after its backup, until the chain has noted the restore."""
    store = context.ledger.store
    catching_up = store.restored is not None

    def on_block(block: Block) -> None:
        nonlocal catching_up
        for transaction in block.transactions if catching_up else ():
            if transaction.content.sender == context.me:
                _take_account(context, transaction.content.body)
        if store.restored is None and block.header.height == store.height:
            catching_up = False

    context.ledger.on_block(on_block)


def _take_account(context: Context, body: dispatch.Body) -> None:
    if isinstance(body, Withdraw):
        log.warning("%r was unshared after the backup was made, so it stays unshared", body.table)
        context.shares.decide(body.table, None)
    elif isinstance(body, jobs.Consent):
        # The record of rows served lacks that job, so it cannot vouch for the next one: the owner must.
        for seat in jobs.JOBS.require(context.ledger.state, body.job).cohort:
            if seat.member == context.me and context.records.trust(seat.table) not in (None, Trust()):
                log.warning("%r served a job after the backup was made, so its trust is cleared", seat.table)
                context.shares.decide(seat.table, Trust())
