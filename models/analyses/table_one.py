"""What `stats --by` adds: each column's figures in each group, unless they would rest on a few rows."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import compress, product

import numpy as np
from msgspec.structs import replace

from p2pnode.models import groups
from p2pnode.models.limits import COUNT_BITS, FLOOR
from p2pnode.models.preprocessing import Category, Number, numbers
from p2pnode.models.preprocessing.cells import ByLevel, own_cells, parting_of
from p2pnode.models.preprocessing.joint_counts import JointCount
from p2pnode.models.quantiles import QUARTILES, joint_quantiles
from p2pnode.models.results.groups import Amounts, Group, Shares
from p2pnode.models.seam import Batch, Cohort, Floats, Mask, Release, Rows

BY_GROUP = Release(
    "counts, means and variances in each group",
    "In each group: its rows, and each column's missing values, levels, mean and variance. A figure that "
    f"would rest on under {FLOOR} rows is left out in every group.",
)


def described_groups(
    rows: Rows[Batch],
    by: Category,
    features: Sequence[Number | Category],
    counts: Mapping[str, JointCount],
    cohort: Cohort,
) -> list[Group]:
    sizes = (
        cohort.sum(BY_GROUP, rows.add_up(by.tally), magnitude=COUNT_BITS, precision=0).astype(int).tolist()
    )
    found: dict[str, Sequence[Amounts | Shares]] = {
        **_amounts(rows, by, [each for each in features if isinstance(each, Number)], counts, sizes, cohort),
        **_shares(rows, by, [each for each in features if isinstance(each, Category)], counts, sizes, cohort),
    }
    return [
        Group(rows=size, columns={each.name: found[each.name][at] for each in features})
        for at, size in enumerate(sizes)
    ]


def _amounts(
    rows: Rows[Batch],
    by: Category,
    columns: Sequence[Number],
    counts: Mapping[str, JointCount],
    sizes: Sequence[int],
    cohort: Cohort,
) -> dict[str, list[Amounts]]:
    """The overall figures are known, so a column is shown in all groups or in none."""
    if not columns:
        return {}
    own = rows.add_up(partial(_moments, by, columns))
    cells, places = own_cells([[ByLevel(by), parting_of(each, counts[each.name])] for each in columns], rows)
    met = groups.meet_floor(np.append(cells, own[:, 0]), cohort, or_empty=True)
    hidden = np.append(places, np.repeat(range(len(columns)), len(sizes)))[~met]
    own[hidden, 1:] = 0.0
    joint = cohort.sum(BY_GROUP, own, magnitude=COUNT_BITS, precision=70)
    found = {}
    for (at, column), (group, size) in product(enumerate(columns), enumerate(sizes)):
        count, total, squares = joint[at, :, group].tolist()
        found[at, group] = each = Amounts(count=int(count), missing=size - int(count))
        if count and at not in hidden:
            excess = squares - total * total / count
            std = column.scale * math.sqrt(excess / (count - 1)) if excess > 1e-13 * squares else 0.0
            found[at, group] = replace(each, mean=column.mean + column.scale * total / count, std=std)
    moments = {
        key: (e.count, e.mean, e.std or 0.0)
        for key, e in found.items()
        if e.mean is not None and e.count >= 4 * FLOOR
    }
    values = partial(_values, by, [(columns[at].name, group) for at, group in moments])
    for key, quartiles in zip(
        moments, joint_quantiles(rows, values, [*moments.values()], QUARTILES, cohort), strict=True
    ):
        found[key] = replace(found[key], quartiles=quartiles)
    return {
        column.name: [found[at, group] for group in range(len(sizes))] for at, column in enumerate(columns)
    }


def _moments(by: Category, columns: Sequence[Number], batch: Batch) -> Floats:
    """By column, power and group."""
    places, found = by.encode(batch.columns[by.name]), []
    for column in columns:
        z = (numbers(batch, column.name) - column.mean) / column.scale
        present, z = ~np.isnan(z), np.nan_to_num(z)
        found.append([np.bincount(places, each, len(by.levels)) for each in (present, z, z * z)])
    return np.array(found, np.float64)


def _values(by: Category, wanted: Sequence[tuple[str, int]], batch: Batch) -> list[Floats]:
    places = by.encode(batch.columns[by.name])
    return [numbers(batch, name)[places == group] for name, group in wanted]


def _shares(
    rows: Rows[Batch],
    by: Category,
    columns: Sequence[Category],
    counts: Mapping[str, JointCount],
    sizes: Sequence[int],
    cohort: Cohort,
) -> dict[str, list[Shares]]:
    if not columns:
        return {}
    exact = list(map(_unfolded, columns))
    cells, _ = own_cells([[ByLevel(each), ByLevel(by)] for each in exact], rows)
    ends = np.cumsum([len(each.levels) for each in exact])[:-1]
    own = np.split(cells.reshape(-1, len(sizes)), ends)
    totals = [[*(counts[c.name].levels[key] for key in c.codes), counts[c.name].present] for c in columns]
    totals = [[*each[:-1], each[-1] - sum(each[:-1])] for each in totals]
    shown = _shown([each[:-1] for each in own], totals, cohort)
    opened = np.vstack([each * np.append(kept, True)[:, None] for each, kept in zip(own, shown, strict=True)])
    joint = np.split(cohort.sum(BY_GROUP, opened, magnitude=COUNT_BITS, precision=0).astype(int), ends)
    found = {}
    for column, table, kept, overall in zip(exact, joint, shown, totals, strict=True):
        levels = list(compress(enumerate(column.levels), overall))
        found[column.name] = [
            Shares(
                count=size - rows[-1],
                missing=rows[-1],
                levels={name: rows[at] if kept[at] else None for at, name in levels},
            )
            for size, rows in zip(sizes, table.T.tolist(), strict=True)
        ]
    return found


def _unfolded(column: Category) -> Category:
    """With places of their own for rare and for missing values."""
    spellings = {key: column.levels[at] for key, at in column.codes.items()}
    return Category.for_counting(column.name, spellings, column.verbatim)


def _shown(own: Sequence[Floats], totals: Sequence[Sequence[int]], cohort: Cohort) -> list[Mask]:
    """The levels whose counts by group may be opened. Those left out must together meet the floor too."""
    ends = np.cumsum(list(map(len, own)))[:-1]
    shown = np.split(groups.meet_floor(np.vstack(own), cohort, or_empty=True).all(axis=1), ends)
    while doubtful := [at for at, kept in enumerate(shown) if not kept.all() and np.dot(kept, totals[at])]:
        rests = np.array([own[at][~shown[at]].sum(axis=0) for at in doubtful])
        if all(met := [each.all() for each in groups.meet_floor(rests, cohort, or_empty=True)]):
            break
        for at in (at for at, is_met in zip(doubtful, met, strict=True) if not is_met):
            sizes = np.where(shown[at] & np.array(totals[at], bool), totals[at], np.inf)
            shown[at][sizes.argmin()] = False
    return shown
