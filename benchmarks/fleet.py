"""One owner's devices behind one relay, as real daemons."""

import json
import os
import signal
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.common import Options, below, duration, print_table, scratch
from benchmarks.daemons import typed
from p2pnode.demo.consortium import Consortium, Daemon

ROWS, COLUMNS = 200, 5
PAUSE_SECONDS = 8  # between jobs, as between nights
RUNS = 3


class _Device(Daemon):
    """Runs the p2pnode in another folder, if one is given."""

    source: Path | None = None

    def command(self, *arguments: object) -> list[str]:
        path = ["env", f"PYTHONPATH={self.source}"] if self.source else []
        return [*path, *super().command(*arguments)]


def readings(device: int) -> str:
    random = np.random.default_rng(device)
    x = random.normal(device % 3, 1, (ROWS, COLUMNS))
    fault = x @ np.linspace(-1, 1, COLUMNS) + random.logistic(size=ROWS) > 0
    lines = (",".join(f"{each:.4f}" for each in row) + f",{int(y)}" for row, y in zip(x, fault, strict=True))
    return "\n".join([",".join([*(f"x{at}" for at in range(COLUMNS)), "fault"]), *lines, ""])


@contextmanager
def fleet(size: int, source: Path | None = None) -> Iterator[list[Daemon]]:
    """The hub comes first. No other listens."""
    with scratch() as folder, Consortium(folder) as network, ThreadPoolExecutor(4) as pool:

        def start(number: int) -> None:
            device = _Device(folder / f"d{number}", f"d{number}")
            device.source = source
            joining = ("--no-listen", "--join", network.daemons[0].client.call("invite")) if number else ()
            network.daemons.append(device)
            device.launch("--name", device.name, *(joining or ("--listen", "127.0.0.1:0"))).ready()
            (file := folder / f"{number}.csv").write_text(readings(number))
            typed(device, "share", file, "--as", "readings", "--same-owner", "members")

        start(0)
        list(pool.map(start, range(1, size)))
        yield network.daemons


def night(hub: Daemon, present: int) -> float:
    """The seconds that a logistic regression takes, with at least half the devices."""
    options = "--min-parties", present // 2, "--deadline", 60, "--json"
    seconds, output = typed(hub, "train", "readings", "--label", "fault", "--model", "logistic", *options)
    if len(json.loads(output)["members"]) != present:
        raise SystemExit("A device that was up is not in the result, so the time means nothing.")
    return seconds


def _nights(devices: Sequence[Daemon], present: int, runs: int) -> float:
    times = []
    for _ in range(runs):
        time.sleep(PAUSE_SECONDS)
        times.append(night(devices[0], present))
    return statistics.median(times)


def _whole_and_depleted(size: int, source: Path | None, runs: int) -> tuple[float, float]:
    with fleet(size, source) as devices:
        whole = _nights(devices, size, RUNS)
        for device in devices[-(size // 5) :]:
            device.stop(signal.SIGKILL)
        return whole, _nights(devices, size - size // 5, runs)


def measure(options: Options) -> None:
    def rows() -> Iterator[tuple[str, str, str]]:
        small, large = (max(round(size * options.scale), 6) for size in (48, 128))
        whole, depleted = _whole_and_depleted(small, None, RUNS)
        if options.released:
            before = _whole_and_depleted(small, options.released.resolve(), 1)
            yield f"{small} daemons, release 0.1.0", duration(before[0]), ""
            yield "The same, with a fifth off", duration(before[1]), ""
            yield f"{small} daemons", *below(whole, before[0] / 4, duration)
        else:
            yield f"{small} daemons", duration(whole), ""
        yield "The same, with a fifth off", *below(depleted, whole, duration)
        with fleet(large) as devices:
            yield f"{large} daemons", *below(_nights(devices, large, RUNS), 3 * whole, duration)

    print_table(
        f"A fleet's logistic regression, on {os.cpu_count()} cores", ("What", "Median", "Target"), rows()
    )
