"""The seam's Cohort: blocking calls on a worker thread, which drive the exchange and do the arithmetic."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import msgspec

from p2pnode.cohort.errors import CannotResume, CohortError, Stopped
from p2pnode.models.seam import Floats, Release
from p2pnode.mpc.exchange import Exchange, Fetched, Restart
from p2pnode.mpc.hashing import digest, fingerprint
from p2pnode.mpc.messages import Kind, Message, Pieces, Round
from p2pnode.mpc.operations import Agree, Finish, Operation, Seat, Sum, Union
from p2pnode.mpc.star import Spoke

T = TypeVar("T")


class CohortMember:
    """Subclasses carry the messages, and may keep the results."""

    def __init__(
        self, seat: Seat, binding: object, exchange: Exchange | Spoke, lock: threading.RLock
    ) -> None:
        self._seat = seat
        self._exchange = exchange
        self._changed = threading.Condition(lock)  # guards the exchange, and is never held for long
        self._closed = False
        self._transcript = self._opening = digest(
            msgspec.msgpack.encode(("p2pnode job 2", binding, seat.members))
        )

    @property
    def size(self) -> int:
        return len(self._seat.members)

    def sum(self, what: Release | str, values: Floats, *, magnitude: int, precision: int) -> Floats:
        return self._perform(Sum(self._seat, str(what), values, magnitude, precision))

    def agree(self, what: Release | str, own: Floats, accept: Callable[[Floats], bool]) -> Floats:
        return self._perform(Agree(self._seat, str(what), own, accept))

    def union(self, what: Release | str, names: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        return self._perform(Union(self._seat, str(what), names))

    def finish(self) -> None:
        """Return once every member is known to have had the same results as this one."""
        self._perform(Finish(self._seat))

    def receive(self, peer: bytes, message: Message) -> None:
        with self._changed:
            self._exchange.receive(peer, message)
            if self._exchange.ready:
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _dispatch(self) -> None:
        """Have the exchange's outgoing messages sent. Called with the lock held."""
        raise NotImplementedError

    def _commit_to(self, operation: Operation[object]) -> None:
        """Called before anything that depends on the operation's input leaves."""

    def _settle(self, operation: Operation[object], tag: bytes) -> tuple[bytearray, bytes]:
        """The result of the next step and its hash."""
        result = self._compute(operation, tag)
        self._advance()
        return result, fingerprint(result)

    def _perform(self, operation: Operation[T]) -> T:
        self._check_open()
        tag = digest(self._transcript + operation.request)
        try:
            result, result_hash = self._settle(operation, tag)
        except CannotResume:  # no fault in the job: the peers learn from the chain whether it begins again
            raise
        except CohortError as fault:
            with self._changed:
                self._exchange.stop(fault)
                self._dispatch()
            raise
        self._transcript = tag + result_hash
        return operation.read(result)

    def _compute(self, operation: Operation[object], tag: bytes) -> bytearray:
        with self._changed:
            self._exchange.begin(operation, tag)
        rounds = operation.rounds()
        try:
            reply = self._play(operation, next(rounds))
            while not isinstance(reply, Fetched):
                if isinstance(reply, Restart):
                    rounds = operation.rounds()
                    reply = self._play(operation, next(rounds))
                else:
                    reply = self._play(operation, rounds.send(reply))
            result, source = reply.result, reply.source
        except StopIteration as done:
            result, source = done.value, None
        operation.check(result, source)
        return result

    def _play(
        self, operation: Operation[object], round_: Round
    ) -> Mapping[bytes, Pieces] | Fetched | Restart:
        if round_.kind is not Kind.SHARD:  # seeds say nothing of the input
            self._commit_to(operation)
        with self._changed:
            self._check_open()
            self._exchange.start(round_)
            if self._exchange.outgoing:
                self._dispatch()
            while not self._exchange.ready:
                self._check_open()
                self._changed.wait()
            return self._exchange.take()

    def _advance(self) -> None:
        with self._changed:
            self._exchange.advance()

    def _check_open(self) -> None:
        if self._closed:
            raise Stopped
