"""Whether this site writes a column as the others do: with the same codes, and in the same units.

Each site judges for itself, from the joint figures less its own. The cohort learns only how many are out
of line.
"""

import math
from collections.abc import Sequence, Set

from msgspec import Struct

from p2pnode.common.names import quoted
from p2pnode.models.limits import FLOOR
from p2pnode.models.preprocessing.columns import Number
from p2pnode.models.preprocessing.joint_counts import JointCount
from p2pnode.models.preprocessing.local_summary import ColumnSummary

_SHARE = 0.05  # of a feature's rows. Among many rare levels, some site always has one and lacks another


class Coding(Struct, frozen=True):
    """Values of this site that seem to stand for other values elsewhere."""

    own: list[str]  # empty if they are too rare to have been named
    theirs: list[str]
    minority: bool  # no more sites write this site's values than the others
    exact: bool  # between them, the two ways of writing cover every site

    def describe(self, name: str) -> str:
        own = quoted(self.own) or "rare values"
        return f"This site has {own} in {name!r}, where other sites have {quoted(self.theirs)}."


def label_coding(count: JointCount, positive: Set[str], named: Set[str]) -> Coding | None:
    """With `positive` values, only those and the usual negative one decide a class.

    A value that the job has `named` is one that its author knows of.
    """
    keys = list(count.spellings)
    events = [at for at, key in enumerate(keys) if key in positive]
    lacking = [at for at in range(len(keys)) if _lacks(count, [at], FLOOR)]
    if positive:
        usual = max(set(range(len(keys))) - set(events), key=count.joint.__getitem__, default=None)
        lacking = [at for at in lacking if at == usual]
        lacking += [at for at in events if count.joint[at]] if _lacks(count, events, 2) else []
    held = [at for at in range(len(keys)) if count.own[at]]
    if count.own[-2] and (positive or len(held) == 1):  # a rare event, too rare here to have been named
        held.append(len(keys))
    return _coding(count, held, lacking, {at for at, key in enumerate(keys) if key in named})


def feature_coding(count: JointCount) -> Coding | None:
    mine, places = sum(count.own[:-1]), range(len(count.spellings))
    lacking = [at for at in places if _lacks(count, [at], max(FLOOR, _SHARE * mine))]
    # Where even the usual value is lacking, any other is suspect.
    least = 1 if any(_lacks(count, [at], mine / 2) for at in lacking) else max(_SHARE * mine, 1)
    held = [at for at, rows in enumerate(count.own[:-1]) if rows >= least and (at in places or least == 1)]
    return _coding(count, held, lacking, set()) if count.mostly_named else None


def _lacks(count: JointCount, places: Sequence[int], expected: float) -> bool:
    """This site has none of these values, and would have `expected` rows of them were it like the others."""
    mine, theirs = sum(count.own[:-1]), sum(count.joint[at] for at in places)
    return not any(count.own[at] for at in places) and 0 < theirs * mine >= expected * (count.present - mine)


def _coding(count: JointCount, held: list[int], lacking: list[int], known: Set[int]) -> Coding | None:
    """Sites may well lack some values. It takes one that no site need have beside the one that is lacking."""
    spellings = list(count.spellings.values())
    pairs = [
        (u, v) for u in held for v in lacking if max(count.holders[u], 1) + count.holders[v] <= count.sites
    ]
    if not pairs or sum(map(bool, count.own[:-1])) < 2 or any(u in known for u, _ in pairs):
        return None
    own, theirs = sorted({u for u, _ in pairs}), sorted({v for _, v in pairs})
    shares_none = own == held and len(theirs) > 1 and len({count.partners[at] for at in held}) == 1
    return Coding(
        [spellings[at] for at in own if at < len(spellings)],
        [spellings[at] for at in theirs],
        minority=max(count.holders[at] for at in own) <= max(count.holders[at] for at in theirs),
        exact=shares_none
        or any(count.partners[u] + count.partners[v] == count.all_partners for u, v in pairs),
    )


class Moments(Struct, frozen=True):
    mean: float
    std: float

    @classmethod
    def of(cls, summary: ColumnSummary) -> "Moments":
        return cls(summary.total / summary.present, math.sqrt(summary.squares / summary.present))


def other_scale(one: Moments, other: Moments) -> int:
    """1 if `one` is on a far larger scale, -1 if on a far smaller, else 0. Neither may be constant."""
    stretch = math.log(one.std / other.std)
    if one.mean * other.mean > 0 and min(abs(one.mean) / one.std, abs(other.mean) / other.std) > 0.3:
        ratio = math.log(one.mean / other.mean)
        distance = abs(one.mean - other.mean) / max(one.std, other.std)
        # A change of units multiplies the mean and the standard deviation alike.
        follows = stretch * ratio > 0 and abs(stretch) > abs(ratio) / 3
        far = abs(ratio) > math.log(1.8 if distance > 2 else 7) or min(abs(ratio), abs(stretch)) > math.log(4)
        if follows and far:
            return int(math.copysign(1, ratio))
    return int(math.copysign(1, stretch)) if abs(stretch) > math.log(50) else 0


class Scale(Struct, frozen=True):
    """Where one site's values lie. If several share another unit, each sees only that it lies apart."""

    side: int = 0  # 1 above the other sites, -1 below, 0 among them
    sure: bool = False

    def is_told(self, above: int, below: int, sites: int) -> bool:
        """Beside one site in grams, those in kilograms stand apart too. The fewer are the ones to be told."""
        if not self.side:
            return 2 * max(above, below) >= sites
        return 2 * (above if self.side > 0 else below) <= sites


def own_scale(own: ColumnSummary, joint: Number, count: JointCount, rows: int) -> Scale:
    others = count.present - own.present
    mostly_one_value = 2 * max(count.levels.values(), default=0) > count.present
    if min(own.present, others) < FLOOR or not own.squares or mostly_one_value:
        return Scale()
    mine, (shift, squares) = Moments.of(own), own.deviations(joint.mean)
    variance = (joint.std**2 * rows - squares) / others - (shift / others) ** 2
    if variance <= 1e-14 * joint.std**2:  # theirs is lost in the rounding of this site's
        swamps = variance > -1e-9 * joint.std**2 and own.squares > 0.5 * joint.std**2 * rows
        return Scale(int(swamps), swamps)
    if side := other_scale(mine, Moments(joint.mean - shift / others, math.sqrt(variance))):
        return Scale(side, sure=True)
    apart = abs(mine.mean - joint.mean) > max(mine.std, 0.15 * abs(joint.mean)) and mine.mean * joint.mean > 0
    return Scale(int(math.copysign(1, abs(mine.mean) - abs(joint.mean))) if apart else 0)
