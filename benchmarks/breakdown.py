"""Where one member's CPU time goes. Each part is timed alone, on as many bytes as a sum gives it."""

import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import count

from threadpoolctl import threadpool_limits

from benchmarks.common import duration, print_table, scratch
from benchmarks.secure_sum import MAGNITUDE, PRECISION, vector
from p2pnode.cohort.journal import Journal
from p2pnode.mpc.encoding import Encoding
from p2pnode.mpc.messages import cut
from p2pnode.mpc.operations import ONE_HOP_BYTES, Seat, Sum
from p2pnode.mpc.sharing import Shards, deviation_secret
from p2pnode.mpc.sodium import AEGIS, CHACHA, HAS_AES, expand
from p2pnode.net.handshake import Cipher

PARTS = "Generator", "Cipher", "Field arithmetic and encoding", "Hashes and journal"


def report(results: Sequence[Mapping[str, float]]) -> None:
    head = "Members, values", *PARTS, "Copies, sockets and threads", "All", "All / generator and cipher"
    with threadpool_limits(1):
        print_table("CPU time of one member", head, map(_row, results))


def _row(result: Mapping[str, float]) -> Sequence[str]:
    parties, length, whole = int(result["parties"]), int(result["length"]), result["cpu_s_per_member"]
    parts = _parts(parties, length, int(result["bytes_sent_per_member"]))
    times = map(duration, [*parts, whole - sum(parts), whole])
    return f"{parties}, {length:,}", *times, f"{whole / sum(parts[:2]):.1f}"


def _parts(parties: int, length: int, sent: int) -> list[float]:
    members = [os.urandom(32) for _ in range(parties)]
    seat, values, key = Seat.of(members[0], members), vector(0, length), os.urandom(32)
    encoding = Encoding(MAGNITUDE, PRECISION, parties)
    field, frames, steps = encoding.field, cut(bytes(sent)), count()
    added = length if 8 * length * (parties - 1) <= ONE_HOP_BYTES else length // parties

    def generator() -> None:
        for block in list(field.blocks(length)) * (parties - 1):
            expand(key, 8 * (block.stop - block.start), HAS_AES)

    def cipher() -> None:
        both_ends = Cipher(key, key, AEGIS if HAS_AES else CHACHA)
        for frame in frames:
            both_ends.open(both_ends.seal(frame))

    def arithmetic() -> None:
        secret = deviation_secret(
            values, encoding, seat.me, {peer: Shards(peer, HAS_AES) for peer in seat.peers}
        )
        for block in field.blocks(added):
            encoding.decode(reduce(field.add, [secret[:, block]] * parties))

    with scratch() as folder:
        journal = Journal(folder / "journal.db")
        operation, total = Sum(seat, "", values, MAGNITUDE, PRECISION), bytearray(values.data)

        def store() -> None:
            journal.contribute(key, step := next(steps), key, operation)
            journal.flush(key)
            journal.record(key, step, total)

        times = [_cpu_time(part) for part in (generator, cipher, arithmetic, store)]
        journal.close()
    times[2] -= times[0]
    return times


def _cpu_time(work: Callable[[], None]) -> float:
    times = []
    for _ in range(9):
        start = time.thread_time()
        work()
        times.append(time.thread_time() - start)
    return statistics.median(times)
