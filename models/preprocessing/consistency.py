"""Whether this site writes a column as the others do: with the same codes, and in the same units.

Each site judges for itself, from the joint figures less its own. The cohort learns only how many
are out of line.
"""

import math
from collections.abc import Set

from msgspec import Struct

from p2pnode.common.names import quoted
from p2pnode.models.limits import FLOOR
from p2pnode.models.preprocessing import Number
from p2pnode.models.preprocessing.joint_counts import JointCount
from p2pnode.models.preprocessing.local_summary import ColumnSummary


class Coding(Struct, frozen=True):
    """Values of this site that seem to stand for other values elsewhere."""

    own: list[str]
    theirs: list[str]
    minority: bool  # no more sites write this site's values than the others

    def describe(self, name: str) -> str:
        own = quoted(self.own) or "other values"
        return f"This site has {own} in {name!r}, where other sites have {quoted(self.theirs)}."


def other_coding(count: JointCount, named: Set[str] = frozenset()) -> Coding | None:
    """Sites may well lack some values. It takes one that is found only in place of another.

    If the job has `named` one such value of each kind, its author knows of them.
    """
    keys, mine = list(count.spellings), sum(count.own[:-1])
    others = count.present - mine
    if not mine or not others or not count.mostly_named:
        return None
    held = [at for at in range(len(keys)) if count.own[at]]
    # Were the values alike everywhere, there would be FLOOR rows of each where there are none.
    peculiar = [
        at for at in held if count.holders[at] < count.sites and count.own[at] * others >= FLOOR * mine
    ]
    lacking = [
        at for at in range(len(keys)) if not count.own[at] and count.joint[at] * mine >= FLOOR * others
    ]
    # Either every site has just one of two values, or this site shares no value with some.
    pairs = [
        (u, v)
        for u in peculiar
        for v in lacking
        if count.partners[u] + count.partners[v] == count.all_partners
    ]
    apart = len({count.partners[at] for at in held}) <= 1 and len(held) + bool(count.own[-2]) > 1
    if apart and len(lacking) > 1 and all(count.holders[at] < count.sites for at in held):
        own, theirs = held, lacking
    elif pairs and sum(map(bool, count.joint[:-2])) > 2 and len(held) > 1:
        own, theirs = sorted({u for u, _ in pairs}), sorted({v for _, v in pairs})
    else:
        return None
    if all(any(keys[at] in named for at in side) for side in (own, theirs)):
        return None
    return Coding(
        [count.spellings[keys[at]] for at in own],
        [count.spellings[keys[at]] for at in theirs],
        max((count.holders[at] for at in own), default=1) <= max(count.holders[at] for at in theirs),
    )


def other_units(own: ColumnSummary, joint: Number, present: int, rows: int) -> int:
    """1 if this site's values are on a far larger scale than the others', -1 if on a far smaller, else 0."""
    others = present - own.present
    if min(own.present, others) < FLOOR or not own.squares:
        return 0
    shift, squares = own.deviations(joint.mean)
    variance = (joint.std**2 * rows - squares) / others - (shift / others) ** 2
    if variance <= 1e-14 * joint.std**2:  # theirs is lost in the rounding of this site's
        return int(variance > -1e-9 * joint.std**2 and own.squares > 0.5 * joint.std**2 * rows)
    mean, std = own.total / own.present, math.sqrt(own.squares / own.present)
    their_mean, their_std = joint.mean - shift / others, math.sqrt(variance)
    stretch = math.log(std / their_std)
    if mean * their_mean > 0 and min(abs(mean) / std, abs(their_mean) / their_std) > 0.3:
        ratio, distance = math.log(mean / their_mean), abs(mean - their_mean) / max(std, their_std)
        # A change of units multiplies the mean and the standard deviation alike.
        follows = stretch * ratio > 0 and abs(stretch) > abs(ratio) / 3
        if follows and abs(ratio) > math.log(1.8 if distance > 2 else 7):
            return int(math.copysign(1, ratio))
    return int(math.copysign(1, stretch)) if abs(stretch) > math.log(50) else 0


def is_out_of_line(side: int, larger: int, smaller: int) -> bool:
    """Beside one site in grams, those in kilograms stand apart too. The fewer are the ones to be told."""
    own, opposite = (larger, smaller) if side > 0 else (smaller, larger)
    return side != 0 and (own <= opposite or not opposite)
