"""The predict command, which needs no daemon."""

import csv
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, cast

import click
from msgspec.structs import replace

from p2pnode.cli.common import json_option, list_option, tell
from p2pnode.cli.progress import ProgressBar
from p2pnode.cli.reading import predict_options
from p2pnode.data.options import ReadOptions
from p2pnode.text import spreadsheet_text

Columns = dict[str, Sequence[Any]]


def _write_csv(batches: Iterator[Columns], file: IO[str]) -> None:
    writer, as_text = csv.writer(file, lineterminator="\n"), lru_cache(1024)(spreadsheet_text)
    for number, batch in enumerate(batch for batch in batches if any(map(len, batch.values()))):
        if number == 0:
            writer.writerow(map(spreadsheet_text, batch))
        columns = (
            [as_text(cell) if isinstance(cell, str) else cell for cell in each] for each in batch.values()
        )
        writer.writerows(zip(*columns, strict=True))


def _write_json(batches: Iterator[Columns], file: IO[str]) -> None:
    rows = (
        dict(zip(batch, row, strict=True)) for batch in batches for row in zip(*batch.values(), strict=True)
    )
    file.write("[")
    for number, row in enumerate(rows):
        file.write((", " if number else "") + json.dumps(row))
    file.write("]\n")


@click.command()
@click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("file", type=click.Path())
@predict_options
@list_option("--allow-unknown", help="Predict although these columns hold no value that the model knows.")
@click.option("--id", "carried", metavar="COL", help="Copy this column, as written, beside the predictions.")
@json_option
def predict(
    model: Path,
    file: str,
    reading: ReadOptions,
    allow_unknown: tuple[str, ...] | None,
    carried: str | None,
    as_json: bool,
) -> None:
    """Predict for each row of FILE, as CSV in UTF-8 on standard output."""
    from p2pnode.data.reading.reader import read_batches
    from p2pnode.models import modelfile
    from p2pnode.models.seam import Batch, Categories

    loaded = modelfile.load(model.read_bytes())
    novelty = loaded.novelty(allow_unknown or ())
    kinds, verbatim, warnings = dict(loaded.kinds), tuple(loaded.preprocessing.verbatim), list[str]()
    if carried in kinds:
        raise click.UsageError(
            f"The model predicts from {carried!r}. Give --id a column that it does not use."
        )
    if carried:
        kinds[carried], verbatim = "category", (*verbatim, carried)

    bar = ProgressBar(f"Predicting for {file}")

    def with_id(batch: Batch) -> Columns:
        columns = loaded.predict(novelty.add(batch))
        if not carried:
            return columns
        if carried in columns:
            raise click.UsageError(f"The output has its own column {carried!r}. Use --rename on the file's.")
        ids = batch.columns[carried]
        assert isinstance(ids, Categories)
        return {carried: [ids.names[code] if code >= 0 else None for code in ids.codes.tolist()]} | columns

    outputs = map(
        with_id, read_batches(file, replace(reading, verbatim=verbatim), kinds, warnings.append, bar.advance)
    )
    # Held back until every row is read, so that a bad line never leaves half an answer.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as held:
        with bar:
            (_write_json if as_json else _write_csv)(outputs, held)
        for warning in warnings + novelty.warnings():
            tell(f"Warning: {warning}")
        held.seek(0)
        # As UTF-8, since a locale may lack a letter.
        shutil.copyfileobj(cast(IO[bytes], held.buffer), sys.stdout.buffer)
    sys.stdout.flush()  # so that a full disk is this command's error, and not one of Python's exit


commands = [predict]
