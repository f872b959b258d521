"""What the benchmarks share: their options, a scratch folder and Markdown tables."""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

Options = argparse.Namespace


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder on disk. /tmp is often in memory, where flushing costs nothing."""
    with tempfile.TemporaryDirectory(prefix="p2pnode-", dir=os.environ.get("TMPDIR", "/var/tmp")) as folder:
        yield Path(folder)


def print_table(title: str, head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Each row is printed as it is measured."""
    print(f"\n### {title}\n\n| {' | '.join(head)} |\n|{'---|' * len(head)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s"
    return f"{1000 * seconds:.1f} ms" if seconds < 0.02 else f"{1000 * seconds:.0f} ms"


def below(figure: float, target: float, show: Callable[[float], str]) -> tuple[str, str]:
    """A figure, and how it stands against its target."""
    verdict = "met" if figure < target else f"**missed** by {figure / target - 1:.0%}"
    return show(figure), f"under {show(target)}: {verdict}"
