"""A text file as pieces of whole rows, and the rows of a piece with their line numbers."""

import csv
import gzip
import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, cast

import charset_normalizer

from p2pnode.data import limits
from p2pnode.data.cells import strip
from p2pnode.data.reading.source import first_bytes, unreadable
from p2pnode.errors import UserError

_SAMPLE_BYTES = 1 << 16
_DAMAGE = (OSError, EOFError, zlib.error)


@dataclass(frozen=True)
class Row:
    line: int  # of its first cell, from 1
    cells: list[str]


@dataclass(frozen=True)
class TextPiece:
    text: str
    line: int

    def rows(self, separator: str, strict: bool = False) -> Iterator[Row]:
        """The rows that are not blank. Slower than DuckDB, but it knows the lines."""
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
                f"The quotes in line {line} do not pair up. Close the quote, or double a quote inside a cell."
            ) from None

    def from_line(self, line: int) -> "TextPiece":
        lines = io.StringIO(self.text, newline="")
        for _ in range(line - self.line):
            lines.readline()
        return TextPiece(lines.read(), max(line, self.line))


def _open(path: str) -> BinaryIO:
    packed = first_bytes(path).startswith(b"\x1f\x8b")
    return cast(BinaryIO, gzip.open(path)) if packed else open(path, "rb")


def detect_encoding(path: str) -> str:
    try:
        with _open(path) as file:
            sample = file.read(_SAMPLE_BYTES)
            wide = sample.count(0) > len(sample) / 10
            while not wide and sample and sample.isascii():  # the first accent may come late
                sample = file.read(_SAMPLE_BYTES)
            sample += b"" if wide else file.readline(limits.MAX_ROW_CHARACTERS)
    except _DAMAGE as error:
        raise unreadable(path, error) from None
    # One at a time: offered both, the library may prefer cp1252 for valid UTF-8.
    for allowed in ([] if wide else [["utf_8"], ["cp1252"]]) + [["utf_16", "utf_16_le", "utf_16_be"]]:
        if match := charset_normalizer.from_bytes(sample, cp_isolation=allowed, threshold=99).best():
            return match.encoding.replace("_", "-")
    raise UserError(f"{path} is not text in UTF-8, UTF-16 or cp1252. Name its encoding with --encoding.")


def pieces(path: str, encoding: str, scale: int = 1) -> Iterator[TextPiece]:
    line = 1
    try:
        with io.TextIOWrapper(_open(path), encoding, errors="surrogateescape", newline="") as file:
            while text := file.read(scale * limits.CHUNK_CHARACTERS):
                text += _rest_of_row(file, quoted=text.count('"') % 2 == 1)
                _check_decoded(text, line, encoding)
                yield TextPiece(text.lstrip("\ufeff") if line == 1 else text, line)
                line += _line_ends(text)
    except LookupError:
        raise UserError(f"There is no text encoding {encoding!r}. Try utf-8, cp1251 or shift-jis.") from None
    except UnicodeError:
        raise UserError(f"{path} is not {encoding} text. Name its encoding with --encoding.") from None
    except _DAMAGE as error:
        raise unreadable(path, error) from None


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
