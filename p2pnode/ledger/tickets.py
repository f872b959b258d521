"""The inviter's record of its single-use invites. It holds their public keys, never their secrets."""

import secrets
import time
from pathlib import Path

from p2pnode.chain.errors import Rejected
from p2pnode.chain.signing import node_id
from p2pnode.common.database import open_database
from p2pnode.ledger.invite import SECRET_BYTES, Ticket

_MIGRATIONS = [
    """CREATE TABLE ticket (
        key BLOB PRIMARY KEY, expires REAL NOT NULL, holder BLOB, spent INTEGER NOT NULL DEFAULT 0
    )"""
]
_ASK_AGAIN = "ask for a new one, made by `p2pnode invite`"


class Tickets:
    def __init__(self, path: Path, me: bytes) -> None:
        self._db = open_database(path, _MIGRATIONS)
        self._me = me

    def issue(self, lifetime: float) -> Ticket:
        ticket = Ticket(self._me, secrets.token_bytes(SECRET_BYTES))
        self._write(
            "INSERT INTO ticket (key, expires) VALUES (?, ?)", node_id(ticket.key()), time.time() + lifetime
        )
        return ticket

    def check(self, key: bytes, applicant: bytes) -> None:
        """Raises Rejected unless this applicant may use the ticket now."""
        row = self._db.execute("SELECT expires, holder, spent FROM ticket WHERE key = ?", (key,)).fetchone()
        if row is None:
            raise Rejected(f"the inviter does not know this invite; {_ASK_AGAIN}")
        expires, holder, spent = row
        if holder not in (None, applicant):
            raise Rejected(f"this invite has already been used by another node; {_ASK_AGAIN}")
        if spent:
            raise Rejected(f"this invite is spent, and its application lapsed or was retracted; {_ASK_AGAIN}")
        if time.time() > expires:
            raise Rejected(f"this invite has expired; {_ASK_AGAIN}")

    def reserve(self, key: bytes, holder: bytes | None) -> None:
        """Keep the ticket for one node while its application is on the way to the chain, or free it."""
        self._write("UPDATE ticket SET holder = ? WHERE key = ?", holder, key)

    def spend(self, key: bytes) -> None:
        self._write("UPDATE ticket SET spent = 1 WHERE key = ?", key)

    def close(self) -> None:
        self._db.close()

    def _write(self, statement: str, *values: object) -> None:
        with self._db:
            self._db.execute(statement, values)
