"""Harrell's concordance: how often the row that has its event first also has the higher risk."""

import numpy as np
from numpy.typing import NDArray

from p2pnode.models.seam import Floats


def pairs(risk: Floats, time: Floats, event: NDArray[np.bool_]) -> Floats:
    """The pairs in the right order, a tie in risk counting half, and all pairs that can be compared.

    An event is compared with each row that lasts longer, or is censored at the same time.
    """
    ends = 2 * np.unique(time, return_inverse=True)[1] + ~event
    order = np.argsort(-ends, kind="stable")
    ranks = np.unique(risk, return_inverse=True)[1]
    later = np.searchsorted(-ends[order], -ends[event])  # the rows that outlast each event lead `order`
    own, span, places = ranks[event], len(risk) + 1, np.arange(len(risk))
    agreeing = 0.0
    # As in a Fenwick tree, a leading run is a few blocks, one for each bit of its length.
    for bit in range(int(later.max(initial=0)).bit_length()):
        keys = np.sort((places >> bit) * span + ranks[order])
        has = (later >> bit) % 2 == 1
        block = (later[has] >> bit) - 1
        sought = np.sort(block * span + own[has])  # so that the searches stay in cache
        for side in ("left", "right"):
            agreeing += int(np.searchsorted(keys, sought, side).sum() - (block << bit).sum()) / 2
    return np.array([agreeing, later.sum()])
