"""Names: when two spellings are one, and how a message lists them."""

import re
import shlex
import sys
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from difflib import get_close_matches

# The cells that mean a missing value. Not "None" or "Na": those are real levels.
MISSING_CELLS = frozenset(
    {"", "?", ".", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"}
)
LOGICAL = {"false": 0.0, "true": 1.0}  # in any case

_NUMBER = re.compile(r"([+-]?)(?=\.?[0-9])0*([0-9]*)(?:\.([0-9]*))?")


def fold_name(name: str) -> str:
    """The key under which column names compare: case, padding and Unicode form do not count."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def fold_level(level: str) -> str:
    """The key under which a category's levels compare: as for names, and `1.0` is `1`."""
    key = fold_name(level)
    number = _NUMBER.fullmatch(key)
    if number is None:
        return key
    digits = f"{number[2] or '0'}.{number[3] or ''}".rstrip("0").rstrip(".")
    return f"-{digits}" if number[1] == "-" and digits != "0" else digits


def level_key(level: str, verbatim: bool) -> str:
    return level if verbatim else fold_level(level)


def level_order(key: str) -> tuple[bool, Decimal, str]:
    """Sorts folded levels: numbers by value, then text."""
    is_text = _NUMBER.fullmatch(key) is None
    return is_text, Decimal(0 if is_text else key), key


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    names = sorted(known)
    nearest = get_close_matches(name.casefold(), [other.casefold() for other in names], n=1)
    if nearest:
        return f"Did you mean {next(other for other in names if other.casefold() == nearest[0])!r}?"
    more = ", ..." if len(names) > 40 else ""
    return f"Choose from: {', '.join(names[:40])}{more}." if names else "There are none."


def listed(names: Iterable[str], most: int = 20) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def quoted(names: Iterable[str], most: int = 8) -> str:
    """Quoted names for a message, cut short if there are many."""
    return listed(map(repr, names), most)


def install_advice(extra: str) -> str:
    """A tool's own environment has no pip, and no index has this package."""
    return (
        f"In the clone of p2pnode, run: uv tool install --force '.[{extra}]' (with any extras that you "
        f"have), or in a virtual environment: {shlex.quote(sys.executable)} -m pip install '.[{extra}]'"
    )
