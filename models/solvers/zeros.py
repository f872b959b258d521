"""A Newton step under an L1 penalty, for a model that answers only two kinds of question.

This is block pivoting, with Murty's rule as its guard (Kim and Park 2011). It guesses the signs, solves for
the coefficients that are not zero, and mends every guess that proved wrong.
"""

from collections.abc import Callable

import numpy as np

from p2pnode.models import reproducible
from p2pnode.models.seam import Floats, Mask

MAX_GUESSES = 200
_PATIENCE = 3  # guesses that may bring no fewer faults, before they are mended one at a time


def sparse_step(
    theta: Floats,
    l1: Floats,
    free: Mask,
    solve: Callable[[Mask, Floats, Floats], Floats],
    pulls: Callable[[Floats, Mask, Floats], Floats],
) -> Floats:
    sparse, signs = free & (l1 > 0), np.sign(theta)
    fewest, patience = len(theta) + 1, _PATIENCE
    for _ in range(MAX_GUESSES):
        zeros = sparse & (signs == 0)
        step = solve(free & ~zeros, -theta * zeros, l1 * signs)
        mended = np.where(sparse & ((theta + step) * signs < 0), 0.0, signs)
        crossed = mended != signs
        if zeros.any():  # the slack is for the rounding of the step
            mended[zeros] = pulls(step, zeros, l1 + 1e-12 + 1e-7 * reproducible.largest(step))
        faults = np.flatnonzero(mended != signs)
        if not len(faults):
            break
        fewest, patience = (len(faults), _PATIENCE) if len(faults) < fewest else (fewest, patience - 1)
        chosen = faults if patience >= 0 else faults[-1:]
        signs[chosen] = mended[chosen]
    return np.where(crossed, -theta, step)
