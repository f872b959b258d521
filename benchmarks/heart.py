"""The heart job on four running daemons: its time and memory, an idle daemon's cost, and a long link."""

import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from benchmarks.common import Options, below, duration, print_table, scratch
from benchmarks.daemons import (
    SETTLE_SECONDS,
    idle_memory,
    megabytes,
    peak_memory,
    process_of,
    share,
    train,
    typed,
)
from benchmarks.delay import ROUND_TRIP, far_apart
from p2pnode.cohort.journal import Journal
from p2pnode.demo.consortium import Consortium, Daemon
from p2pnode.jobs.messages import session_id

SITES = "cleveland", "hungarian", "switzerland", "va"
IDLE_SECONDS = 20


def nearby(options: Options) -> None:
    with scratch() as folder, Consortium(folder) as consortium:
        daemons = consortium.add(*SITES)
        _share(daemons, options.data)
        print_table("The heart job and an idle daemon", ("What", "Measured", "Target"), _nearby(daemons))


def distant(options: Options) -> None:
    with scratch() as folder, far_apart(folder, SITES) as daemons:
        _share(daemons, options.data)
        train(daemons, "heart", "disease")  # loads what a first job loads
        head = "Solver", "Rounds", "Sums", "Other steps", "Time", "In round trips"
        rows = (_distant(daemons, solver) for solver in ("newton", "lbfgs", "local-gd"))
        print_table(f"The heart job with a round trip of {duration(ROUND_TRIP)}", head, rows)


def _share(daemons: Sequence[Daemon], data: Path) -> None:
    for daemon in daemons:
        train_file, test_file = (data / "heart" / f"{daemon.name}-{part}.csv" for part in ("train", "test"))
        share(daemon, "heart", train_file, "--test", test_file)


def _nearby(daemons: Sequence[Daemon]) -> Iterator[Sequence[str]]:
    processes = [process_of(daemon) for daemon in daemons]

    def used() -> list[tuple[float, int]]:
        return [(sum(process.cpu_times()[:2]), process.io_counters().write_bytes) for process in processes]

    time.sleep(SETTLE_SECONDS)
    before = used()
    time.sleep(IDLE_SECONDS)
    cpu, written = (max(b[i] - a[i] for a, b in zip(before, used(), strict=True)) for i in (0, 1))
    yield "Idle daemon, resident", *idle_memory(daemons)
    yield f"Idle daemon, CPU over {IDLE_SECONDS} s", f"{cpu / IDLE_SECONDS:.2%} of a core", ""
    yield f"Idle daemon, written in {IDLE_SECONDS} s", f"{written:,} bytes", ""
    first, *later = (train(daemons, "heart", "disease")[0] for _ in range(6))
    yield "`train`, the daemons' first job", *below(first, 2, duration)
    yield "`train`, median of the next five", *below(statistics.median(later), 2, duration)
    paced = statistics.median(_after_a_pause(daemons) for _ in range(5))
    yield (
        f"`train`, median of five that each follow a pause of {SETTLE_SECONDS} s",
        *below(paced, 2, duration),
    )
    with peak_memory(daemons[0], every=0.005) as peak:  # a job of its own, since watching takes time
        train(daemons, "heart", "disease")
    yield "Peak resident, with the job's process", *below(peak.size, 150e6, megabytes)
    yield "Idle again, resident", *idle_memory(daemons)
    for command in "status", "--help":
        seconds = statistics.median(typed(daemons[0], command)[0] for _ in range(7))
        yield f"`{command}`", *below(seconds, 0.3, duration)


def _after_a_pause(daemons: Sequence[Daemon]) -> float:
    """Long enough that every daemon must start a new process for the job."""
    time.sleep(SETTLE_SECONDS)
    return train(daemons, "heart", "disease")[0]


def _distant(daemons: Sequence[Daemon], solver: str) -> Sequence[object]:
    seconds, result = train(daemons, "heart", "disease", "--solver", solver)
    with closing(Journal(daemons[-1].home.journal_db, read_only=True)) as journal:
        steps = Counter(
            step.operation for step in journal.released(session_id(bytes.fromhex(result["job"]), 1))
        )
    counts = result["rounds"], steps["sum"], steps.total() - steps["sum"]
    return f"`{solver}`", *counts, duration(seconds), f"{seconds / ROUND_TRIP:.0f}"
