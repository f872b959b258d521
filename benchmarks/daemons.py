"""Typing commands at real daemons, and watching their memory."""

import json
import re
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.common import below
from p2pnode.demo.consortium import Daemon

SETTLE_SECONDS = 3  # after which a daemon counts as idle


def typed(daemon: Daemon, *arguments: object) -> tuple[float, str]:
    """How long a command takes, from the start of its process to the end, and what it prints."""
    start = time.perf_counter()
    done = subprocess.run(
        daemon.command(*arguments), stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(f"`p2pnode {arguments[0]}` failed:\n{done.stderr[-2000:]}")
    return time.perf_counter() - start, done.stdout


def share(daemon: Daemon, name: str, file: Path, *options: object) -> float:
    return typed(daemon, "share", file, "--as", name, "--trust-exact", "members", *options)[0]


def train(cohort: Sequence[Daemon], table: str, label: str, *options: object) -> tuple[float, dict[str, Any]]:
    """A logistic regression, asked for by the member that shared last, since it has seen every offer."""
    study = "--label", label, "--model", "logistic", "--parties", len(cohort)
    seconds, output = typed(cohort[-1], "train", table, *study, "--json", *options)
    result = json.loads(output)
    if not result["converged"]:
        raise SystemExit("The fit did not converge, so its time means nothing.")
    return seconds, result


def process_of(daemon: Daemon) -> psutil.Process:
    assert daemon.process
    return psutil.Process(daemon.process.pid)


def high_water_mark(process: psutil.Process) -> int:
    """The most bytes that were ever resident, from Linux's own record."""
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return 1024 * int(kilobytes)


def megabytes(size: float) -> str:
    return f"{size / 1e6:.0f} MB"


def idle_memory(daemons: Sequence[Daemon]) -> tuple[str, str]:
    """What the largest of these holds once they have settled, and how that stands against its target."""
    time.sleep(SETTLE_SECONDS)
    return below(max(process_of(daemon).memory_info().rss for daemon in daemons), 70e6, megabytes)


def _started_children(process: psutil.Process) -> list[psutil.Process]:
    """Until it runs its own program, a child shares its parent's memory."""
    return [child for child in process.children(recursive=True) if child.cmdline() != process.cmdline()]


@dataclass
class Peak:
    size: int = 0


@contextmanager
def peak_memory(daemon: Daemon, every: float = 0.1) -> Iterator[Peak]:
    """The daemon's highest resident memory, with that of the children that read and compute for it."""
    process, peak, done = process_of(daemon), Peak(), threading.Event()

    def watch() -> None:
        while not done.wait(every):
            with suppress(psutil.NoSuchProcess, OSError, ValueError):  # a child has just ended
                children = sum(map(high_water_mark, _started_children(process)))
                peak.size = max(peak.size, process.memory_info().rss + children)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()
    peak.size = max(peak.size, high_water_mark(process))
