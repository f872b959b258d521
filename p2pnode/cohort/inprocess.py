"""A whole cohort in one process: a thread for each member, the real secure sum, and no sockets."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from p2pnode.cohort.errors import Stopped
from p2pnode.cohort.member import CohortMember
from p2pnode.models.seam import Cohort
from p2pnode.mpc.errors import PeerStopped
from p2pnode.mpc.exchange import Exchange
from p2pnode.mpc.operations import Seat

T = TypeVar("T")


class _Neighbour(CohortMember):
    def __init__(self, seat: Seat, cohort: dict[bytes, "_Neighbour"], lock: threading.RLock) -> None:
        super().__init__(seat, None, Exchange(seat, 0), lock)
        self._cohort = cohort
        for peer in seat.peers:
            self._exchange.greet(peer)

    def _dispatch(self) -> None:
        # All members share one lock, so messages arrive in the order in which they were made.
        senders = [self]
        while senders:
            sender = senders.pop()
            outgoing, sender._exchange.outgoing = sender._exchange.outgoing, []
            for peer, message in outgoing:
                self._cohort[peer].receive(sender._seat.me, message)
                senders.append(self._cohort[peer])


def run_together(n_members: int, algorithm: Callable[[int, Cohort], T]) -> list[T]:
    """Run `algorithm(index, cohort)` for each member. The first exception stops all and is raised."""
    ids = [index.to_bytes(32) for index in range(n_members)]
    lock = threading.RLock()
    cohort: dict[bytes, _Neighbour] = {}
    cohort.update({me: _Neighbour(Seat.of(me, ids), cohort, lock) for me in ids})
    failures: list[BaseException] = []

    def stop_all() -> None:
        for member in cohort.values():
            member.close()

    def run(index: int) -> T:
        member = cohort[ids[index]]
        try:
            result = algorithm(index, member)
            member.finish()
        except BaseException as error:
            failures.append(error)
            stop_all()
            raise
        return result

    if n_members == 1:
        return [run(0)]
    with ThreadPoolExecutor(n_members, "member") as pool:
        try:
            futures = [pool.submit(run, index) for index in range(n_members)]
            for future in futures:
                future.exception()
        finally:
            stop_all()  # so that Ctrl-C does not wait for the fit
    if failures:
        raise min(failures, key=_is_echo)
    return [future.result() for future in futures]


def _is_echo(error: BaseException) -> bool:
    return isinstance(error, Stopped | PeerStopped)
