"""Run the benchmarks, or the parts named, and print their tables in Markdown."""

import argparse
import os
import platform
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import analyses, chain, crowd, fleet, heart, large, learners, private, sums
from benchmarks.common import Options, below, duration, print_table


def _chain(options: Options) -> None:
    result = chain.measure(max(100, round(10_000 * options.scale)), 400)
    rows = [
        ("Submission to finality, median", *below(result["finality_median_ms"] / 1000, 0.1, duration)),
        ("The same, 95th percentile", duration(result["finality_p95_ms"] / 1000), ""),
        (f"A newcomer syncs {result['blocks']:,} blocks", *below(result["sync_s"], 20, duration)),
    ]
    print_table(f"The chain, with {result['authorities']} authorities", ("What", "Measured", "Target"), rows)


PARTS: dict[str, Callable[[Options], None]] = {
    "sum": sums.compare,
    "members": sums.scaling,
    "heart": heart.nearby,
    "latency": heart.distant,
    "private": private.measure,
    "learners": learners.measure,
    "analyses": analyses.measure,
    "pooled": large.pooled,
    "streaming": large.streaming,
    "chain": _chain,
    "fleet": fleet.measure,
    "crowd": crowd.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    option = parser.add_argument
    option("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; default: all")
    option(
        "--data",
        type=Path,
        default=os.environ.get("P2PNODE_TEST_DATA"),
        help="the folder that has the public tables",
    )
    option("--peers", type=Path, help="the folder that has the peers' scripts")
    option(
        "--peers-python",
        default=sys.executable,
        help="the Python of an environment with Flower, MPyC and XGBoost",
    )
    option("--released", type=Path, help="a checkout of release 0.1.0, for `fleet` and `learners`")
    option("--plot", type=Path, help="where `members` saves its plot")
    option("--scale", type=float, default=1.0, help="a fraction of the large tables' rows and of the blocks")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    # An installed package has its bytecode, so no command should be timed while it compiles.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    print(f"{machine}, load {os.getloadavg()[0]:.1f} at the start.")
    for part in options.parts or PARTS:
        if part in ("heart", "latency", "private", "learners") and not options.data:
            print(f"\n`{part}` is left out: it needs --data.")
            continue
        start = time.monotonic()
        PARTS[part](options)
        print(f"[{part} took {time.monotonic() - start:.0f} s]", file=sys.stderr)


if __name__ == "__main__":
    main()
