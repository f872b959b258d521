"""The covariance of a fit's parameters, of which the cohort learns only what it asks for."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from p2pnode.models import reproducible
from p2pnode.models.reproducible import Cholesky
from p2pnode.models.sealing import SealingCohort, opened, rounded
from p2pnode.models.seam import Floats
from p2pnode.mpc.inversion import Channels, Inverse
from p2pnode.mpc.sealed import Sealed

VARIANCES = opened("variances of the coefficients", "The variance of each coefficient.")
TESTS = opened("joint tests", "For a term of several columns, the statistic of its joint test.")
COVARIANCES = opened(
    "covariances of the coefficients",
    "The coefficients' whole covariance matrix. Its inverse is the Hessian, a cell of which can "
    "rest on one row.",
)


class Covariance(ABC):
    """Each row of `contrasts` is a combination of the parameters."""

    @abstractmethod
    def variances(self, contrasts: Floats) -> Floats: ...

    @abstractmethod
    def whole(self, contrasts: Floats) -> Floats: ...

    @abstractmethod
    def statistics(self, contrasts: Floats, values: Floats, sizes: Sequence[int]) -> Floats:
        """Wald's, for runs of contrasts that each have a variance of 1. NaN if a run's matrix is singular."""


@dataclass(frozen=True)
class OpenCovariance(Covariance):
    matrix: Floats

    def variances(self, contrasts: Floats) -> Floats:
        return np.array(list(map(reproducible.dot, contrasts, reproducible.product(contrasts, self.matrix))))

    def whole(self, contrasts: Floats) -> Floats:
        return reproducible.product(reproducible.product(contrasts, self.matrix), contrasts.T)

    def statistics(self, contrasts: Floats, values: Floats, sizes: Sequence[int]) -> Floats:
        found, ends = [], np.cumsum(sizes)[:-1]
        for rows, own in zip(np.split(contrasts, ends), np.split(values, ends), strict=True):
            factor = Cholesky.of(self.whole(rows), 1e-10)
            found.append(reproducible.dot(own, factor.solve(own)) if factor.kept.all() else np.nan)
        return np.array(found)


@dataclass(frozen=True)
class SealedCovariance(Covariance):
    matrix: Sealed
    scales: Floats  # of the parameters, as the matrix has them; zero for those that are held
    cohort: SealingCohort
    channels: Channels

    def variances(self, contrasts: Floats) -> Floats:
        unit, sizes = self._units(contrasts)
        products = (unit @ self.matrix * unit).linear(lambda share: share.sum(axis=-1))
        found = self.cohort.sealer.open(self.cohort.adding(VARIANCES), products, 66)
        variances: Floats = sizes * sizes * [rounded(each, 38, 2.0**-54)[0] for each in found[:, None]]
        return variances

    def whole(self, contrasts: Floats) -> Floats:
        unit, sizes = self._units(contrasts)
        found = self.cohort.sealer.open(self.cohort.adding(COVARIANCES), unit @ self.matrix @ unit.T, 66)
        return rounded((found + found.T) / 2, 40, 2.0**-54) * np.multiply.outer(sizes, sizes)

    def statistics(self, contrasts: Floats, values: Floats, sizes: Sequence[int]) -> Floats:
        """All the runs' correlation matrices are inverted at once, as the blocks of one."""
        public, runs = self.matrix.public, np.repeat(np.eye(len(sizes)), sizes, axis=1)
        rows = public(contrasts * self.scales)
        blocks = rows @ self.matrix @ rows.T * public(runs.T @ runs, 0)
        blocks = self.cohort.sealer.reseal(self.channels.products, blocks)
        inverse = Inverse.cold(self.channels, blocks, 1.001 * len(values))
        if not inverse.converge(1e-12, 2.0**36):
            ends = np.cumsum(sizes)[:-1]
            alone = zip(np.split(contrasts, ends), np.split(values, ends), strict=True)
            return np.concatenate(
                [self.statistics(*each, [len(each[1])]) if len(ends) else [np.nan] for each in alone]
            )
        unit, largest = _normalised(runs * values)
        products = (public(unit) @ inverse.x * public(unit)).linear(lambda share: share.sum(axis=-1))
        found = self.cohort.sealer.open(self.cohort.adding(TESTS), products, 50)
        statistics: Floats = largest * largest * [rounded(each, 32, 2.0**-40)[0] for each in found[:, None]]
        return statistics

    def _units(self, contrasts: Floats) -> tuple[Sealed, Floats]:
        unit, sizes = _normalised(contrasts * self.scales)
        return self.matrix.public(unit), sizes


def _normalised(rows: Floats) -> tuple[Floats, Floats]:
    """Each row over a power of two, so that it keeps its digits in fixed point; and those powers."""
    sizes = np.ldexp(1.0, np.frexp(np.abs(rows).max(axis=1))[1])
    return rows / sizes[:, None], sizes
