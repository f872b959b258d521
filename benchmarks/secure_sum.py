"""Time one secure sum on the real path, and print a JSON line.

Each member is a process with its own encrypted channels on loopback and its own journal on disk. Members
call `Session.sum` again and again, as a job does, and a round ends when the last of them has its total.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing.sharedctypes import SynchronizedArray
from multiprocessing.synchronize import Barrier
from pathlib import Path

import numpy as np
from nacl.signing import SigningKey
from threadpoolctl import threadpool_limits

from benchmarks.common import scratch
from p2pnode import memory
from p2pnode.cohort.journal import Journal
from p2pnode.cohort.sessions import Session, SessionManager
from p2pnode.models.seam import Floats
from p2pnode.mpc.hashing import fingerprint
from p2pnode.net.limits import Timings
from p2pnode.net.network import Network

MAGNITUDE = 1
PRECISION = 52  # every bit of the inputs, and still one residue for 128 members
PATIENCE = 300
# Members are told the addresses, since the gossip of 64 nodes that connect at once swamps a small machine.
TIMINGS = Timings(gossip=3600, handshake=PATIENCE)


@dataclass(frozen=True)
class Setting:
    parties: int
    length: int
    rounds: int
    precision: int = PRECISION
    journal: bool = True

    @classmethod
    def of(cls, parties: int, length: int, precision: int = PRECISION) -> "Setting":
        """With about a second's worth of rounds."""
        rounds = max(5, min(201, 10**8 // (parties**2 * (length + 15_000))))
        return cls(parties, length, rounds | 1, precision)  # odd, so that the median is one round's time


@dataclass(frozen=True)
class Timed:
    ends: list[float]
    cpu_s: list[float]
    bytes_sent: float
    error: float


def vector(party: int, length: int) -> Floats:
    """The inputs that the peers' scripts use."""
    return np.random.default_rng(party).uniform(-1.0, 1.0, length)


class _NoJournal(Journal):
    """For comparing like with like, since the peers keep no checkpoint. A daemon always does."""

    def contribute(self, *_: object, **__: object) -> None:
        pass

    def record(self, job: bytes, step: int, result: bytearray, room: float = 0) -> bytes:
        return fingerprint(result)


class _Member:
    """Processes can only inherit a barrier and shared memory, so each one keeps them here."""

    barrier: Barrier
    ports: "SynchronizedArray[int]"

    @classmethod
    def inherit(cls, barrier: Barrier, ports: "SynchronizedArray[int]") -> None:
        cls.barrier, cls.ports = barrier, ports
        memory.prepare()  # as a daemon does
        threadpool_limits(1)

    @classmethod
    def run(
        cls, party: int, seeds: Sequence[bytes], folder: Path, settings: Sequence[Setting]
    ) -> list[Timed]:
        try:
            return asyncio.run(cls._serve(party, seeds, folder, settings))
        except BaseException:
            cls.barrier.abort()
            raise

    @classmethod
    async def _serve(
        cls, party: int, seeds: Sequence[bytes], folder: Path, settings: Sequence[Setting]
    ) -> list[Timed]:
        ids = [bytes(SigningKey(seed).verify_key) for seed in seeds]
        book = folder / f"book-{party}.db"
        network = Network(SigningKey(seeds[party]), bytes(32), book, lambda: set(ids), TIMINGS)
        manager = SessionManager(
            network, (Journal if settings[0].journal else _NoJournal)(folder / f"journal-{party}.db")
        )
        await network.start(("127.0.0.1", 0))
        cls.ports[party] = network.port or 0
        await asyncio.to_thread(cls.barrier.wait)
        for peer, port in zip(ids[:party], cls.ports[:party], strict=True):
            network.introduce(peer, [f"127.0.0.1:{port}"])
        session = manager.open(b"benchmark", ids, b"benchmark")
        try:
            async with asyncio.timeout(PATIENCE):
                while sum(link.direct for link in network.links()) < len(ids) - 1:  # noqa: ASYNC110
                    await asyncio.sleep(0.2)
            timed = [await asyncio.to_thread(cls._time, party, session, network, each) for each in settings]
            # This shows that every member got the same totals, so one of them may check the error for all.
            await asyncio.to_thread(session.finish)
            await asyncio.to_thread(cls.barrier.wait)
            return timed
        finally:
            session.close()
            await network.close()

    @classmethod
    def _time(cls, party: int, session: Session, network: Network, setting: Setting) -> Timed:
        values = vector(party, setting.length)
        marks, sent_before = [], network.bytes_sent
        for _ in range(3 + setting.rounds):  # two warm up, and the last keeps everyone at work to the end
            total = session.sum("benchmark", values, magnitude=MAGNITUDE, precision=setting.precision)
            marks.append((time.monotonic(), time.process_time()))
        cls.barrier.wait()
        sent, error = (network.bytes_sent - sent_before) / len(marks), 0.0
        if party == 0:
            truth = sum(vector(i, setting.length).astype(np.longdouble) for i in range(setting.parties))
            error = float(np.abs(total - truth).max())
        ends, cpu_s = np.array(marks[1:-1]).T
        return Timed(ends.tolist(), np.diff(cpu_s).tolist(), sent, error)


def measure(*settings: Setting) -> list[dict[str, float]]:
    """One after another, on one cohort."""
    ((parties, _),) = {(setting.parties, setting.journal) for setting in settings}
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["p2pnode.cohort.sessions", "p2pnode.net.network"])
    shared = context.Barrier(parties, timeout=PATIENCE), context.Array("i", parties)
    seeds = [os.urandom(32) for _ in range(parties)]
    with scratch() as folder, ProcessPoolExecutor(parties, context, _Member.inherit, shared) as pool:
        running = [pool.submit(_Member.run, party, seeds, folder, settings) for party in range(parties)]
        by_setting = zip(*(future.result() for future in running), strict=True)
        return list(map(_summary, settings, by_setting))


def _summary(setting: Setting, members: Sequence[Timed]) -> dict[str, float]:
    seconds = np.diff(np.max([member.ends for member in members], axis=0)).tolist()
    return {
        "parties": setting.parties,
        "length": setting.length,
        "rounds": setting.rounds,
        "median_s": statistics.median(seconds),
        "min_s": min(seconds),
        "max_s": max(seconds),
        "cpu_s_per_member": float(np.median(np.mean([member.cpu_s for member in members], axis=0))),
        "max_abs_error": members[0].error,
        "bytes_sent_per_member": round(max(member.bytes_sent for member in members)),
        "journal_included": setting.journal,
        "load_1m": round(os.getloadavg()[0], 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parties", type=int, default=3)
    parser.add_argument("--length", type=int, default=100)
    parser.add_argument("--rounds", type=int, help="default: 5 to 201, by size")
    parser.add_argument("--precision", type=int, default=PRECISION, help="bits after the point")
    parser.add_argument("--no-journal", action="store_true", help="leave the checkpoint out, as the peers do")
    args = parser.parse_args()
    if args.parties < 2 or args.length < 1 or (args.rounds is not None and args.rounds < 1):
        parser.error("at least 2 parties, 1 value and 1 round are needed")
    setting = Setting.of(args.parties, args.length, args.precision)
    (result,) = measure(replace(setting, rounds=args.rounds or setting.rounds, journal=not args.no_journal))
    print(json.dumps(result))


if __name__ == "__main__":
    main()
