"""Who may use the console: single-use codes, which the owner's token buys, and the sessions they open."""

import secrets
import time
from collections.abc import Callable

from nacl.hashlib import blake2b

CODE_SECONDS = 300
SESSION_SECONDS = 12 * 3600
MAX_PASSES = 64  # of each kind; the oldest gives way


class Passes:
    """Secrets that expire. Only their hashes are kept, so that looking one up tells nothing by its timing."""

    def __init__(self, seconds: float, clock: Callable[[], float] = time.time) -> None:
        self._seconds, self._clock = seconds, clock  # the wall clock, which goes on while a laptop sleeps
        self._expiry: dict[bytes, float] = {}

    def issue(self) -> str:
        if len(self._expiry) >= MAX_PASSES:
            del self._expiry[next(iter(self._expiry))]
        secret = secrets.token_urlsafe(24)
        self._expiry[_key(secret)] = self._clock() + self._seconds
        return secret

    def holds(self, secret: str) -> bool:
        return self._clock() < self._expiry.get(_key(secret), 0)

    def spend(self, secret: str) -> bool:
        """Whether it was good. It is not any more."""
        return self._clock() < self._expiry.pop(_key(secret), 0)


def _key(secret: str) -> bytes:
    return blake2b(secret.encode(errors="replace")).digest()
