"""Totals that stay secret-shared: the cohort that can compute on them, and what it declares for that."""

import math
from collections.abc import Iterable
from functools import partial
from typing import cast

import numpy as np

from p2pnode.models.releases import DeclaredCohort
from p2pnode.models.seam import Cohort, Floats, Release
from p2pnode.mpc.committee import MIN_MEMBERS, Committee
from p2pnode.mpc.sealed import PRIMES_FOR_REALS, Add, Sealer

KEYS = Release(
    "keys for sealed totals",
    "Public keys, made for this job, for its sealed totals.",
    "union",
    fewest=MIN_MEMBERS,
)


class SealingCohort(DeclaredCohort):
    def __init__(
        self, cohort: Cohort, declared: Iterable[Release], secret: bytes, one_owner: bool = False
    ) -> None:
        super().__init__(cohort, declared, one_owner)
        self._secret = secret
        self._sealer: Sealer | None = None

    @property
    def sealer(self) -> Sealer:
        if self._sealer is None:  # cached_property would make a simulation's threads wait for one lock
            self._sealer = Sealer(Committee.agree(self.size, self._secret, partial(self.union, KEYS)))
        return self._sealer

    def adding(self, what: Release) -> Add:
        return partial(self.sum, what, magnitude=52, precision=0)


def sealing(cohort: Cohort) -> SealingCohort | None:
    """None for one or two sites, of which any minority is nobody, and for one owner's devices."""
    seals = isinstance(cohort, SealingCohort) and cohort.size >= MIN_MEMBERS and not cohort.one_owner
    return cast(SealingCohort, cohort) if seals else None


def has_no_stranger(cohort: Cohort) -> bool:
    return cohort.size == 1 or (isinstance(cohort, SealingCohort) and cohort.one_owner)


def sealed(name: str, text: str) -> Release:
    return Release(name, text, sealed=True, fewest=MIN_MEMBERS)


def opened(name: str, text: str, primes: int = PRIMES_FOR_REALS) -> Release:
    """For figures that are worked out from sealed totals."""
    return Release(name, text, fewest=MIN_MEMBERS, words=primes // 2)


def in_a_pair(name: str, text: str) -> Release:
    return Release(
        name, f"Two sites cannot seal their totals, and a fleet does not. {text}", most=MIN_MEMBERS - 1
    )


def rounded(values: Floats, digits: int, finest: float) -> Floats:
    """To this many binary digits of the largest. The masks' noise lies far below, so runs give one result."""
    largest = float(np.abs(values).max(initial=0.0))
    grid = max(math.ldexp(1.0, math.frexp(1.3 * largest)[1] - digits), finest)  # 1.3, as 1 is a likely value
    on_grid: Floats = np.floor(values / grid + 0.4818) * grid
    return on_grid
