"""The inviter's record of its invites, with a row for each use. It holds public keys, never secrets."""

import secrets
import time
from pathlib import Path

from p2pnode.chain.errors import Rejected
from p2pnode.chain.signing import node_id
from p2pnode.common.database import open_database, with_checksums
from p2pnode.ledger.invite import SECRET_BYTES, Ticket

MIGRATIONS = [
    """CREATE TABLE ticket (
        key BLOB PRIMARY KEY, expires REAL NOT NULL, holder BLOB, spent INTEGER NOT NULL DEFAULT 0
    )""",
    with_checksums("ticket"),
]
MAX_USES = 1_000
_ASK_AGAIN = "ask for a new one, made by `p2pnode invite`"


class Tickets:
    def __init__(self, path: Path, me: bytes) -> None:
        self._db = open_database(path, MIGRATIONS)
        self._me = me

    def issue(self, lifetime: float, uses: int = 1) -> Ticket:
        ticket = Ticket(self._me, secrets.token_bytes(SECRET_BYTES))
        key, expires = node_id(ticket.key()), time.time() + lifetime
        with self._db.transaction():
            for use in range(uses):
                self._db.put("ticket", key + (use.to_bytes(2) if use else b""), expires, None, 0)
        return ticket

    def check(self, key: bytes, applicant: bytes) -> bytes:
        """The key of the use that this applicant may have now, or raises Rejected."""
        uses = self._db.rows("ticket", "WHERE key BETWEEN ? AND ?", key, key + MAX_USES.to_bytes(2))
        if not uses:
            raise Rejected(f"the inviter does not know this invite; {_ASK_AGAIN}")
        use, expires, holder, spent = min(uses, key=lambda row: (row[2] != applicant, row[2] is not None))
        if holder not in (None, applicant):
            others = f"{len(uses)} other nodes" if uses[1:] else "another node"
            raise Rejected(f"this invite has already been used by {others}; {_ASK_AGAIN}")
        if spent:
            raise Rejected(f"this invite is spent, and its application lapsed or was retracted; {_ASK_AGAIN}")
        if time.time() > expires:
            raise Rejected(f"this invite has expired; {_ASK_AGAIN}")
        return bytes(use)

    def reserve(self, key: bytes, holder: bytes | None) -> None:
        """Keep the ticket for one node while its application is on the way to the chain, or free it."""
        with self._db.transaction():
            for _, expires, _, spent in self._db.rows("ticket", "WHERE key = ?", key):
                self._db.put("ticket", key, expires, holder, spent)

    def spend(self, key: bytes) -> None:
        with self._db.transaction():
            for _, expires, holder, _ in self._db.rows("ticket", "WHERE key = ?", key):
                self._db.put("ticket", key, expires, holder, 1)

    def close(self) -> None:
        self._db.close()
