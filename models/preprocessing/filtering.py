"""What a filter must pass before its rows are counted: the floors, and a check of its spelling."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from p2pnode.models import groups
from p2pnode.models.language.expressions import Node, applied
from p2pnode.models.language.values import evaluate
from p2pnode.models.limits import COUNT_BITS, FLOOR
from p2pnode.models.plan import Condition, Plan
from p2pnode.models.preprocessing.exclusions import Exclusions
from p2pnode.models.seam import Batch, Cohort, Floats, Release, SiteRows

SPELT = Release(
    "sites with each level of the filter",
    f"How many sites have {FLOOR} rows of each level that the filter names.",
)


def releases(plan: Plan) -> list[Release]:
    return [SPELT] if plan.where else []


def check_filter(
    losses: Exclusions, rows: SiteRows, ask: Callable[[Sequence[str]], None], cohort: Cohort
) -> list[str]:
    """Returns warnings. `losses` are this site's own."""
    query = losses.query
    clauses = [each for each in query.filter if each.test == "holds"]
    # A count of the rows that fail a clause answers any question about one of them.
    own = np.array(losses.counts[: len(clauses)], np.float64)
    ask(_few_fail(clauses, own * ~groups.meet_floor(own, cohort, or_empty=True)))
    levels = list(dict.fromkeys(level for each in clauses for level in _levels(query.clause(each))))
    if not levels:
        return []
    found = sum(
        part.add_up(partial(_count, levels, rows.verbatim))
        for part in (rows.train, rows.test, *rows.excluded)
    )
    sites = cohort.sum(SPELT, (np.asarray(found) >= FLOOR).astype(float), magnitude=COUNT_BITS, precision=0)
    return [
        f"No site has {FLOOR} rows with {level}, which the filter names. Check its spelling."
        for level, count in zip(levels, sites, strict=True)
        if not count
    ]


def foreseen(losses: Exclusions) -> list[str]:
    return _few_fail([each for each in losses.query.filter if each.test == "holds"], losses.counts)


def _few_fail(clauses: Sequence[Condition], rows: Iterable[float]) -> list[str]:
    return [
        f"So few rows fail {each.subject}, here and at other sites, that their count would tell of them."
        for each, count in zip(clauses, rows, strict=False)
        if 0 < count < FLOOR
    ]


def _levels(clause: Node) -> list[Node]:
    """A comparison for each level that it names."""
    comparisons = (sorted(each.parts, key=lambda part: part.op == "text") for each in clause.walk())
    return [
        applied("==", "truth", parts[0], each) for parts in comparisons for each in parts if each.op == "text"
    ]


def _count(levels: Sequence[Node], verbatim: frozenset[str], batch: Batch) -> Floats:
    return np.array(
        [evaluate(each, batch.columns.__getitem__, verbatim).sum() for each in levels], np.float64
    )
