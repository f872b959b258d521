"""The daemon: it puts the node's parts together, and runs them."""

import asyncio
import logging
import os
import resource
import signal
from contextlib import AsyncExitStack, closing, suppress
from functools import partial

from nacl.signing import SigningKey

from p2pnode.api.node import RunningNode
from p2pnode.api.server import Api
from p2pnode.chain.contracts.members import (
    MEMBERS,
    Genesis,
    fingerprint,
    name_of,
    network_id,
)
from p2pnode.chain.signing import node_id
from p2pnode.chain.store import Store
from p2pnode.chain_repair import ChainRepair
from p2pnode.cohort.journal import Journal
from p2pnode.cohort.sessions import SessionManager
from p2pnode.config import Config
from p2pnode.data.catalog import Catalog
from p2pnode.entrance import Entrance, Start
from p2pnode.errors import UserError, first_cause
from p2pnode.files import remove_drafts
from p2pnode.home import Home
from p2pnode.identity import make_key, read_identity, read_key
from p2pnode.jobs.context import Context
from p2pnode.jobs.hook import ApprovalHook
from p2pnode.jobs.manager import Jobs
from p2pnode.jobs.processes import JobProcesses
from p2pnode.jobs.records import Records
from p2pnode.jobs.recovery import recover
from p2pnode.jobs.room import Room
from p2pnode.jobs.sharing import Shares
from p2pnode.jobs.slots import Slots
from p2pnode.ledger.admission import Admissions
from p2pnode.ledger.invite import parse_invite
from p2pnode.ledger.ledger import Ledger
from p2pnode.ledger.roster import follow_members
from p2pnode.ledger.rotating import Rotation
from p2pnode.lock import locked
from p2pnode.memory import Trimmer
from p2pnode.net.network import Network
from p2pnode.repair import repair_databases, repair_totals

log = logging.getLogger(__name__)

WATCH_SECONDS = 1.0
PARTING_SECONDS = 0.1  # for the last votes of an old key, and the answer to `key rotate`, to leave


class _KeyChanged(Exception):
    """Every part holds the key, so all are put together again."""


def run(home: Home, config: Config, start: Start) -> None:
    os.umask(0o077)
    with suppress(ValueError, OSError):  # a fleet's hub has a socket for each device
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    home.folder.mkdir(parents=True, exist_ok=True)
    with locked(home, "For a second node, use --home."):
        remove_drafts(home.folder)
        asyncio.run(_until_signalled(home, config, start))


async def _until_signalled(home: Home, config: Config, start: Start) -> None:
    task = asyncio.current_task()
    assert task is not None
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    try:
        with suppress(asyncio.CancelledError):
            while True:
                try:
                    async with AsyncExitStack() as stack:
                        daemon = _Daemon(home, config, start, stack)
                        await daemon.run()
                except* _KeyChanged:
                    start = daemon.entrance.same_place
    except BaseExceptionGroup as group:
        raise first_cause(group) from None
    log.info("stopped")


async def _stay_small(context: Context) -> None:
    """Not during a job, whose sums reuse one another's memory."""
    trimmer = Trimmer()
    while True:
        await asyncio.sleep(WATCH_SECONDS)
        if not context.slots.claims:
            trimmer.trim()


class _Daemon:
    def __init__(self, home: Home, config: Config, start: Start, stack: AsyncExitStack) -> None:
        self.home, self.config, self.start, self.stack = home, config, start, stack
        make_key(home)
        self._chain_damage = repair_databases(home, _warn, owner_agrees=False)
        self.key: SigningKey = read_key(home)
        self.me = node_id(self.key)
        self.records = stack.enter_context(closing(Records(home.node_db)))
        self.api = Api()
        self.entrance = Entrance(
            home, config, start, self.key, self.records, partial(setattr, self.api, "starting")
        )

    async def run(self) -> None:
        await self.stack.enter_async_context(self.api.serving(self.home, self.config.api_port))
        if self._chain_damage is not None:
            invite = parse_invite(self.start.invite) if self.start.invite else None
            repair = ChainRepair(self.home, self.me, self.records, self._chain_damage)
            await repair.fetch(self.entrance.listening, invite, self._repairing)
        self.store = self.stack.enter_context(closing(Store(self.home.chain_db)))
        genesis = await self.entrance.enter(self.store)
        self._note_files(genesis)
        node = self._assemble(genesis)
        if self.start.invite is not None:  # a node that has lost its address book may know no other way in
            for entry in parse_invite(self.start.invite).entry_points:
                node.network.introduce(entry.node, entry.addresses)
        await self.entrance.listen(node.network)
        self.stack.callback(setattr, self.api, "node", None)  # before any of its parts is closed
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(node.ledger.run())
            tasks.create_task(node.admissions.run())
            await self.entrance.sync(node.ledger)
            tasks.create_task(self._watch(node))
            tasks.create_task(_stay_small(node.jobs.context))
            signers = [tasks.create_task(node.shares.run()), tasks.create_task(node.jobs.run())]
            self.api.node = node
            self._say_up(node.network, genesis)
            await node.rotation.until_final(signers)
            await asyncio.sleep(PARTING_SECONDS)
            self.records.set("id", None)  # so that either key passes for this node's, if the power fails now
            node.rotation.swap_keys()
            log.info("restarting with the new key")
            raise _KeyChanged

    def _say_up(self, network: Network, genesis: Genesis) -> None:
        where = f"listening on port {network.port}" if network.port else "with no open port"
        log.info("%s (%s) is up, %s", name_of(self.store, self.me), fingerprint(self.me), where)
        if self.store.height == 0 and genesis.founder == self.me:
            log.info(
                "It has founded a network. Invite each partner with `p2pnode invite`. It is the only "
                "authority, so keep a copy of it: `p2pnode backup FILE`."
            )

    def _note_files(self, genesis: Genesis) -> None:
        """A second word on what the other files hold, by which their loss is noticed and mended."""
        configured = self.home.config.exists()
        if self.records.setting("configured", bool) and not configured:
            _warn(f"{self.home.config} is missing. All but listen and advertise are back at their defaults.")
        for setting, value in (("id", self.me), ("genesis", genesis), ("configured", configured)):
            self.records.set(setting, value)

    async def _watch(self, node: RunningNode) -> None:
        """Stop at damage, whichever part has met it, since only a start can mend it."""
        while True:
            for part in (self.store, self.records, node.jobs.context.journal, node.shares.catalog):
                if part.damage is not None:
                    raise UserError(f"{part.damage.fact} The node has stopped. Run `p2pnode doctor`.")
            if peers := sorted(entry for entry in node.network.entry_points() if entry[0] != self.me):
                self.records.set("peers", peers)  # to start a new address book from
            await asyncio.sleep(WATCH_SECONDS)

    def _repairing(self, news: str) -> None:
        self.api.starting = news
        _warn(news)

    def _assemble(self, genesis: Genesis) -> RunningNode:
        home, stack, store, secret = self.home, self.stack, self.store, bytes(self.key)
        journal = stack.enter_context(closing(Journal(home.journal_db)))
        repair_totals(journal, _warn)
        catalog = stack.enter_context(closing(Catalog(home.tables, read_identity(home.key).rows)))
        hook = stack.enter_context(closing(ApprovalHook(self.config.on_approval)))
        network = Network(
            self.key, network_id(genesis), home.peers_db, lambda: dict(MEMBERS.items(store)).keys()
        )
        ledger = Ledger(store, self.key, network)
        ledger.on_block(lambda block: follow_members(network, block))
        admissions = stack.enter_context(closing(Admissions(ledger, network, self.key, home.invites_db)))
        stack.push_async_callback(network.close)
        shares = Shares(self.me, ledger, self.records, catalog, home.folder)
        sessions = SessionManager(network, journal)
        processes = stack.enter_context(closing(JobProcesses(Room(self.config, home.folder))))
        parts = (network, ledger, sessions, journal, self.records, shares, hook, processes)
        context = Context(self.config, secret, *parts, Slots(self.config.max_jobs))
        recover(context)
        rotation = Rotation(home, ledger, self.me)
        return RunningNode(home, self.config, network, ledger, admissions, rotation, shares, Jobs(context))


def _warn(news: str) -> None:
    log.warning("%s", news)
