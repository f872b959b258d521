"""What every file format gives: named columns in chunks of bounded size."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from p2pnode.common.names import install_advice
from p2pnode.data.cells import Column
from p2pnode.errors import UserError

# How to read a column. Under "either", numbers with a leading zero come as text, since they may be codes.
Wanted = Literal["text", "number", "either"]
Progress = Callable[[float | None], None]  # is told each chunk's `done`


@dataclass(frozen=True)
class Chunk:
    columns: dict[int, Column]  # by position: numbers if all cells are plain ones or missing, else text
    size: int
    where: Callable[[int], str]  # a row's place in the file, such as "line 7"
    last_row: Sequence[str] = ()  # all its cells, in a file that people edit and so may end in totals
    blank_rows: int = 0  # that were skipped between its rows
    ended: bool = False  # it is text, and its last line has a line end
    done: float | None = None  # the share of the file that has been read, if its length is known


@dataclass(frozen=True, kw_only=True)
class FileColumn:
    """What the file says of a column."""

    name: str  # "" where it gives none
    mark: str = ""  # the decimal mark, or "" if it has shown none
    doubted: str = ""  # the marks that leave a cell such as 1,234 with two readings here
    labels: Mapping[str, str] = field(default_factory=dict)  # of values, by their spelling
    order: Sequence[str] = ()  # the values of an ordered category


@dataclass(frozen=True, kw_only=True)
class Source:
    columns: list[FileColumn]
    read_as: str
    # Takes the positions to read. The caller may drop some, or want them otherwise, between chunks.
    chunks: Callable[[dict[int, Wanted]], Iterator[Chunk]]
    notes: list[str] = field(default_factory=list)


def unreadable(path: str, error: Exception) -> UserError:
    cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error).partition("\n")[0]
    return UserError(f"Cannot read {path}: {cause.rstrip('.')}. Check the file, or export it again.")


def needs_extra(what: str, extra: str) -> UserError:
    return UserError(f"{what} needs the extra '{extra}'. {install_advice(extra)}")


def first_bytes(path: str, count: int = 4) -> bytes:
    if os.path.exists(path) and not os.path.isfile(path):
        raise UserError(f"{path} is a folder, pipe or device. Name a file.")
    try:
        with open(path, "rb") as file:
            return file.read(count)
    except OSError as error:
        raise unreadable(path, error) from None
