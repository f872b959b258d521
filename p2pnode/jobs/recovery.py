"""What a node restored from a backup learns, from the chain, about its lost copy's last days."""

import logging

from p2pnode.chain.blocks import Block
from p2pnode.chain.contracts import jobs
from p2pnode.chain.contracts.offers import Withdraw
from p2pnode.chain.contracts.restores import Restored
from p2pnode.jobs.context import Context
from p2pnode.jobs.records import Trust

log = logging.getLogger(__name__)

RESTORED = "restored"  # the setting that is true from a restore until the chain has noted it


def recover(context: Context) -> None:
    """Consent that the owner withdrew after the backup must not come back with it. And where a later job
    used a table, the record of rows served lacks that job, so the owner decides by hand again.
    """
    records = context.records

    def on_block(block: Block) -> None:
        for content in (transaction.content for transaction in block.transactions):
            if content.sender != context.me or not records.setting(RESTORED, bool):
                continue
            match content.body:
                case Restored():
                    records.set(RESTORED, False)
                case Withdraw(table):
                    log.warning("%r was unshared after the backup was made, so it stays unshared", table)
                    context.shares.decide(table, None)
                case jobs.Consent(key):
                    cohort = jobs.JOBS.require(context.ledger.state, key).cohort
                    for table in (seat.table for seat in cohort if seat.member == context.me):
                        if records.trust(table) not in (None, Trust()):
                            log.warning(
                                "%r served a job after the backup was made: its trust is cleared", table
                            )
                            context.shares.decide(table, Trust())

    if records.setting(RESTORED, bool):
        context.ledger.on_block(on_block)
