"""How a node gets into its network: it founds one, joins one or returns, and listens where it did before."""

import logging
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from nacl.signing import SigningKey

from p2pnode.chain.blocks import block_hash
from p2pnode.chain.contracts.members import (
    NAMES,
    RULES_VERSION,
    Genesis,
    network_id,
)
from p2pnode.chain.signing import node_id
from p2pnode.chain.store import Store
from p2pnode.config import DEFAULT_LISTEN, Config
from p2pnode.errors import UserError
from p2pnode.home import Home
from p2pnode.jobs.records import Records
from p2pnode.ledger.invite import NO_LANDMARK, Landmark, parse_invite
from p2pnode.ledger.joining import OTHER_NETWORK, check_name, has_joined, join
from p2pnode.ledger.ledger import Ledger
from p2pnode.net.address import parse_listen
from p2pnode.net.network import Network

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """The options of `start`. What is None comes from config.toml, else from the last start."""

    name: str | None = None
    listen: str | bool | None = None  # False is --no-listen
    advertise: tuple[str, ...] | None = None
    invite: str | None = None
    open: bool = False


class Entrance:
    def __init__(
        self,
        home: Home,
        config: Config,
        start: Start,
        key: SigningKey,
        records: Records,
        say: Callable[[str], None],
    ) -> None:
        """`say` is told what a command should answer meanwhile."""
        self.home, self.config, self.start, self.records, self.say = home, config, start, records, say
        self.key, self.me = key, node_id(key)
        self.same_place = Start()  # for the start that follows a change of key
        self._port: int | None = None

    async def enter(self, store: Store) -> Genesis:
        if genesis := store.genesis:
            self._check_same_network(genesis, NAMES.get(store, self.me))
        else:
            store.found(genesis := await self._first_genesis())
            self.records.set("invite", None)
        return genesis

    async def sync(self, ledger: Ledger) -> None:
        """Wait until the chain shows this node as a member, and check that it is the inviter's chain."""
        self.say("The node has been admitted, and is fetching the chain. Try again in a moment.")
        store, landmark = ledger.store, self.records.setting("landmark", Landmark) or NO_LANDMARK
        await ledger.until(lambda: has_joined(store, self.me, landmark) or ledger.halted)
        for final in store.blocks(landmark.height, landmark.height + 1):
            if block_hash(final.block.header) != landmark.head:
                raise UserError(
                    f"A member served a chain whose block {landmark.height} is not the one in the invite. "
                    f"Tell the inviter, delete {self.home.chain_db}, and join again."
                )

    def _check_same_network(self, genesis: Genesis, name: str | None) -> None:
        start = self.start
        if start.invite is not None and parse_invite(start.invite).network != network_id(genesis):
            raise UserError(OTHER_NETWORK)
        if start.open and not genesis.open:
            raise UserError(
                "This node's network is closed, and stays so. For an open one, use another --home."
            )
        if start.name is not None and name is not None and check_name(start.name) != name:
            raise UserError(f"This node is called '{name}', and a name is for good. Leave out --name.")

    async def _first_genesis(self) -> Genesis:
        """Join or found a network. An interrupted join carries on, and never turns into a founding."""
        start, records = self.start, self.records
        if start.invite is not None and start.open:
            raise UserError("--open founds a network, and --join joins one. Give one of them.")
        name = check_name(start.name or records.setting("name", str) or socket.gethostname().split(".")[0])
        text = start.invite
        # After a join that failed, only a start that gives a name afresh founds a network instead.
        founding = start.open or (start.name is not None and records.setting("refused", bool))
        if text is None and not founding:
            text = records.setting("invite", str | None)
        if text is None and records.setting("lost", bool) and not (start.name or start.open):
            raise UserError(
                f"{self.home.node_db} was lost, and with it any invite. Join with --join, or found a network "
                "with --name."
            )
        for setting, value in (("name", name), ("invite", text), ("refused", False)):
            records.set(setting, value)
        if text is None:
            genesis = Genesis(self.me, name, start.open, RULES_VERSION, os.urandom(32))
            async with self.listening(network_id(genesis)):
                return genesis
        try:
            invite = parse_invite(text)
            async with self.listening(invite.network) as network:
                genesis = await join(network, self.key, name, invite, self._waiting)
        except UserError:
            records.set("refused", True)
            raise
        records.set("landmark", invite.landmark)
        records.set("peers", [(entry.node, entry.addresses) for entry in invite.entry_points])
        return genesis

    @asynccontextmanager
    async def listening(self, network_name: bytes) -> AsyncIterator[Network]:
        """A network with no members yet. It finds a port in use before anything lasting is done."""
        network = Network(self.key, network_name, self.home.peers_db, frozenset)
        try:
            await self.listen(network)
            yield network
        finally:
            await network.close()

    def _waiting(self, news: str) -> None:
        self.say(f"The node is not a member yet. {news}")
        log.info("%s", news)

    async def listen(self, network: Network) -> None:
        records, start, config = self.records, self.start, self.config
        choices = (start.listen, config.listen, records.setting("listen", str | bool), DEFAULT_LISTEN)
        listen = next(choice for choice in choices if choice not in (None, True))
        advertised = (start.advertise, config.advertise, records.setting("advertise", tuple[str, ...]), ())
        advertise = next(choice for choice in advertised if choice is not None)
        address = parse_listen(listen) if isinstance(listen, str) else None
        if address is not None and address[1] == 0 and self._port:
            address = (address[0], self._port)
        await network.start(address, advertise)
        self._port = network.port
        # The port that was picked is kept, since partners have it in their invites and address books.
        kept = f"{listen.rpartition(':')[0]}:{network.port}" if isinstance(listen, str) else False
        records.set("listen", kept)
        records.set("advertise", advertise)
        self.same_place = Start(listen=kept, advertise=advertise)
