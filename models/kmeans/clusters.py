"""Clusters of standardised rows: finding the nearest, merging them, and reporting them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from p2pnode.models import draws
from p2pnode.models.model import Fit, Task
from p2pnode.models.preprocessing import Number
from p2pnode.models.preprocessing.table import after_ones
from p2pnode.models.results.finding import values_of
from p2pnode.models.results.structure import Clusters
from p2pnode.models.seam import Floats

MAX_CLUSTERS = 100


@dataclass(frozen=True)
class Centroids:
    centres: Floats  # clusters by standardised columns


@dataclass(frozen=True)
class Found:
    """What one round tells of one start. A cluster that had too few rows has no weight, and stays put."""

    centres: Floats
    weights: Floats  # about the number of rows
    inertias: Floats


def nearest(centres: Floats, x: Floats) -> tuple[NDArray[np.intp], Floats]:
    """Each row's cluster, and its squared distance from the centre."""
    places, squares = nearest_less_lengths(centres, after_ones(x).T)
    return places.astype(np.intp), np.maximum(squares + np.einsum("ij,ij->i", x, x), 0.0)


def nearest_less_lengths(centres: Floats, rows: Floats) -> tuple[NDArray[np.unsignedinteger], Floats]:
    """The same less each row's own squared length, for columns by rows with ones in front."""
    squares = np.column_stack([np.square(centres).sum(axis=1), -2 * centres]) @ rows
    least, last = squares.min(axis=0), len(centres) - 1
    # Several times quicker than `argmin`, which is slow along a short axis.
    ranks = np.arange(last, -1, -1).astype(np.min_scalar_type(last))[:, None]
    return last - ((squares == least) * ranks).max(axis=0), least


def merged(found: Found, wanted: int) -> Found:
    """Ward's method: join the two clusters whose union adds the least inertia, until few enough remain."""
    centres, weights = found.centres.copy(), found.weights.copy()
    left = np.ones(len(centres), bool)

    def costs_of(at: int) -> Floats:
        squares = np.square(centres - centres[at]).cumsum(axis=1)[:, -1]  # in one order on every machine
        others = left & (np.arange(len(left)) != at)
        costs: Floats = np.where(others, squares * (weights * weights[at] / (weights + weights[at])), np.inf)
        return costs

    costs = np.array([costs_of(at) for at in range(len(centres))])
    for _ in range(len(centres) - wanted):
        one, other = divmod(int(costs.argmin()), len(costs))
        weights[one] += weights[other]
        centres[one] += (centres[other] - centres[one]) * (weights[other] / weights[one])
        left[other] = False
        costs[other] = costs[:, other] = np.inf
        costs[one] = costs[:, one] = costs_of(one)
    return Found(centres[left], weights[left], found.inertias[left])


def described(
    task: Task, centres: Floats, sizes: Floats, inertia: float, history: Sequence[float], converged: bool
) -> Fit:
    """The largest cluster first."""
    wanted, order = task.settings["n_clusters"], np.argsort(-sizes, kind="stable")
    clusters = Clusters(
        inertia=inertia,
        cluster_sizes=sizes[order].astype(int).tolist(),
        centres=[_own_units(task.preprocessing.columns(), centre) for centre in centres[order]],
    )
    report = {"params": dict(task.plan.params)} | values_of(clusters)
    few = f"Only {len(centres)} of the {wanted} clusters were found: others would have too few rows."
    warnings = [few] if len(centres) < wanted else []
    return Fit({"centres": centres[order]}, len(history), converged, history, report, warnings)


def _own_units(columns: list[Number], centre: Floats) -> dict[str, float]:
    values = {each.name: each.mean + each.scale * z for each, z in zip(columns, centre.tolist(), strict=True)}
    # A level that no row of the cluster has would else show as rounding error.
    return {
        each.name: values[each.name] if abs(values[each.name]) > 1e-9 * each.scale else 0.0
        for each in columns
    }


def planes(centres: Floats, chosen: NDArray[np.intp], *purpose: int | None) -> Floats:
    """For each chosen centre, the normal of a plane that halves its cluster, drawn in public; else zeros."""
    normals = np.zeros_like(centres)
    normals[chosen] = (
        draws.public(normals[chosen].size, "kmeans", *purpose).reshape(-1, centres.shape[1]) - 0.5
    )
    return normals
