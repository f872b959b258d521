"""The words of a filter or a formula, and errors that point at one."""

import math
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

from p2pnode.models.errors import ModelError

MAX_LENGTH = 4_000  # characters
MAX_DEPTH = 24  # of brackets, and of operations on one another's results
KEYWORDS = frozenset({"and", "or", "not", "in", "is"})

_SHOWN = 50  # characters on either side of a mistake
NAME = r"[^\W\d][\w.]*"
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    rf"|(?P<name>{NAME})|`(?P<column>[^`]*)`|(?P<text>'[^']*'|\"[^\"]*\")"
    r"|(?P<sign>\*\*|[<>=!]=|[-+*/^<>()\[\],:~|.])|\s+"
)
_INSTEAD = {
    "=": "write == to compare",
    "&": "write 'and' in place of &",
    "!": "write 'not' in place of !, or != to compare",
    **dict.fromkeys("'\"`", "this quote is never closed"),
    **dict.fromkeys("‘’“”", "use straight quotes"),
}


class Token(NamedTuple):
    kind: str  # number, name, column (in backticks), text, sign or end
    text: str
    place: int

    @property
    def word(self) -> str:
        """A sign, or a name as a keyword would be spelt."""
        return self.text.lower() if self.kind in ("sign", "name") else ""


class Tokens:
    """`subject` names the text in messages, as in "The filter"."""

    def __init__(self, subject: str, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise ModelError(f"{subject} has {len(text):,} characters, and the limit is {MAX_LENGTH:,}.")
        self.subject, self.source = subject, text
        self._tokens, self._next, self._depth = list(self._split()), 0, 0

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._next + ahead, len(self._tokens) - 1)]

    def pop(self) -> Token:
        token, self._next = self.peek(), self._next + 1
        return token

    def take(self, *words: str) -> str:
        """The next word, if it is one of these."""
        return self.pop().word if self.peek().word in words else ""

    def expect(self, word: str, why: str = "") -> None:
        if not self.take(word):
            self.fail(why or f"'{word}' is missing here")

    def finish(self, expected: str) -> None:
        if (token := self.peek()).kind != "end":
            self.fail("this bracket was never opened" if token.word == ")" else f"{expected} is missing here")

    @contextmanager
    def deeper(self) -> Iterator[None]:
        self._depth += 1
        self.check_depth(self._depth)
        yield
        self._depth -= 1

    def check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            self.fail(f"it is nested over {MAX_DEPTH} deep")

    def fail(self, why: str, token: Token | None = None) -> NoReturn:
        place = (token or self.peek()).place
        before, after = self.source[max(place - _SHOWN, 0) : place], self.source[place:][:_SHOWN]
        line = "".join(char if char.isprintable() else " " for char in before + after)
        indent = sum(map(_width, line[: len(before)]))
        stop = "" if why.endswith((".", "?")) else "."
        raise ModelError(f"{self.subject} cannot be used: {why}{stop}\n  {line}\n  {' ' * indent}^")

    def _split(self) -> Iterator[Token]:
        place = 0
        while place < len(self.source):
            if (found := _TOKEN.match(self.source, place)) is None:
                char = self.source[place]
                self.fail(_INSTEAD.get(char, f"{char!r} has no meaning here"), Token("sign", char, place))
            if kind := found.lastgroup:
                token = Token(kind, found[kind][1:-1] if kind == "text" else found[kind], place)
                if kind == "number" and math.isinf(float(token.text)):
                    self.fail("this number is too large", token)
                if not " ".join(token.text.split()).isprintable():
                    self.fail("this holds a character that cannot be shown", token)
                yield token
            place = found.end()
        yield Token("end", "", len(self.source.rstrip()))


def names_in(text: str) -> list[str]:
    """All that may name a column, whether or not the text can be parsed."""
    return [each["name"] or each["column"] or "" for each in _TOKEN.finditer(text[:MAX_LENGTH])]


def _width(char: str) -> int:
    return 0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF")
