"""The seed of a private job's noise. It is random, so a node's key gives no noise away."""

import secrets

from p2pnode.jobs.context import Context
from p2pnode.jobs.records import JobRecord

RESTORED = (
    "This node was restored or repaired after it agreed to this private job, so it cannot tell what it has "
    "already given. Run the job again."
)


async def prepare_noise(context: Context, record: JobRecord, cost: int, epoch: int) -> None:
    """Before this node agrees to a cohort. A seed serves one, so a resumed step repeats its noise."""
    budgets = context.shares.budgets
    await context.ledger.until(lambda: not budgets.doubtful)
    await context.shares.compare_rows(record.table, record.snapshot)
    if not (record.seed and record.seeded_epoch == epoch):
        budgets.check(record.table, cost)
        record.seed, record.seeded_epoch = secrets.token_bytes(32), epoch
        context.records.save(record)


def forget_seeds(context: Context) -> None:
    """The lost copy of a node may have used them, and one noise must not cover two answers."""
    for record in context.records.jobs(unsettled=True):
        if record.seed or record.mask[1]:
            record.seed, record.mask = b"", (0, b"")
            context.records.save(record)
