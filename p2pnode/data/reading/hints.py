"""Signs that a column is no measurement, or that its owner should take a second look."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass

import numpy as np

from p2pnode.common.names import fold_level
from p2pnode.data.cells import Column, spell
from p2pnode.data.limits import MAX_SPELLINGS
from p2pnode.models.limits import FLOOR
from p2pnode.models.seam import Categories, Floats

_ENOUGH = 10  # values to judge by

_WHO = (
    "(?:pat|patient|subj|subject|participant|person|customer|cust|client|user|member|record|row|case|sample"
    "|account|order|invoice|policy|serial|obs|respondent|employee|student|study|phone|ticket|passenger)"
)
_SURE_ID = re.compile(
    rf"(.+ )?(id|uid|uuid|guid|identifier|mrn|ssn)|id( .+)?|{_WHO} ?(id|no|nr|num|number|key)|row ?names?"
    r"|unnamed \d+|index level \d+"
)
_MAYBE_ID = re.compile(rf"{_WHO}|index|idx|no|nr|num|number|key|seqn|eid|pid|telephone|")  # "" is "#"
_DATE_NAME = re.compile(r"\b(date|dob|datum|fecha|datetime|timestamp|birthdate|birthday)\b")
_TIME_NAME = re.compile(r"\b(year|month|week|day|time|period|quarter)\b")
_MONTH = r"(?:jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
_DATE = re.compile(
    r"(?:(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?"
    r"|(?P<one>\d\d?)[-/.](?P<two>\d\d?)[-/.](?P<last>\d{4}|\d\d)"
    rf"|\d\d?\.?[- ]?{_MONTH}[- ,]*\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})(?:[ T,].*)?",
    re.IGNORECASE,
)
_QUANTITY = re.compile(r"[-+(]?[$€£¥]? ?-?\d[\d., ]* ?(?:[^\W\d]{1,6}(?:/\w+)?|[%$€£°]\w?)?\)?")
_DATE_RANGES = ((1e3, 8e4), (19e6, 21e6), (1e8, 5e18))  # a spreadsheet's days, 20240131, Unix time
_MISSING_CODE = re.compile(r"0|-1|-9+|9+|9+[78]|-?9+\.9+")


@dataclass(frozen=True)
class Glance:
    unfit: str | None = None  # why a column of numbers is no measurement
    ordered: bool = False  # in time, it seems
    note: str | None = None


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


@np.errstate(over="ignore", invalid="ignore")
def glance(name: str, column: Column) -> Glance:
    if isinstance(column, Categories):
        return Glance(ordered=_dates_in_order(column))
    values = column[~np.isnan(column)]
    distinct, counts = np.unique(values, return_counts=True)
    words, whole = _words(name), bool((distinct == np.round(distinct)).all())
    steps = np.diff(values)
    sorted_ = len(values) >= _ENOUGH and len(distinct) > 2 and bool((steps >= 0).all() or (steps <= 0).all())
    if _DATE_NAME.search(words) and any(
        low < distinct[0] <= distinct[-1] < high for low, high in _DATE_RANGES
    ):
        return Glance("looks like dates", ordered=sorted_)
    # Values alone never condemn numbers: a dose, a day or a year may count up just as an id does.
    if whole and len(distinct) >= _ENOUGH:
        unique = len(distinct) > 0.9 * len(values)
        many = len(distinct) > max(2 * _ENOUGH, len(values) / 20)
        if (_SURE_ID.fullmatch(words) and (unique or many)) or (_MAYBE_ID.fullmatch(words) and unique):
            return Glance("looks like an id")
        if (steps == 1).all() and values[0] in (0, 1) and not _TIME_NAME.search(words):
            return Glance(note=f"{name} counts the rows. If it is an id, give --id {shlex.quote(name)}.")
    ordered = bool(_TIME_NAME.search(words)) if sorted_ else _drifts(values, len(distinct))
    return Glance(ordered=ordered, note=_spike(name, distinct, counts.tolist(), values))


def _drifts(values: Floats, distinct: int) -> bool:
    """Neighbouring rows are far more alike than any two rows, as in a series."""
    if distinct < 3 * _ENOUGH:
        return False
    scaled = values / np.abs(values).max()
    return bool(np.mean(np.diff(scaled) ** 2) < 0.1 * np.var(scaled))


def _spike(name: str, distinct: Floats, counts: list[int], values: Floats) -> str | None:
    """A usual code for missing, often repeated, at one end of the values and far from the rest."""
    if len(values) < _ENOUGH:
        return None
    for end, beside in ((0, 1), (-1, -2)):
        code = spell(distinct[end])
        if not _MISSING_CODE.fullmatch(code) or counts[end] < 3:
            continue
        if len(distinct) > 1:
            rest = values[values != distinct[end]]
            low, high = np.percentile(rest, [25, 75])
            distance = abs(distinct[end] - distinct[beside])
            if len(distinct) > _ENOUGH:
                apart = distance > (high - low) and distance > 4 * np.median(np.diff(distinct))
            else:  # a scale of codes, where 0 is usually one of them
                apart = code != "0" and len(distinct) > 2 and distance > np.ptp(rest) + 1
            if not apart:
                continue
        share = "is always" if len(distinct) == 1 else f"has a spike of {counts[end] / len(values):.0%} at"
        return f"{name} {share} {code}. If that means missing, give --na {shlex.quote(f'{name}={code}')}."
    return None


def _dates_in_order(column: Categories) -> bool:
    codes = column.codes[column.codes >= 0][:1000]
    dates = [_DATE.fullmatch(column.names[code]) for code in codes]
    if len(dates) < _ENOUGH or not all(dates):
        return False
    for parts in (("year", "month", "day"), ("last", "two", "one"), ("last", "one", "two")):
        keys = [[int(date[part] or 0) for part in parts] for date in dates if date]
        if len(set(codes)) > 2 and keys[0][0] and sorted(keys) in (keys, keys[::-1]):
            return True
    return False


def is_often(rows: int, among: int) -> bool:
    """Whether so many cells are a habit, and no slip of the hand."""
    return rows >= max(3, min(FLOOR, among / 4), among / 100)


def rarely_repeats(levels: Counter[str], filled: int) -> bool:
    distinct = len(levels)
    return distinct > MAX_SPELLINGS or (
        distinct >= _ENOUGH and distinct > filled * (0.5 if filled >= 100 else 0.8)
    )


def unfit_text(name: str, levels: Counter[str], filled: int) -> str | None:
    """Why a column of text is no category."""

    def mostly(pattern: re.Pattern[str]) -> bool:
        return sum(n for level, n in levels.items() if pattern.fullmatch(level)) > 0.8 * levels.total()

    if mostly(_DATE):
        return "looks like dates"
    distinct = len(levels)
    rare = rarely_repeats(levels, filled)
    named_id = _SURE_ID.fullmatch(_words(name)) and distinct > max(2 * _ENOUGH, filled / 20)
    if named_id:
        return "looks like an id"
    if (rare or distinct > 3 * _ENOUGH) and mostly(_QUANTITY) and not _coded(levels):
        return f"holds numbers with a unit or sign, such as {next(iter(levels))!r}; remove it in the file"
    if sum(map(len, levels)) > 60 * distinct and distinct > filled / 5:
        return "looks like free text"
    if rare:
        phrases = sum(" " in level for level in levels) > distinct / 2
        return "looks like free text" if phrases else "looks like an id"
    return None


def _coded(levels: Counter[str]) -> bool:
    """Codes such as 12A and 7C have many endings, where a quantity has one unit or two."""
    return len({re.sub(r"[-+()\d., ]", "", level) for level in levels}) > 3


def twin_levels(levels: Counter[str]) -> tuple[str, str] | None:
    """A level that is a commoner one but for a slip of punctuation, and that one."""
    seen: dict[str, str] = {}
    for level, _ in levels.most_common():
        first = seen.setdefault(fold_level(level.strip(".,;:!'\"")), level)
        if fold_level(first) != fold_level(level):
            return level, first
    return None


def na_is_a_level(levels: Counter[str], written_na: int, missing: int) -> bool:
    """Whether NA stands among codes like it, such as EU, or beside another way to write a missing value."""
    alike = [level for level in levels if re.fullmatch(r"[A-Z]{2,5}", level)]
    coded = 2 * len(alike) >= len(levels) and not {"YES", "NO", "TRUE", "FALSE"} & set(alike)
    return is_often(written_na, levels.total() + missing) and (coded or missing > written_na)
