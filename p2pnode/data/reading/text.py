"""A text file as pieces of whole rows, and the rows of a piece with their line numbers."""

import csv
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO, cast

import charset_normalizer

from p2pnode.data import limits
from p2pnode.data.cells import strip
from p2pnode.data.reading.source import first_bytes, unreadable
from p2pnode.errors import UserError

_SAMPLE_BYTES = 1 << 16
_ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]


@dataclass(frozen=True)
class Row:
    line: int  # of its first cell, from 1
    cells: list[str]


@dataclass(frozen=True)
class TextPiece:
    text: str
    line: int
    done: float | None = None  # the share of the file's bytes up to its end

    def rows(self, separator: str, strict: bool = False) -> Iterator[Row]:
        """The rows that are not blank, to find the layout or name a line. No value is read from them."""
        csv.field_size_limit(len(self.text) + limits.MAX_ROW_CHARACTERS)
        lines = io.StringIO(self.text, newline="")
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=strict)
        line = self.line
        try:
            for cells in reader:
                if strip("".join(cells)):
                    yield Row(line, cells)
                line = self.line + reader.line_num
        except csv.Error:
            raise UserError(
                f"The quotes in line {line} do not pair up. Close the quote, double a quote inside a cell, "
                "or give --separator."
            ) from None

    def from_line(self, line: int) -> "TextPiece":
        lines = io.StringIO(self.text, newline="")
        for _ in range(line - self.line):
            lines.readline()
        return TextPiece(lines.read(), max(line, self.line))


@contextmanager
def _unpacked(path: str) -> Iterator[BinaryIO]:
    """The file's bytes, from inside gzip if it is packed."""
    packed = first_bytes(path).startswith(b"\x1f\x8b")
    try:
        with gzip.open(path) if packed else open(path, "rb") as file:
            yield cast(BinaryIO, file)
    except (OSError, EOFError, zlib.error) as error:
        raise unreadable(path, error) from None


def leading_bytes(path: str, count: int) -> bytes:
    with _unpacked(path) as file:
        return file.read(count)


def detect_encoding(path: str) -> str:
    found = charset_normalizer.from_bytes(_sample(path), cp_isolation=_ENCODINGS, threshold=99)
    # The library ranks by likeness to prose, and so puts others above valid UTF-8 for some tables.
    if best := min(found, key=lambda match: match.encoding != "utf_8" or "\0" in str(match), default=None):
        return best.encoding.replace("_", "-")
    raise UserError(f"{path} is not text in Unicode or cp1252. Name its encoding with --encoding.")


def _sample(path: str) -> bytes:
    """The first block that is not plain ASCII, since the first accent may come late, in whole characters."""
    with _unpacked(path) as file:
        sample = file.read(_SAMPLE_BYTES)
        while sample.isascii() and (block := file.read(_SAMPLE_BYTES)):
            sample = block
        while not sample[-4:].isascii() and len(sample) < 2 * _SAMPLE_BYTES and (more := file.read(4)):
            sample += more
    return sample


def pieces(path: str, encoding: str, scale: int = 1) -> Iterator[TextPiece]:
    line = 1
    try:
        with _unpacked(path) as data, io.TextIOWrapper(data, encoding, "surrogateescape", newline="") as file:
            while text := file.read(scale * limits.CHUNK_CHARACTERS):
                text += _rest_of_row(file, quoted=text.count('"') % 2 == 1)
                _check_decoded(text, line, encoding)
                yield TextPiece(text.lstrip("\ufeff") if line == 1 else text, line, _share_read(data))
                line += _line_ends(text)
    except LookupError:
        raise UserError(f"There is no text encoding {encoding!r}. Try utf-8, cp1251 or shift-jis.") from None
    except UnicodeError:
        raise UserError(f"{path} is not {encoding} text. Name its encoding with --encoding.") from None


def _share_read(file: BinaryIO) -> float:
    """Of the bytes on the disk, so of a packed file too."""
    return os.lseek(file.fileno(), 0, os.SEEK_CUR) / max(os.fstat(file.fileno()).st_size, 1)


def _rest_of_row(file: io.TextIOWrapper, quoted: bool) -> str:
    """Up to a line end outside quotes. A lone inch mark never closes, so the search is bounded."""
    lines, length = [], 0
    while length < limits.MAX_ROW_CHARACTERS and (line := file.readline(limits.MAX_ROW_CHARACTERS)):
        if len(line) == limits.MAX_ROW_CHARACTERS:
            raise UserError(f"A line has over {len(line):,} characters, which is the limit. Is this a table?")
        lines.append(line)
        length += len(line)
        quoted ^= line.count('"') % 2 == 1
        if not quoted:
            break
    return "".join(lines)


def _line_ends(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def _check_decoded(text: str, line: int, encoding: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        line += _line_ends(text[: error.start])
        raise UserError(f"Line {line} is not {encoding} text. Name the encoding with --encoding.") from None
