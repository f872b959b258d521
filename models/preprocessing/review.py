"""One sum in which each site says what looks wrong in its own rows, and the warnings that follow from it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from p2pnode.common.names import quoted
from p2pnode.models.limits import COUNT_BITS, FLOOR
from p2pnode.models.plan import Column
from p2pnode.models.preprocessing import exclusions
from p2pnode.models.preprocessing.columns import Category, Number
from p2pnode.models.preprocessing.consistency import feature_coding, own_scale
from p2pnode.models.preprocessing.exclusions import Exclusions
from p2pnode.models.preprocessing.held_out import is_unlike
from p2pnode.models.preprocessing.joint_counts import JointCount
from p2pnode.models.preprocessing.local_summary import FEW_VALUES, LocalSummary
from p2pnode.models.seam import Cohort, Release, SiteRows

REVIEW = Release(
    "how many sites are out of line, and rows left out by class",
    "For each column: how many sites seem to use other codes or units, lie far above or below the joint "
    "mean, lose rows unevenly by its values, or hold out rows unlike their others; and its missing values in "
    "the held-out rows. How many sites lost far more rows than the others. The joint rows left out in each "
    f"class, if at least {2 * FLOOR} are left out.",
)

_TOLD = "Each owner whose site is out of line has been told."


class Remarks(Struct):
    warnings: list[str] = []  # joint, so they name no site
    notes: list[str] = []  # for this site alone
    filled_in_test: dict[str, int] = {}


# What this site adds to the sum, and what to make of the totals.
_Check = tuple[Sequence[float], Callable[[list[int], Remarks], None]]


class Review(Struct, frozen=True, kw_only=True):
    columns: Sequence[Column]  # but for a label of classes
    counts: Mapping[str, JointCount]
    scaled: Mapping[str, Number]
    summary: LocalSummary
    held_out: LocalSummary | None
    rows: int  # joint training rows
    label: Category | None
    own_losses: Exclusions
    losses: Exclusions

    def run(self, site: SiteRows, cohort: Cohort) -> Remarks:
        coded = [each.name for each in self.columns if each.kind == "category" or self._has_codes(each.name)]
        checks = [
            self._site_losses(cohort.size),
            *self._class_losses(site),
            *self._level_losses(coded, site),
            *map(self._codes, coded),
            *(self._units(name) for name in self.scaled if name not in coded),
            *self._held_out(),
        ]
        own = np.array([value for values, _ in checks for value in values], np.float64)
        totals = iter(cohort.sum(REVIEW, own, magnitude=COUNT_BITS, precision=0).astype(int).tolist())
        remarks = Remarks()
        for values, conclude in checks:
            conclude([next(totals) for _ in values], remarks)
        return remarks

    def _has_codes(self, name: str) -> bool:
        count = self.counts[name]
        return (
            count.mostly_named and count.unnamed < FLOOR * count.sites and len(count.spellings) <= FEW_VALUES
        )

    def _site_losses(self, sites: int) -> _Check:
        lopsided, note = self.own_losses.is_lopsided(self.losses), ""
        if self.own_losses.filtered and sites > 1:
            more = " That is far more than at the other sites." if lopsided else ""
            note = f"At this site, {self.own_losses.describe()}{more}"
        return _flag(lopsided, "Some sites lost far more of their rows than the others.", note)

    def _class_losses(self, site: SiteRows) -> list[_Check]:
        if (label := self.label) is None or self.losses.filtered < 2 * FLOOR:
            return []

        def conclude(lost: list[int], remarks: Remarks) -> None:
            remarks.warnings += exclusions.class_warnings(label, lost, self.losses.kept)

        return [(exclusions.lost_by_class(label, site).tolist(), conclude)]

    def _level_losses(self, coded: Sequence[str], site: SiteRows) -> list[_Check]:
        """Such as a trial that loses outcomes in one arm. Each site judges by itself, so no count is seen."""
        if self.losses.filtered < 2 * FLOOR:
            return []
        few = {name: self.counts[name] for name in coded if len(self.counts[name].spellings) <= 3}
        uneven = exclusions.uneven_levels(few, site, self.own_losses.kept)
        return [
            _flag(
                name in uneven,
                f"At some sites the rows that were left out differ in {name!r}, which can bias the result.",
                uneven.get(name, ""),
            )
            for name in few
        ]

    def _codes(self, name: str) -> _Check:
        coding, note = feature_coding(self.counts[name]), ""
        if coding and coding.minority:
            note = f"{coding.describe(name)} If they mean the same, share with --recode."
        return _flag(coding is not None, f"The sites may code {name!r} differently.", note)

    def _units(self, name: str) -> _Check:
        count = self.counts[name]
        scale = own_scale(self.summary.columns[name], self.scaled[name], count, self.rows)

        def conclude(totals: list[int], remarks: Remarks) -> None:
            sure, above, below = totals
            if not sure and not (above and below and above + below == count.sites):
                return
            remarks.warnings.append(f"The sites may measure {name!r} in different units. {_TOLD}")
            if any(count.own[:-1]) and scale.is_told(above, below, count.sites):
                larger = scale.side > 0 if scale.side else below > above
                remarks.notes.append(
                    f"This site's values of {name!r} are on a far {'larger' if larger else 'smaller'} "
                    "scale than other sites'. Check their units, and look for a code that means missing."
                )

        return [scale.sure, scale.side > 0, scale.side < 0], conclude

    def _held_out(self) -> list[_Check]:
        if (test := self.held_out) is None:
            return []
        names = [each.name for each in self.columns] + ([self.label.name] if self.label else [])
        unlike = [name for name in names if is_unlike(name, self.summary, test, self.counts[name].verbatim)]

        def conclude(totals: list[int], remarks: Remarks) -> None:
            sites, missing = totals[: len(names)], totals[len(names) :]
            if suspects := [name for name, count in zip(names, sites, strict=True) if count]:
                remarks.warnings.append(
                    "The scores may be wrong: at some sites the held-out rows are unlike the training rows "
                    f"in {quoted(suspects)}. {_TOLD}"
                )
            if unlike:
                remarks.notes.append(
                    f"This site's held-out rows have other codes or units in {quoted(unlike)}, or few values."
                )
            remarks.filled_in_test = {name: rows for name, rows in zip(names, missing, strict=True) if rows}

        missing = [test.rows - test.columns[name].present for name in names]
        return [([*(name in unlike for name in names), *missing], conclude)]


def _flag(raised: bool, warning: str, note: str) -> _Check:
    return [raised], partial(_conclude_flag, f"{warning} {_TOLD}", note)


def _conclude_flag(warning: str, note: str, totals: list[int], remarks: Remarks) -> None:
    if totals[0]:
        remarks.warnings.append(warning)
    if note:
        remarks.notes.append(note)
