"""Raw rows for a model to predict, read just as a shared table is."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from p2pnode.common.names import counted
from p2pnode.data.cells import take
from p2pnode.data.limits import batch_rows
from p2pnode.data.options import Offered, ReadOptions
from p2pnode.data.reading.formats import open_source
from p2pnode.data.reading.source import Progress, Source
from p2pnode.data.reading.spellings import check_changes
from p2pnode.data.reading.table import TableReader
from p2pnode.data.reading.totals import TotalsCheck
from p2pnode.data.reading.verdict import check_numeric
from p2pnode.data.recipe import Recipe
from p2pnode.models.options import Kind
from p2pnode.models.seam import Batch


def read_batches(
    path: str,
    options: ReadOptions,
    kinds: Mapping[str, Kind],
    warn: Callable[[str], None] = lambda _: None,
    progress: Progress = lambda _: None,
) -> Iterator[Batch]:
    """A row for each row of the file that is not blank, in order. The columns carry the names in `kinds`.

    A refusal may come after the last batch, so use no result until then.
    """
    kinds = kinds or {"column 1": "category"}  # an intercept alone needs only the number of rows
    with TemporaryDirectory(prefix="p2pnode-") as scratch:
        source = open_source(path, options, Path(scratch))
        table = TableReader(
            source, Recipe(options=options, scheme=(), kinds=dict(kinds)), "which the model needs"
        )
        named = dict(zip(kinds, table.read, strict=True))
        step, totals = batch_rows(len(kinds)), TotalsCheck()
        index = blank = 0
        for chunk in table.chunks():
            for rule in table.read:
                check_changes(rule, chunk.tallies[rule.position])
                if not rule.text:
                    check_numeric(rule, chunk.tallies[rule.position], sharing=False)
            totals.add(chunk)
            blank += chunk.raw.blank_rows
            progress(chunk.raw.done)
            for start in range(0, chunk.raw.size, step):
                rows = slice(start, min(start + step, chunk.raw.size))
                columns = {name: take(chunk.columns[rule.position], rows) for name, rule in named.items()}
                yield Batch(columns, rows.stop - start, index)
                index += 1
        if blank:
            warn(
                f"The file has {counted(blank, 'blank row')} among the others, with no prediction. "
                "Take care when you paste the predictions beside it."
            )
        if totals.suspects():
            _check_totals(source, options, [rule.name for rule in table.rules.all if not rule.excluded])


def _check_totals(source: Source, options: ReadOptions, columns: list[str]) -> None:
    """Judge the last row by all the file's columns, as `share` does, and not by the model's alone."""
    kinds: dict[str, Offered] = dict.fromkeys(columns, "empty")
    totals = TotalsCheck()
    for chunk in TableReader(source, Recipe(options=options, scheme=(), kinds=kinds)).chunks():
        totals.add(chunk)
    totals.check()
