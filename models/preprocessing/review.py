"""One sum in which each site says what looks wrong in its own rows, and the warnings that follow from it."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct, field

from p2pnode.models.limits import COUNT_BITS, FLOOR
from p2pnode.models.plan import Column
from p2pnode.models.preprocessing import Category, Number, exclusions
from p2pnode.models.preprocessing.consistency import is_out_of_line, other_coding, other_units
from p2pnode.models.preprocessing.exclusions import Exclusions
from p2pnode.models.preprocessing.joint_counts import JointCount
from p2pnode.models.preprocessing.local_summary import FEW_VALUES, LocalSummary
from p2pnode.models.seam import Cohort, Release, SiteRows

REVIEW = Release(
    "how many sites are out of line, and rows left out by class",
    "For each column, how many sites seem to use other codes or units; how many lost far more rows than the "
    f"others; and the joint rows left out in each class, from the sites that left out at least {FLOOR}.",
)

_TOLD = "Each owner whose site is out of line has been told."


class Remarks(Struct):
    warnings: list[str] = field(default_factory=list)  # joint, so they name no site
    notes: list[str] = field(default_factory=list)  # for this site alone


class Review(Struct, frozen=True, kw_only=True):
    columns: Sequence[Column]
    counts: Mapping[str, JointCount]
    scaled: Mapping[str, Number]
    summary: LocalSummary
    rows: int  # joint training rows
    label: Category | None
    own_losses: Exclusions
    losses: Exclusions

    def run(self, site: SiteRows, cohort: Cohort) -> Remarks:
        counts, label, remarks = self.counts, self.label, Remarks()
        coded = [each.name for each in self.columns if each.kind == "category" or self._has_codes(each.name)]
        measured = [name for name in self.scaled if name not in coded]
        codings = {name: other_coding(counts[name]) for name in coded}
        sides = {
            name: other_units(self.summary.columns[name], self.scaled[name], counts[name].present, self.rows)
            for name in measured
        }
        lopsided = self.own_losses.is_lopsided(self.losses)
        parts = [
            np.array([lopsided, *(coding is not None for coding in codings.values())], np.float64),
            np.array([side > 0 for side in sides.values()], np.float64),
            np.array([side < 0 for side in sides.values()], np.float64),
            exclusions.lost_by_class(label, site) if label else np.empty(0),
        ]
        joint = cohort.sum(REVIEW, np.concatenate(parts), magnitude=COUNT_BITS, precision=0)
        (uneven, *recoded), larger, smaller, lost = np.split(
            joint, np.cumsum([len(each) for each in parts[:-1]])
        )

        if uneven:
            remarks.warnings.append(f"Some sites lost far more of their rows than the others. {_TOLD}")
        if self.own_losses.filtered and cohort.size > 1:
            more = " That is far more than at the other sites." if lopsided else ""
            remarks.notes.append(f"At this site, {self.own_losses.describe()}{more}")
        if label:
            remarks.warnings += exclusions.class_warnings(label, lost, self.losses.kept)
        for (name, coding), sites in zip(codings.items(), recoded, strict=True):
            if sites:
                remarks.warnings.append(f"The sites may code {name!r} differently. {_TOLD}")
            if coding and coding.minority:
                remarks.notes.append(f"{coding.describe(name)} If they mean the same, share with --recode.")
        for (name, side), above, below in zip(sides.items(), larger, smaller, strict=True):
            if above or below:
                remarks.warnings.append(f"The sites may measure {name!r} in different units. {_TOLD}")
            if is_out_of_line(side, int(above), int(below)):
                remarks.notes.append(
                    f"This site's values of {name!r} are on a far {'larger' if side > 0 else 'smaller'} "
                    "scale than the other sites'. Check their units, and look for a code that means missing."
                )
        return remarks

    def _has_codes(self, name: str) -> bool:
        count = self.counts[name]
        return (
            count.mostly_named and count.unnamed < FLOOR * count.sites and len(count.spellings) <= FEW_VALUES
        )
