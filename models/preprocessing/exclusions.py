"""The rows that a job leaves out: how many for each cause, and whether their loss could bias the result."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from p2pnode.common.names import counted, listed
from p2pnode.models.filters import first_failed
from p2pnode.models.language.values import is_missing
from p2pnode.models.limits import FLOOR
from p2pnode.models.plan import Column, RowQuery
from p2pnode.models.preprocessing.batches import take
from p2pnode.models.preprocessing.columns import Category
from p2pnode.models.preprocessing.joint_counts import JointCount
from p2pnode.models.preprocessing.local_summary import summarise
from p2pnode.models.seam import Batch, Floats, SiteRows

LARGE = 0.1  # the share of rows whose loss is a warning
UNUSED = "in a test file, which this job does not use"

_CAUSES = {"present": "with no value in {!r}", "nonzero": "with a zero in {!r}", "holds": "that fail {}"}


class Exclusions(Struct, frozen=True):
    """Of one site, or of the cohort."""

    query: RowQuery
    counts: Sequence[int]  # by the first condition that a row fails; then the rows of unused test files
    kept: int

    @classmethod
    def at_site(cls, query: RowQuery, rows: SiteRows, kept: int) -> "Exclusions":
        counts = np.zeros(len(query.filter))
        for part in rows.excluded if query.filter else ():
            counts += part.add_up(partial(_by_condition, query, rows.verbatim))
        return cls(query, [*map(int, counts), rows.unused], kept)

    @property
    def filtered(self) -> int:
        return sum(self.counts[:-1])

    def unintended(self) -> "Exclusions":
        """Without the rows that the job's filter leaves out on purpose."""
        clauses = _clauses(self.query)
        return replace(self, counts=[0] * clauses + list(self.counts[clauses:]))

    def unintended_rows(self, rows: SiteRows) -> SiteRows:
        if not _clauses(self.query):
            return rows
        within = partial(_within_filter, self.query, rows.verbatim)
        return replace(rows, excluded=[each.map(within) for each in rows.excluded])

    def by_cause(self) -> dict[str, int]:
        causes = [_CAUSES[each.test].format(each.subject) for each in self.query.filter] + [UNUSED]
        return {cause: rows for cause, rows in zip(causes, self.counts, strict=True) if rows}

    def report(self) -> dict[str, object]:
        causes = self.by_cause()
        return {"left_out": sum(causes.values()), "left_out_by": causes}

    def describe(self) -> str:
        largest = sorted(self.by_cause().items(), key=lambda item: -item[1])
        lost, causes = sum(self.counts), listed((f"{rows:,} {cause}" for cause, rows in largest), 5)
        whole = lost + self.kept
        return f"{lost:,} of {counted(whole, 'row')} ({lost / whole:.0%}) were left out: {causes}."

    def warnings(self) -> Iterator[str]:
        zeros = any(
            rows and each.test == "nonzero"
            for each, rows in zip(self.query.filter, self.counts, strict=False)
        )
        # A row of no exposure may hold events, so even a few are worth a word.
        lost = self.unintended()
        if zeros or 0 < sum(lost.counts) >= LARGE * (sum(lost.counts) + self.kept):
            yield lost.describe()

    def is_lopsided(self, joint: "Exclusions") -> bool:
        """Whether this site lost far more of its rows than the others did."""
        return _lopsided(self.filtered, self.kept, joint.filtered - self.filtered, joint.kept - self.kept)


def lost_by_class(label: Category, rows: SiteRows) -> Floats:
    def count(batch: Batch) -> Floats:
        labelled = take(batch, np.flatnonzero(~is_missing(batch.columns[label.name])))
        return label.tally(labelled)

    return sum((part.add_up(count) for part in rows.excluded), np.zeros(len(label.levels)))


def uneven_levels(counts: Mapping[str, JointCount], rows: SiteRows, kept: int) -> dict[str, str]:
    """A note on each column of which one level lost far more rows at this site than the others."""
    columns = tuple(Column(name, "category") for name in counts)
    parts = [summarise(part, columns, {}, {}) for part in rows.excluded] if columns else []
    notes = {}
    for name, count in counts.items():
        lost = Counter[str]()
        for part in parts:
            for spelling, number in (part.columns[name].tally or {}).items():
                lost[count.key(spelling)] += number
        scale = kept / max(sum(count.own), 1)
        sizes = [scale * own for own in count.own[:-2]]
        if found := next(
            _uneven(name, count.spellings.values(), [lost[key] for key in count.spellings], sizes), ""
        ):
            notes[name] = f"This site left out {found}."
    return notes


def class_warnings(label: Category, lost: Sequence[int], kept: int) -> Iterator[str]:
    """`kept` includes the held-out rows, whose classes are taken to be like those of the training rows."""
    sizes = [rows * kept / sum(label.counts) for rows in label.counts]
    for found in _uneven(label.name, label.levels, lost, sizes):
        yield f"The rows that were left out differ in their outcome, which can bias the result: {found}."


def _uneven(name: str, levels: Iterable[str], lost: Sequence[int], kept: Sequence[float]) -> Iterator[str]:
    for level, own, size in zip(levels, lost, kept, strict=True):
        others, rest = sum(lost) - own, sum(kept) - size
        if _lopsided(own, size, others, rest):
            yield (
                f"{own / (own + size):.0%} of those whose {name!r} is {level} ({own:,} rows), "
                f"against {others / (others + rest):.0%} of the others"
            )


def _by_condition(query: RowQuery, verbatim: frozenset[str], batch: Batch) -> Floats:
    return np.bincount(first_failed(query, verbatim, batch), minlength=len(query.filter)).astype(np.float64)


def _within_filter(query: RowQuery, verbatim: frozenset[str], batch: Batch) -> Batch:
    return take(batch, np.flatnonzero(first_failed(query, verbatim, batch) >= _clauses(query)))


def _clauses(query: RowQuery) -> int:
    """The filter's conditions, which come first."""
    return sum(each.test == "holds" for each in query.filter)


def _lopsided(lost: float, kept: float, others_lost: float, others_kept: float) -> bool:
    """A share that is twice the others' and a tenth higher, or a third higher; and not by chance."""
    size, others = lost + kept, others_lost + others_kept
    if lost < FLOOR or others < FLOOR:
        return False
    share, usual, pooled = lost / size, others_lost / others, (lost + others_lost) / (size + others)
    error = math.sqrt(pooled * (1 - pooled) * (1 / size + 1 / others))
    return share - usual > max(min(usual, 1 / 3), 0.1, 3 * error)
