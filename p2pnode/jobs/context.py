"""What the jobs on one node have in common."""

import asyncio
from dataclasses import dataclass, field

from p2pnode.chain.contracts.budgets import RULES
from p2pnode.chain.contracts.members import CHARTER, name_of
from p2pnode.chain.contracts.succession import current_key
from p2pnode.cohort.journal import Journal
from p2pnode.cohort.sessions import SessionManager
from p2pnode.config import Config
from p2pnode.jobs.changes import Changes
from p2pnode.jobs.hook import ApprovalHook
from p2pnode.jobs.processes import JobProcesses
from p2pnode.jobs.records import Records
from p2pnode.jobs.sharing import Shares
from p2pnode.jobs.slots import Slots
from p2pnode.ledger.ledger import Ledger
from p2pnode.net.transport import Transport


@dataclass(frozen=True)
class Context:
    config: Config
    secret: bytes
    transport: Transport
    ledger: Ledger
    sessions: SessionManager
    journal: Journal
    records: Records
    shares: Shares
    hook: ApprovalHook
    processes: JobProcesses
    slots: Slots
    changes: Changes = field(default_factory=Changes)
    # Held from checking what a job would expose until recording it, so that two jobs cannot both be first.
    serving: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def me(self) -> bytes:
        return self.transport.me

    @property
    def own_name(self) -> str:
        return self.name(self.me)

    @property
    def has_current_rules(self) -> bool:
        return CHARTER.require(self.ledger.state).rules >= RULES

    def name(self, member: bytes) -> str:
        return name_of(self.ledger.state, member)

    def blocked(self) -> frozenset[bytes]:
        keys = self.records.setting("blocked", frozenset[bytes]) or ()
        return frozenset(current_key(self.ledger.state, key) for key in keys)
