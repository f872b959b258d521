"""The cohort of one: a local fit, of which nothing leaves the site."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from p2pnode.models.seam import Floats, Release


class LocalCohort:
    size = 1

    def sum(self, what: Release | str, values: Floats, *, magnitude: int, precision: int) -> Floats:
        return np.array(values, dtype=np.float64)

    def agree(self, what: Release | str, own: Floats, accept: Callable[[Floats], bool]) -> Floats:
        return own

    def union(self, what: Release | str, names: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        return {key: sorted(set(given)) for key, given in names.items()}
