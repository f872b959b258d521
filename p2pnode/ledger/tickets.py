"""The inviter's record of its single-use invites. It holds their public keys, never their secrets."""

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
_ASK_AGAIN = "ask for a new one, made by `p2pnode invite`"


class Tickets:
    def __init__(self, path: Path, me: bytes) -> None:
        self._db = open_database(path, MIGRATIONS)
        self._me = me

    def issue(self, lifetime: float) -> Ticket:
        ticket = Ticket(self._me, secrets.token_bytes(SECRET_BYTES))
        with self._db.transaction():
            self._db.put("ticket", node_id(ticket.key()), time.time() + lifetime, None, 0)
        return ticket

    def check(self, key: bytes, applicant: bytes) -> None:
        """Raises Rejected unless this applicant may use the ticket now."""
        row = self._db.row("ticket", "WHERE key = ?", key)
        if row is None:
            raise Rejected(f"the inviter does not know this invite; {_ASK_AGAIN}")
        _, expires, holder, spent = row
        if holder not in (None, applicant):
            raise Rejected(f"this invite has already been used by another node; {_ASK_AGAIN}")
        if spent:
            raise Rejected(f"this invite is spent, and its application lapsed or was retracted; {_ASK_AGAIN}")
        if time.time() > expires:
            raise Rejected(f"this invite has expired; {_ASK_AGAIN}")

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
