"""A site's rows while trees grow: where each is in each tree, and the histograms that they add up to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from p2pnode.models import draws
from p2pnode.models.preprocessing import Table
from p2pnode.models.seam import Floats, Places
from p2pnode.models.trees.bins import Bins, Codes, Slots
from p2pnode.models.trees.histograms import fresh_sample, lasting_sample
from p2pnode.models.trees.loss import Loss

_BLOCK_CELLS = 2**15  # worked on at once, to stay in cache

Nodes = NDArray[np.int16]


@dataclass(frozen=True)
class Routes:
    """The splits that a tree has just taken."""

    features: Places  # by node
    onward: Nodes  # the next node, by node and bin; one that was not split leads to itself

    def follow(self, nodes: Nodes, codes: Codes) -> Nodes:
        at = nodes.astype(np.intp)
        bins = codes.take(self.features.take(at) + np.arange(0, codes.size, codes.shape[1]))
        onward: Nodes = self.onward.take(at * self.onward.shape[1] + bins)
        return onward


@dataclass(frozen=True)
class Request:
    """What a sum needs of one round's trees."""

    number: int
    level: int
    steps: Sequence[Floats]  # what each node of each tree adds to a score so far
    places: Sequence[Places]  # of each node's histograms in the sum, or -1


@dataclass(frozen=True)
class Binned:
    """A batch, with the rows that are fitted first. Scores and nodes are outputs by rows."""

    codes: Codes
    lasting: NDArray[np.uint8] | None  # a lone site has nobody to hide from, and so uses every row
    y: Floats
    fitted: int
    watched: slice  # the rows whose loss decides when to stop
    scores: Floats  # from the finished rounds
    losses: Floats  # at the start, and after each of those
    nodes: Mapping[int, Nodes]  # by growing round
    index: int

    @classmethod
    def of(
        cls, bins: Bins, loss: Loss, secret: bytes, set_aside: float, hidden: bool, table: Table
    ) -> "Binned":
        random = draws.secret(secret, "rows", table.index)
        aside = random.random(len(table.y)) < set_aside
        order, fitted = aside.argsort(kind="stable"), len(aside) - int(aside.sum())
        y = (table.y[order] - loss.centre) / loss.scale
        scores = loss.start[:, None].repeat(len(order), axis=1)
        watched = slice(fitted if set_aside else 0, None)
        return cls(
            codes=bins.codes(table.x)[order],
            lasting=lasting_sample((fitted, len(bins.sizes)), random) if hidden else None,
            y=y,
            fitted=fitted,
            watched=watched,
            scores=scores,
            losses=np.array([loss.total(scores[:, watched], y[watched])]),
            nodes={},
            index=table.index,
        )

    def nodes_in(self, number: int) -> Nodes:
        return self.nodes[number] if number in self.nodes else np.zeros(self.scores.shape, np.int16)


def routed(rounds: Mapping[int, Sequence[Routes]], batch: Binned) -> Binned:
    nodes = {
        number: np.array(
            [each.follow(at, batch.codes) for each, at in zip(trees, batch.nodes_in(number), strict=True)]
        )
        for number, trees in rounds.items()
    }
    return replace(batch, nodes=nodes)


def finished(loss: Loss, number: int, steps: Sequence[Floats], batch: Binned) -> Binned:
    scores = _moved(batch.scores, steps, batch.nodes[number])
    total = loss.total(scores[:, batch.watched], batch.y[batch.watched])
    return replace(batch, scores=scores, losses=np.append(batch.losses, total))


def _moved(scores: Floats, steps: Sequence[Floats], nodes: NDArray[np.integer]) -> Floats:
    moved = np.array([each.take(at) for each, at in zip(steps, nodes, strict=True)])
    moved += scores
    return moved


def histograms(slots: Slots, loss: Loss, rounds: Sequence[Request], secret: bytes, batch: Binned) -> Floats:
    """Rows, gradients and Hessians by slot. Each round fits what the earlier ones leave, as they stand."""
    bins, scores, y = slots.bins, batch.scores[:, : batch.fitted], batch.y[: batch.fitted]
    random = draws.secret(secret, "histograms", rounds[0].number, rounds[0].level, batch.index)
    # The first place takes the rows that a sample leaves out.
    counts, totals = (
        np.zeros(len(slots.spans) * bins.width + 1, kind) for kind in (np.float64, np.complex128)
    )
    features = len(bins.sizes)
    block = max(_BLOCK_CELLS // features, 1)
    offsets = np.tile((1 + bins.starts).astype(np.int32), min(block, len(y)))
    for request in rounds:
        nodes = batch.nodes_in(request.number)[:, : batch.fitted].astype(np.intp)
        for places, at, terms in zip(request.places, nodes, loss.derivatives(scores, y), strict=True):
            place = (places * bins.width).astype(np.int32).take(at)
            wanted = np.flatnonzero(place >= 0)
            for rows in (wanted[start : start + block] for start in range(0, len(wanted), block)):
                keys, weighted = place.take(rows).repeat(features), terms.take(rows).repeat(features)
                keys += offsets[: len(keys)]
                keys += batch.codes.take(rows, axis=0).ravel()
                if batch.lasting is not None:
                    drawn, weights = fresh_sample(
                        batch.lasting.take(rows, axis=0).ravel(), request.level, random
                    )
                    keys *= drawn
                    weighted *= weights
                cells = keys.astype(np.intp)
                np.add.at(counts, cells, 1.0)
                np.add.at(totals, cells, weighted)
        scores = _moved(scores, request.steps, nodes)
    totals = np.add.reduceat(totals[1:], slots.starts)
    return np.array([np.add.reduceat(counts[1:], slots.starts), totals.real, totals.imag])
