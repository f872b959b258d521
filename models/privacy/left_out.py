"""Noisy counts of the rows that a job leaves out, by cause."""

import math
from functools import partial

from p2pnode.models.filters import first_failed
from p2pnode.models.plan import RowQuery
from p2pnode.models.preprocessing.exclusions import Exclusions
from p2pnode.models.privacy.clipping import Term
from p2pnode.models.privacy.curator import Curator
from p2pnode.models.privacy.estimates import Estimate
from p2pnode.models.seam import Batch, Release

LEFT_OUT = Release("noisy counts of rows left out", "Noisy counts of the rows that are left out, by cause.")


def count_left_out(query: RowQuery, curator: Curator, kept: int) -> tuple[Exclusions, Estimate]:
    """Those that stand out from the noise, and their total. Sensitivity: a row adds 1 to one cause."""
    if not query.filter:
        return Exclusions(query, [0], kept), Estimate(0.0, 0.0)
    shapes = [(len(query.filter), 1)]
    causes = partial(_causes, query, curator.verbatim)
    noisy = curator.total(LEFT_OUT, curator.excluded, causes, shapes, bound=1, share=1)
    counts = noisy.totals[0][:, 0].tolist()
    clear = [Estimate(each, noisy.std).clear_count for each in counts]
    whole = Estimate(math.fsum(counts), noisy.std * math.sqrt(len(counts)))
    return Exclusions(query, [*clear, 0], kept), whole


def _causes(query: RowQuery, verbatim: frozenset[str], batch: Batch) -> list[Term]:
    return [Term(first_failed(query, verbatim, batch))]
