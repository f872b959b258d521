"""Giving a node its lost or damaged chain back: the same network's, and never a new one."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, closing

from msgspec import structs

from p2pnode.chain.contracts.jobs import JOBS
from p2pnode.chain.contracts.members import NAMES, Genesis, network_id
from p2pnode.chain.gossip import MAX_MESSAGE_BYTES
from p2pnode.chain.store import Store
from p2pnode.cohort import send_queue
from p2pnode.common.database import DamagedFile
from p2pnode.common.salvage import replacing
from p2pnode.errors import UserError
from p2pnode.home import Home
from p2pnode.jobs.records import Ending, JobRecord, Records
from p2pnode.ledger import ledger
from p2pnode.ledger.invite import NO_LANDMARK, Invite, Landmark
from p2pnode.ledger.joining import OTHER_NETWORK, has_joined
from p2pnode.ledger.rebuilding import fetch_chain, surviving_genesis, take_surviving_blocks
from p2pnode.net.book import Book
from p2pnode.net.limits import MAX_ADDRESSES
from p2pnode.net.network import Network
from p2pnode.net.records import check_record
from p2pnode.net.transport import Misbehaviour

Connect = Callable[[bytes], AbstractAsyncContextManager[Network]]

REBUILT = "It was rebuilt. The node signs again once that is safe, as after a restore."


class ChainRepair:
    """The damaged file stays where it is until a whole one is ready, so an interruption costs nothing."""

    def __init__(self, home: Home, me: bytes, records: Records, damage: DamagedFile) -> None:
        self._me, self._records, self._damage = me, records, damage
        self._genesis: Genesis | None = records.setting("genesis", Genesis) or surviving_genesis(damage.path)
        with closing(Book(home.peers_db)) as book:
            self._peers, self._own_record = book.others(me), book.records.get(me)

    def adopt_network(self, network: bytes) -> None:
        """Take the owner's word for which network this is, as far as nothing contradicts it."""
        if self._genesis is not None and network_id(self._genesis) != network:
            raise UserError(OTHER_NETWORK)
        try:
            if self._genesis is None and self._own_record is not None:
                check_record(self._own_record, network)
        except Misbehaviour:
            raise UserError(OTHER_NETWORK) from None
        self._records.set("network", network)

    async def fetch(self, connect: Connect, invite: Invite | None, say: Callable[[str], None]) -> None:
        """From the file's own blocks, then from the members, however long they take to appear."""
        if invite is not None:
            self.adopt_network(invite.network)
            self._records.set("landmark", invite.landmark)
            self._peers |= {e.node: e.addresses for e in invite.entry_points if e.node != self._me}
        name = self._network()
        with replacing(self._damage) as draft, closing(Store(draft)) as store:
            if not self._take_survivors(store):
                if not self._peers:
                    raise UserError(
                        f"{self._damage.fact} No other member is known, so its blocks cannot be fetched. "
                        "Restore a backup, or start with --join and any invite of this network. If it has "
                        f"no other member, `p2pnode doctor --repair` goes on from block {store.height:,}."
                    )
                say(f"{self._damage.fact} Fetching it from the other members, of which one must be up.")
                async with connect(name) as network:
                    await self._fetch(store, network, name)
            store.mark_restored()
        say(f"{self._damage.fact} {REBUILT}")

    def accept_loss(self) -> str:
        """Go on from the blocks that survive, if no one else can have more."""
        self._network()  # an unknown network is the first thing to say
        later = f"{self._damage.fact} Run `p2pnode start`, which fetches it from the other members."
        with replacing(self._damage) as draft, closing(Store(draft)) as store:
            if not self._take_survivors(store) and (self._peers or not NAMES.get(store, self._me)):
                raise UserError(later)
            for record in self._unrecorded_jobs(store):
                state = record.ending.state if record.ending else "failed"
                ending = Ending(state, f"Its blocks were lost with {self._damage.path.name}.")
                self._records.save(structs.replace(record, ending=ending, settled=True))
            store.mark_restored()
        return f"{self._damage.fact} {REBUILT}"

    def _network(self) -> bytes:
        """The network's id. Raises UserError if no file has it."""
        if self._genesis:
            return network_id(self._genesis)
        adopted: bytes | None = self._records.setting("network", bytes)
        if adopted:
            return adopted
        raise UserError(
            f"{self._damage.fact} No other file says which network this node is in, and it will not found a "
            "new one. Start it with --join and any invite of its network, even a spent one. Or give the "
            "Network in a member's `p2pnode status` to `p2pnode doctor --repair --network ID`. Or restore "
            "a backup."
        )

    def _take_survivors(self, store: Store) -> bool:
        if self._genesis is None:
            return False
        store.found(self._genesis)
        return take_surviving_blocks(store, self._damage.path)

    def _unrecorded_jobs(self, store: Store) -> list[JobRecord]:
        """Those that this node has seen on the chain, and that `store` lacks."""
        seen = (job for job in self._records.jobs() if job.served_epoch or not (job.local or job.request))
        return [job for job in seen if JOBS.get(store, job.id) is None]

    async def _fetch(self, store: Store, network: Network, name: bytes) -> None:
        landmark = self._records.setting("landmark", Landmark) or NO_LANDMARK

        def enough() -> bool:
            # Before its admission, the chain would refuse its notice of the restore, and so let it sign.
            return has_joined(store, self._me, landmark) and not self._unrecorded_jobs(store)

        # The members take this node for one that is up, and are told everything again once it is.
        network.subscribe(ledger.TOPIC, lambda *_: None, limit=MAX_MESSAGE_BYTES)
        network.subscribe(send_queue.TOPIC, lambda *_: None, limit=send_queue.MAX_FRAME_BYTES)
        for node, addresses in self._peers.items():
            if addresses:
                network.introduce(node, addresses[:MAX_ADDRESSES])
        await fetch_chain(store, network, name, self._peers, enough)
