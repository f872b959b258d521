"""SPSS, Stata and SAS files, which pyreadstat reads in ranges of rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from p2pnode.data.cells import DAY_SECONDS, Column, factorise, spell, strip
from p2pnode.data.limits import chunk_rows
from p2pnode.data.options import ReadOptions
from p2pnode.data.reading.source import Chunk, FileColumn, Source, Wanted, needs_extra, unreadable
from p2pnode.errors import UserError
from p2pnode.models.preprocessing.arrays import as_doubles

_TIME = re.compile(r"([DM]?TIME|HHMM|MMSS)[\d.]*")  # the formats of SPSS and SAS for a length of time


@dataclass(frozen=True)
class StatFormat:
    name: str
    reader: str  # pyreadstat's function
    signature: bytes  # a pattern for the first bytes


STAT_FORMATS = (
    StatFormat("SPSS", "read_sav", rb"\$FL[23]"),
    StatFormat("SPSS", "read_por", rb".{40}ASCII SPSS PORT FILE|.{456,480}SPSSPORT"),
    StatFormat("Stata", "read_dta", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01"),
    StatFormat("SAS", "read_xport", rb"HEADER RECORD\*{7}LIB"),
    StatFormat("SAS", "read_sas7bdat", rb"\0{12}\xc2\xea\x81\x60"),
)


def open_statistical(path: str, kind: StatFormat, options: ReadOptions) -> Source:
    """Values that the file declares missing are missing. A labelled value comes as its code."""
    read = partial(_read, path, kind, options.encoding)
    _, about = read(metadataonly=True)
    names: list[str] = about.column_names
    types = [about.readstat_variable_types[name] for name in names]
    formats = [about.original_variable_types.get(name) or "" for name in names]
    times = {name for name, form in zip(names, formats, strict=True) if _TIME.fullmatch(form)}
    step = chunk_rows(len(names))

    def chunks(wanted: dict[int, Wanted]) -> Iterator[Chunk]:
        for start in count(0, step):
            rows = partial(read, row_offset=start, row_limit=step)
            cells, _ = rows(usecols=[names[i] for i in wanted])
            if not (size := len(next(iter(cells.values()), ()))):
                return
            if spans := sorted(times & cells.keys()):  # as times of day they would lose their whole days
                seconds, _ = rows(usecols=spans, disable_datetime_conversion=True)
                cells |= {name: np.array(seconds[name], float) / DAY_SECONDS for name in spans}
            columns = {i: _column(cells.pop(names[i]), types[i]) for i in wanted}
            done = (start + size) / about.number_rows if about.number_rows else None
            yield Chunk(columns, size, partial(_where, start), done=done)
            if size < step:
                return

    columns = []
    for name, stored in zip(names, types, strict=True):
        labels = _labels(about.variable_value_labels.get(name, {}), stored)
        mark = (options.decimal or "") if stored == "string" else ""
        columns.append(FileColumn(name=name, mark=mark, labels=labels, order=list(labels)))
    return Source(columns=columns, read_as=kind.name, chunks=chunks)


def _read(path: str, kind: StatFormat, encoding: str | None, **what: Any) -> tuple[dict[str, Any], Any]:
    try:
        import pyreadstat
    except ImportError:
        raise needs_extra(f"{path} is a file of {kind.name}. To read it, the node", "stats") from None
    if encoding and kind.reader != "read_por":
        what["encoding"] = encoding
    try:
        cells, about = getattr(pyreadstat, kind.reader)(path, output_format="dict", **what)
    except Exception as error:  # what pyreadstat raises on a bad file has no narrower base
        if isinstance(error, UnicodeError) or "encoding" in str(error):
            raise UserError(f"Cannot decode the text in {path}. Name its encoding with --encoding.") from None
        raise unreadable(path, error) from None
    return cells, about


def _labels(declared: dict[Any, str], stored: str) -> dict[str, str]:
    """In the order of their codes. Stata may also label its missing values, .a to .z."""
    if stored == "string":
        return {strip(str(code)): strip(label) for code, label in sorted(declared.items()) if strip(label)}
    codes = sorted(code for code in declared if not isinstance(code, str))
    return {spell(code): label for code in codes if (label := strip(declared[code]))}


def _column(cells: Sequence[Any], stored: str) -> Column:
    first = next((cell for cell in cells if cell is not None and cell == cell), 0.0)
    if isinstance(first, int | float):
        values = as_doubles(np.array(cells, np.float32 if stored == "float" else np.float64))
        if not np.isinf(values).any():  # else it goes as text, to be refused with its row
            return values
    return factorise("" if cell is None or cell != cell else str(cell) for cell in cells)


def _where(start: int, row: int) -> str:
    return f"row {start + row + 1}"
