"""What every private analysis first learns of the joint table: its size, its ranges and its levels."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from p2pnode.models.limits import MAX_CLASSES
from p2pnode.models.plan import LabelUse, Plan
from p2pnode.models.preprocessing.local_summary import FEW_VALUES
from p2pnode.models.privacy.clipping import Term, one_cell
from p2pnode.models.privacy.curator import SHARING, Curator
from p2pnode.models.privacy.estimates import Estimate
from p2pnode.models.privacy.levels import LEVEL_COUNTS, NAMES, USUAL, Candidates, Levels, count_levels
from p2pnode.models.privacy.numbers import HISTOGRAMS, NumberSurvey
from p2pnode.models.privacy.spread import Spread
from p2pnode.models.seam import Release

ROWS = Release("noisy count of rows", "A noisy count of the rows.")
RELEASES = [SHARING, ROWS, HISTOGRAMS, NAMES, LEVEL_COUNTS]

SAMPLED_CELLS = 2**22  # histograms of a larger table are made from a sample, if the noise allows
_COUNTING = 0.015  # the share for the count of rows
_CLEAR = 400  # rows for each unit of noise, beyond which a finer survey gains little

# The shares of one column's steps, in proportion.
_FIRST, _REFINING, _NAMING, _NAMING_CLASSES, _COUNTING_LEVELS = 1.5, 1.0, 7.0, 10.0, 0.7


@dataclass(frozen=True)
class Effort:
    """The part of a job's cost that its survey may take. A small table takes the most."""

    least: float = 0.12
    most: float = 0.4
    tails: float = 0.1  # of that, to find the few values that lie far out


@dataclass(frozen=True)
class Survey:
    rows: Estimate
    spreads: Mapping[str, Spread]  # of the numeric columns, in joint rows
    levels: Mapping[str, Levels]  # of the categories, and of a label that has classes
    gaps: Mapping[str, Estimate]  # the missing values of each numeric column

    def missing(self, name: str) -> Estimate:
        levels = self.levels.get(name)
        return Estimate(levels.missing, levels.noise) if levels else self.gaps[name]

    @property
    def count(self) -> int:
        return _as_divisor(self.rows)


def _as_divisor(rows: Estimate) -> int:
    """Never so few that they could be noise."""
    return max(round(max(rows.value, 2 * rows.std)), 1)


def _count_rows(curator: Curator) -> Estimate:
    """Sensitivity: 1."""
    noisy = curator.total(
        ROWS, curator.train, lambda batch: [Term(one_cell(batch.size))], [(1, 1)], bound=1, share=_COUNTING
    )
    return Estimate(float(noisy.totals[0][0, 0]), noisy.std)


def survey(plan: Plan, curator: Curator, use: LabelUse, effort: Effort) -> Survey:
    rows = _count_rows(curator)
    count = _as_divisor(rows)
    label = plan.label.name if plan.label and use != "number" else None
    numeric = [
        each.name
        for each in plan.columns
        if each.kind == "numeric" and (each.name != label or use == "either")
    ]
    text = [each.name for each in plan.columns if each.name not in numeric]
    naming = {name: _NAMING_CLASSES if name == label else _NAMING for name in text}
    whole = (_FIRST + _REFINING) * len(numeric) + sum(naming.values()) + _COUNTING_LEVELS * len(text)
    ample = whole * curator.share_for(count / _CLEAR)
    share = min(max(ample, effort.least), effort.most)
    unit = share * (1 - effort.tails if numeric else 1) / whole

    spreads, gaps = (
        _spreads(plan, curator, numeric, count, unit, share * effort.tails) if numeric else ({}, {})
    )
    guesses = dict.fromkeys(text, USUAL)
    if label and plan.label and plan.label.kind == "numeric":
        guesses[label] = ("-1", *(str(code) for code in range(MAX_CLASSES)))
        if use == "either" and not _is_narrow(spreads[label]):
            del guesses[label]
    asked = {name: unit * weight for name, weight in naming.items() if name not in plan.levels}
    named = curator.names(NAMES, curator.train, asked) if asked else {}
    columns = [
        Candidates(
            name=name,
            verbatim=name in curator.verbatim and name in text,
            given=(*plan.levels.get(name, ()), *(plan.positive if name == label else ())),
            named=named.get(name, ()),
            guessed=() if name in plan.levels else guessed,
        )
        for name, guessed in guesses.items()
    ]
    counting = unit * _COUNTING_LEVELS * len(columns)
    levels = count_levels(curator, curator.train, columns, counting, label) if columns else {}
    if label in spreads and label in levels and not _holds_codes(levels[label]):
        del levels[label]
    return Survey(rows, spreads, levels, gaps)


def _spreads(
    plan: Plan, curator: Curator, names: list[str], count: int, unit: float, for_tails: float
) -> tuple[dict[str, Spread], dict[str, Estimate]]:
    rate = min(max(SAMPLED_CELLS / len(names), 2 * _CLEAR * curator.noise(unit)) / count, 1.0)
    rate = rate if rate < 0.5 else 1.0
    finder = NumberSurvey(curator, curator.sample(curator.train, rate), count * rate, plan.bounds)
    unbounded = [name for name in names if name not in plan.bounds]
    spreads, gaps = finder.first(
        names, unit * (_FIRST * len(unbounded) + _REFINING * (len(names) - len(unbounded)))
    )
    if rough := {name: spreads[name] for name in unbounded if spreads[name].found}:
        spreads |= finder.refine(rough, unit * _REFINING * len(rough))
    spreads = finder.zoom(spreads, unit * max(len(names) / 2, 2))
    if rough and 10 * curator.noise(for_tails) < finder.count:  # else only a crowd could be seen
        spreads |= finder.tails({name: spreads[name] for name in rough}, for_tails)
    gaps = {name: Estimate(each.value / rate, each.std / rate) for name, each in gaps.items()}
    return {name: each.times(1 / rate) for name, each in spreads.items()}, gaps


def _is_narrow(spread: Spread) -> bool:
    """Whether a label could be a few whole numbers."""
    low, high = spread.quantiles(np.array([0.02, 0.98]))
    return bool(low >= -1 and high < min(low + FEW_VALUES, MAX_CLASSES))


def _holds_codes(label: Levels) -> bool:
    whole = 0 < len(label.counts) <= FEW_VALUES and not any("." in key for key in label.counts)
    return whole and not label.rare(FEW_VALUES)
