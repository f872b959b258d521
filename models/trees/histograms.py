"""The joint histograms that trees are grown from.

Every histogram (one feature in one node of one tree) is over its own secret sample of the node's rows, with
secret weights. So no two of them cancel: not a parent's and a child's, nor those of two features or two
trees. Part of the sampling lasts for the whole job, so that averaging over many trees does not undo it.
A site adds FLOOR rows to a slot, or more, or none. So no member, whatever it takes off, sees fewer.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from p2pnode.models.limits import FLOOR
from p2pnode.models.seam import Cohort, Floats, Mask, Places, Release
from p2pnode.models.trees.bins import Slots

# The shares of rows that a histogram keeps. A half in all would cost 0.003 of AUC on the adult table.
LASTING = 27 / 32  # drawn once for each feature and level
FRESH = 29 / 32  # of those, drawn again for each histogram
SAMPLED = LASTING * FRESH
LASTING_LEVELS = 8  # deeper levels use the same draws again

_LOTS = int(FRESH * 2**16)
_GRADIENTS = {"magnitude": 36, "precision": 18}

CELL_GRADIENTS = Release(
    f"secretly weighted gradients in cells of at least {FLOOR} rows",
    "For each node of each tree and each feature: the rows of a fresh secret sample, and their secretly "
    f"weighted gradients and Hessians, in cells to which a site adds {FLOOR} rows, or more, or none.",
)


def lasting_sample(shape: tuple[int, ...], random: np.random.Generator) -> NDArray[np.uint8]:
    """A bit for each level: whether a feature's histograms may use the row there, in every tree."""
    bits = np.zeros(shape, np.uint8)
    for _ in range(LASTING_LEVELS):
        bits += bits + (random.integers(0, 256, shape, np.uint8) < int(LASTING * 256))
    return bits


def fresh_sample(lasting: NDArray[np.uint8], level: int, random: np.random.Generator) -> tuple[Mask, Floats]:
    """Which are drawn for one histogram, and weights for them. These vary threefold, about 1 / SAMPLED."""
    lots = random.bit_generator.random_raw(math.ceil(len(lasting) / 4)).view(np.uint16)[: len(lasting)]
    weights: Floats = np.add(lots, _LOTS / 2)
    weights *= 1 / (_LOTS * SAMPLED)
    return ((lasting & (1 << level % LASTING_LEVELS)) > 0) & (lots < _LOTS), weights


@dataclass(frozen=True)
class Cells:
    """The slots of a joint sum that hold rows."""

    slot: Places
    totals: Floats  # sampled rows, gradients and Hessians, by cell


def joint_cells(own: Floats, slots: Slots, cohort: Cohort) -> Cells:
    """`own` has this site's rows, gradients and Hessians, by slot."""
    joint = cohort.sum(CELL_GRADIENTS, in_own_cells(own, slots) if cohort.size > 1 else own, **_GRADIENTS)
    held = np.flatnonzero(joint[0] > 0)
    return Cells(held, joint.take(held, axis=1))


def in_own_cells(own: Floats, slots: Slots) -> Floats:
    """Neighbouring slots are joined until they hold FLOOR rows, and moved to the slot of their middle row."""
    ends, size = slots.ends, own.shape[1]
    below = np.append(0, own[0].cumsum())
    # Where the next cell starts, if one starts here. A few rows at the end join the last cell.
    onward = np.minimum(np.searchsorted(below, below[:-1] + FLOOR), ends)
    onward = np.append(np.where(below[ends] - below[onward] < FLOOR, ends, onward), size)
    opens = np.zeros(size + 1, bool)
    opens[0] = opens[ends] = True
    for _ in range(int((ends - np.arange(size)).max()).bit_length()):  # twice as many cells each time
        opens[onward[opens]] = True
        onward = onward[onward]
    starts = np.flatnonzero(opens[:-1])
    cells = np.add.reduceat(own, starts, axis=1)
    kept, moved = cells[0] >= FLOOR, np.zeros_like(own)
    moved[:, np.searchsorted(below, (below[starts] + cells[0] / 2)[kept]) - 1] = cells[:, kept]
    return moved
