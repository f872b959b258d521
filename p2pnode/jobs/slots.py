"""Which jobs may compute now. Every node goes by the chain's order, so none waits for another in a circle."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Claim(NamedTuple):
    started: int  # its place among all the starts on the chain
    requester: bytes
    is_stalled: Callable[[], object] = bool  # it waits for a member or a person, and so uses no slot


class Slots:
    def __init__(self, count: int) -> None:
        self.claims: list[Claim] = []  # of the jobs with work to do
        self._count = count

    @contextmanager
    def claimed(self, claim: Claim) -> Iterator[None]:
        self.claims.append(claim)
        try:
            yield
        finally:
            self.claims.remove(claim)

    def has_turn(self, claim: Claim) -> bool:
        """If one requester has filled the queue, there is one place more for another."""
        ahead = [c.requester for c in self.claims if c.started < claim.started and not c.is_stalled()]
        return len(ahead) < self._count or (len(set(ahead)) == 1 and claim.requester not in ahead)
