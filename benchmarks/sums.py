"""The secure sum against its peers, by the width of its encoding, and by the size of the cohort."""

import json
import statistics
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks import breakdown
from benchmarks.common import Options, below, duration, print_table
from benchmarks.secure_sum import Setting, measure

SETTINGS = ((3, 100), (3, 1_000_000), (5, 100_000), (10, 100_000))
WIDTHS = ((100_000, 52), (100_000, 118), (3_000, 600))
TURNS = 3  # ours and the peers take turns, so that a slow spell of the machine does not fall on one
COHORTS = (3, 5, 10, 16, 32, 64)
LENGTHS = (100, 100_000)


def compare(options: Options) -> None:
    ours = []

    def rows() -> Iterator[Sequence[object]]:
        for parties, length in SETTINGS:
            turns = [_turn(options, parties, length) for _ in range(TURNS)]
            ours.append(result := {key: statistics.median(turn[key] for turn in turns) for key in turns[0]})
            cells: Sequence[str] = duration(result["median_s"]), "", "not run", "not run"
            if options.peers:
                flower = result["flower_s"]
                mpyc = result.get("mpyc_s") or _peer(options, "mpyc_sum.py", parties, length, 3)
                target = min(flower, mpyc) if length == 100 else flower / 5
                cells = *below(result["median_s"], target, duration), duration(flower), duration(mpyc)
            cells = *cells, duration(result["no_journal_s"])
            sent = result["bytes_sent_per_member"] / (8 * length)
            yield f"{parties}, {length:,}", *cells, f"{result['max_abs_error']:.0e}", f"{sent:.2f}"

    head = (
        "Members, values",
        "p2pnode",
        "Target",
        "Flower SecAgg+",
        "MPyC",
        "p2pnode, no journal",
        "Error",
        "Sent / vector",
    )
    print_table("One secure sum", head, rows())
    breakdown.report(ours)
    print_table("Wide encodings, three members", ("Values", "Bits", "Time"), map(_width, WIDTHS))


def scaling(options: Options) -> None:
    results: dict[tuple[int, int], dict[str, float]] = {}

    def row(parties: int) -> Sequence[object]:
        short, long = measure(*(Setting.of(parties, length) for length in LENGTHS))
        results.update({(parties, LENGTHS[0]): short, (parties, LENGTHS[1]): long})
        times = [
            duration(result[key]) for result in (short, long) for key in ("median_s", "cpu_s_per_member")
        ]
        return parties, *times, f"{long['bytes_sent_per_member'] / (8 * LENGTHS[1]):.2f}"

    head = [f"{length:,} values: {what}" for length in LENGTHS for what in ("time", "CPU a member")]
    print_table("By size of cohort", ("Members", *head, "Sent / vector"), map(row, COHORTS))
    if options.plot:
        _plot(results, options.plot)


def _turn(options: Options, parties: int, length: int) -> dict[str, float]:
    setting = Setting.of(parties, length)
    (result,) = measure(setting)
    result["no_journal_s"] = measure(replace(setting, journal=False))[0]["median_s"]
    if options.peers:
        result["flower_s"] = _peer(options, "flower_secagg.py", parties, length, 21 if length == 100 else 5)
        if length == 100:  # on long vectors MPyC takes many seconds, and sets no target
            result["mpyc_s"] = _peer(options, "mpyc_sum.py", parties, length, 101)
    return result


def _width(width: tuple[int, int]) -> Sequence[object]:
    length, precision = width
    return f"{length:,}", precision + 1, duration(measure(Setting(3, length, 15, precision))[0]["median_s"])


def _peer(options: Options, script: str, parties: int, length: int, rounds: int) -> float:
    sizes = f"--parties={parties}", f"--length={length}", f"--rounds={rounds}"
    output = subprocess.check_output([options.peers_python, options.peers / script, *sizes], text=True)
    return float(json.loads(output.splitlines()[-1])["median_s"])


def _plot(results: dict[tuple[int, int], dict[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.2), layout="constrained")
    panels = (
        ("Time, all members on one machine (ms)", "median_s", 1e3),
        ("CPU time of one member (ms)", "cpu_s_per_member", 1e3),
        ("Sent by one member (kB)", "bytes_sent_per_member", 1e-3),
    )
    for axes, (title, key, unit) in zip(figure.subplots(1, 3), panels, strict=True):
        for length in LENGTHS:
            figures = [results[parties, length][key] * unit for parties in COHORTS]
            axes.loglog(COHORTS, figures, marker="o", label=f"{length:,} values")
        axes.set_title(title, fontsize=10)
        axes.set_xlabel("Members")
        axes.set_xticks(COHORTS, map(str, COHORTS))
        axes.set_xticks([], minor=True)
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.grid(alpha=0.3)
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=110)
