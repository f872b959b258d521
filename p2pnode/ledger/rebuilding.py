"""A chain store made again. Final blocks prove themselves, so a damaged file or any peer may supply them."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import compress, count, islice, takewhile
from pathlib import Path

from p2pnode.chain.blocks import FinalBlock, tip_after
from p2pnode.chain.codec import decode, encode
from p2pnode.chain.contracts import members
from p2pnode.chain.contracts.members import MEMBERS, Genesis, network_id
from p2pnode.chain.errors import Invalid
from p2pnode.chain.execution import RulesTooNew, charter_in_force, follow
from p2pnode.chain.export import Replay
from p2pnode.chain.state import Draft
from p2pnode.chain.storage import Update
from p2pnode.chain.store import Store
from p2pnode.chain.votes import is_authentic
from p2pnode.common.salvage import is_current, readable_rows
from p2pnode.ledger.joining import PAUSE, greet
from p2pnode.ledger.ledger import request_blocks
from p2pnode.net.network import Network
from p2pnode.net.transport import Refused, Unreachable

BLOCKS_PER_WRITE = 256


def replay_fault(store: Store) -> str | None:
    """What is wrong with a store that had no checksums."""
    if (chain := store.as_chain()) is None:
        return None
    genesis = chain.preface.genesis
    if store.tip.network != network_id(genesis):
        return "its genesis is not its network's"
    votes = store.promises.votes if store.promises else ()
    if not all(is_authentic(store.tip.network, vote) for vote in votes):
        return "a stored vote is not validly signed"
    state = Draft()
    members.found(state, genesis)
    try:
        for _, changes in Replay(chain):
            state.writes.update(changes.writes)
    except (Invalid, RulesTooNew, TypeError) as fault:
        return str(fault)
    return None if list(state.scan(b"")) == list(store.scan(b"")) else "its blocks lead to another state"


def _noted(path: Path, name: str) -> Iterator[bytes]:
    return (row[1] for row in readable_rows(path, "node") if row[0] == name and isinstance(row[1], bytes))


def surviving_genesis(path: Path) -> Genesis | None:
    """If the tip, which repeats its hash, bears it out."""
    for data in _noted(path, "genesis"):
        with suppress(Invalid):
            genesis = decode(data, Genesis)
            if any(network_id(genesis) in tip for tip in _noted(path, "tip")):
                return genesis
    return None


def take_surviving_blocks(store: Store, path: Path) -> bool:
    """Whether they are all that the damaged file at `path` ever held."""
    found = {row[0]: row[1] for row in readable_rows(path, "blocks") if isinstance(row[1], bytes)}
    blocks = (found[height] for height in takewhile(found.__contains__, count(1)))
    while extend(store, islice(blocks, BLOCKS_PER_WRITE)) == BLOCKS_PER_WRITE:
        pass
    return is_current(path) and encode(store.tip) in list(_noted(path, "tip"))


def extend(store: Store, blocks: Iterable[bytes]) -> int:
    """Store these as far as they are valid, and say how many that was."""
    state, tip = Draft(store), store.tip
    finals: list[FinalBlock] = []
    with suppress(Invalid, RulesTooNew):
        for data in blocks:
            finals.append(follow(state, tip, data))
            tip = tip_after(tip, finals[-1].block.header)
    if finals:
        with store.saving(Update(tip, tuple(finals), state.writes, None, resumed=False)) as write:
            write()
    return len(finals)


async def fetch_chain(
    store: Store, network: Network, name: bytes, peers: Collection[bytes], enough: Callable[[], bool]
) -> None:
    """Return once the chain is `enough`, and a member has no more. Nothing is signed meanwhile."""

    async def drain(peer: bytes) -> bool:
        """Whether this peer answered to the end."""
        if store.genesis is None:
            if (greeted := await greet(network, peer, name, {})) is None:
                return False
            if store.genesis is None:  # else another peer answered first
                store.found(greeted[1])
        with suppress(Unreachable, Refused, Invalid):
            while True:
                first = store.height + 1
                blocks = (await request_blocks(network, peer, first)).blocks
                extend(store, blocks[store.height + 1 - first :])
                if store.height < first:  # it has no more, or none that this software can follow
                    return not blocks or _is_halted(store)
        return False

    while True:
        # Members who call in are strangers until the blocks that admit them are here.
        asked = list({*peers, *network.guests()})
        drained = await asyncio.gather(*map(drain, asked))
        if any(MEMBERS.get(store, peer) for peer in compress(asked, drained)) and enough():
            return
        await asyncio.sleep(PAUSE)


def _is_halted(store: Store) -> bool:
    try:
        charter_in_force(store)
    except RulesTooNew:
        return True
    return False
