"""The chain's recent history, a page at a time."""

from typing import Annotated

from msgspec import Meta

from p2pnode.api.action import Actions
from p2pnode.api.node import RunningNode
from p2pnode.chain.history import HistoryEntry, block_entries, endings, founding

actions = Actions()

MAX_PAGE = 200  # blocks


@actions.add
async def history(
    node: RunningNode, blocks: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 50, before: int | None = None
) -> list[HistoryEntry]:
    """What was done in the last `blocks` blocks below the height `before`, oldest first."""
    store = node.ledger.store
    stop = store.height + 1 if before is None else min(before, store.height + 1)
    start = max(stop - blocks, 0)
    entries = [founding(store.genesis)] if store.genesis and start == 0 < stop else []
    for final in store.blocks(start, stop):
        entries += [*block_entries(store, final.block), *endings(store, final.block)]
    return entries
