"""A quadratic model whose gradient and Hessian stay sealed. The cohort sees its steps and the loss."""

import math
from functools import partial

import numpy as np

from p2pnode.models import draws, reproducible
from p2pnode.models.errors import ModelError
from p2pnode.models.limits import MEANS
from p2pnode.models.sealing import SealingCohort, opened, rounded, sealed
from p2pnode.models.seam import Floats, Mask, Release
from p2pnode.models.solvers.covariance import Covariance, SealedCovariance
from p2pnode.models.solvers.objective import OVERFLOW, Objective, is_below
from p2pnode.models.solvers.quadratic import COLLINEAR, MAX_INFLATION, Quadratic, nearly_collinear, separation
from p2pnode.models.solvers.zeros import sparse_step
from p2pnode.mpc.committee import MIN_MEMBERS
from p2pnode.mpc.inversion import Channels, Inverse
from p2pnode.mpc.sealed import Sealed, side_by_side, symmetric

MAX_PARAMETERS = 200

LOSS = Release("loss", "In each round, the joint loss and the trace of the Hessian.", fewest=MIN_MEMBERS)
DERIVATIVES = sealed(
    "sealed gradient and Hessian",
    "No entry of the joint gradient and Hessian, which stay sealed unless over half of the three or five "
    "members who compute on them collude.",
)
PROGRESS = opened(
    "progress of the inversion", "In each round, a few numbers on how well the Hessian is inverted."
)
STEP = opened("coefficients", "In each round, the coefficients.")
RELATIONS = opened(
    "relations among collinear columns", "If columns are collinear or separate the outcome, how they combine."
)
ZEROS = opened(
    "whether coefficients stay at zero",
    "Under an L1 penalty, the coefficients for each trial set of zeros, and roughly how firm each zero is.",
)
TRACE = opened("slope of the restricted likelihood", "For a linear mixed model, that slope in one number.")

_LARGEST = 2.0**22  # of a site's derivatives, so that no product outgrows its mask
_FINE = 3e-5  # of an inverse, which then gives a step to the square of that
_FINEST = 2.0**-48  # of a step


class SealedQuadratic(Quadratic):
    def __init__(self, objective: Objective, cohort: SealingCohort) -> None:
        super().__init__(objective)
        self._cohort = cohort
        # Parameters are scaled so that even a huge penalty gives a curvature near 1.
        self._scales = np.ldexp(1.0, -(np.frexp(1 + objective.l2)[1] // 2))
        # A little damping bounds the inverse. It slows the steps along flat directions, and moves no optimum.
        least = 1e-9 if objective.l1.any() else 2.0**-40 if objective.penalised else 2.0**-54
        self._ridge = np.maximum(objective.l2 * self._scales * self._scales, least)
        self._inverse: Inverse | None = None
        self._inverted, self._stale = objective.free, True  # its parameters; whether the Hessian is newer

    @property
    def _channels(self) -> Channels:
        return Channels(self._cohort.sealer, self._cohort.adding(DERIVATIVES), self._cohort.adding(PROGRESS))

    def move(self, theta: Floats, fresh: bool, downhill: bool = False) -> bool:
        objective, size = self.objective, len(theta)
        rows, columns = np.triu_indices(size if fresh else 0)
        loss, own = np.split(objective.own_means(theta, fresh), [1])
        own = own * np.append(self._scales, self._scales[rows] * self._scales[columns])
        if not reproducible.largest(own) < _LARGEST:  # a wild trial step, which this loss takes back
            loss, own = np.array([OVERFLOW]), np.zeros(len(own))
        trace = own[size:][rows == columns].sum()
        joint, trace = objective.cohort.sum(LOSS, np.append(loss, trace), **MEANS).tolist()
        value = joint + objective.penalty(theta)
        if downhill and not is_below(value, self.value):
            return False
        if joint >= OVERFLOW:
            raise ModelError("The fit diverged: a few rows outweigh all others. Look for extreme values.")
        totals = self._cohort.sealer.seal(self._channels.products, own)
        self.theta, self.value = theta, value
        self._gradient = totals[:size] + totals.public(objective.l2 * theta * self._scales)
        if fresh:
            self._hessian = symmetric(totals[size:], size) + totals.public(np.diag(self._ridge))
            mantissa, exponent = math.frexp(1.001 * trace)
            bound = math.ldexp(math.ceil(8 * mantissa), exponent - 3)  # coarse, so last bits do not matter
            self._trace, self._stale = bound + math.fsum(self._ridge) + 2.0**-30, True
        return True

    def step(self, last: float) -> Floats:
        objective = self.objective
        if objective.l1.any():
            return sparse_step(self.theta, objective.l1, objective.free, self._solve, self._pulls)
        error = _FINE if objective.quadratic else min(max(last / 3, 1e-3), 0.2)
        # A rough inverse may miss a direction, which matters only once the steps are short.
        rough = last > 0.05 and not objective.quadratic
        inverse = self._invert(objective.free, error, certain=not rough)
        zoom = 2.0**16 if last < 0.05 else 1.0  # keeps a short step far above the noise of rounding
        step = self._open_step(inverse, self._gradient, objective.free, zoom)
        if rough and reproducible.largest(step) < 1e-3:
            return self.step(0.05)
        return step

    def hold_collinear(self) -> list[str]:
        warnings: list[str] = []
        while True:
            free, typical = self.objective.free, self._trace / len(self.theta)
            inverse = self._cold(free)
            if inverse.converge(0.02, MAX_INFLATION / typical / 2):
                self._inverse, self._inverted, self._stale = inverse, free, False
                return warnings
            nearly, count = self._settled(inverse)
            if inverse.converge(0.02, 0.5 / COLLINEAR / typical):
                raise nearly_collinear(self.objective.columns(self._weights(nearly, count), 1e-3))
            exactly, rank = self._settled(inverse)
            if not 0 < rank == count:
                raise nearly_collinear(self.objective.columns(self._weights(nearly, count), 1e-3))
            warnings += self._hold(_relations(self._directions(exactly, rank)))

    def check_curvature(self) -> None:
        self._invert(self.objective.free, 0.02)

    def covariance(self, meat: Floats | None = None, drift: Floats | None = None) -> Covariance:
        x, reseal = self._exact_inverse(), partial(self._cohort.sealer.reseal, self._channels.products)
        drifts = np.empty((len(self.theta), 0)) if drift is None else (drift / self._scales)[:, None]
        if meat is None:
            matrix = x + x.public(drifts * drifts.T) if drifts.size else x
        else:
            scales, upper = np.append(self._scales, [1.0] * drifts.shape[1]), np.triu_indices(len(meat))
            joint = symmetric(self._seal((meat * np.multiply.outer(scales, scales))[upper]), len(meat))
            bread = side_by_side([x, x.public(drifts)])
            matrix = reseal(reseal(bread @ joint) @ bread.T)
        return SealedCovariance(matrix, self._scales * self.objective.free, self._cohort, self._channels)

    def trace(self, matrix: Floats, rest: float) -> float:
        x, scales = self._exact_inverse(), self._scales * self.objective.free
        joint = self._seal(np.append(matrix * np.multiply.outer(scales, scales), rest))
        found = self._cohort.sealer.open(
            self._cohort.adding(TRACE), (x.flat() * joint[:-1]).total() + joint[-1:], 60
        )
        return float(rounded(found, 30, 2.0**-44)[0])

    def solved(self, what: Release, vector: Floats) -> tuple[Floats, float]:
        x, sealer = self._exact_inverse(), self._cohort.sealer
        joint = self._seal(vector * self._scales * self.objective.free)
        solution = sealer.reseal(self._channels.products, x @ joint[:, None])[:, 0]
        found = sealer.open(
            self._cohort.adding(what), side_by_side([solution, (solution * joint).total()]), 60
        )
        return rounded(found[:-1], 36, _FINEST) * self._scales, float(rounded(found[-1:], 36, _FINEST)[0])

    def _exact_inverse(self) -> Sealed:
        return self._invert(self.objective.free, 1e-12).x

    def _seal(self, own: Floats) -> Sealed:
        if not reproducible.largest(own) < _LARGEST * _LARGEST:
            raise ModelError("A few rows outweigh all others. Look for extreme values or weights.")
        return self._cohort.sealer.seal(self._channels.products, own)

    def _restricted(self, free: Mask) -> Sealed:
        """The other parameters get a curvature of their own, and no gradient reaches them."""
        hessian = self._hessian
        if free.all():
            return hessian
        apart = hessian.public(np.diag(~free * self._trace / len(free)))
        return hessian * hessian.public(np.multiply.outer(free, free) * 1.0, 0) + apart

    def _cold(self, free: Mask) -> Inverse:
        trace = self._trace * (1 + np.count_nonzero(~free) / len(free))
        least = min(float(self._ridge.max()), trace / len(free) / 4)
        return Inverse.cold(self._channels, self._restricted(free), trace, least)

    def _invert(self, free: Mask, error: float, certain: bool = True) -> Inverse:
        inverse, changed = self._inverse, free != self._inverted
        if inverse is not None and (self._stale or changed.any()):
            start = inverse.x
            if changed.any():
                kept = start.public(np.multiply.outer(~changed, ~changed) * 1.0, 0)
                start = start * kept + start.public(np.diag(changed * len(free) / self._trace))
            inverse = Inverse.warm(self._channels, self._restricted(free), start)
        if not certain:
            inverse = inverse or self._cold(free)
            inverse.improve(error)
        elif inverse is None or not inverse.converge(error, 2.0**24):
            inverse = self._cold(free)
            if not inverse.converge(error, 2.0**46):
                raise separation(self.objective, self._weights(*self._settled(inverse)))
        self._inverse, self._inverted, self._stale = inverse, free, False
        return inverse

    def _open_step(self, inverse: Inverse, gradient: Sealed, free: Mask, zoom: float = 1.0) -> Floats:
        gradient = gradient * gradient.public(free * np.float64(zoom), 0)
        step = self._cohort.sealer.open(self._cohort.adding(STEP), inverse.times(gradient), 70)
        return np.where(free, -rounded(step / zoom, 28, _FINEST) * self._scales, 0.0)

    def _solve(self, free: Mask, fixed: Floats, slopes: Floats) -> Floats:
        """The best step of the free parameters, if the others take the `fixed` one and `slopes` are added."""
        gradient = self._slopes_after(fixed) + self._gradient.public(slopes * self._scales)
        return np.where(free, self._open_step(self._invert(free, _FINE), gradient, free), fixed)

    def _pulls(self, step: Floats, zeros: Mask, limits: Floats) -> Floats:
        """For each zero, which way its slope passes its limit, if it does; and roughly how far."""
        slopes = self._slopes_after(step)[np.flatnonzero(zeros)][:, None]
        limits = np.minimum(limits * self._scales, 2 * _LARGEST)[zeros, None] * [1, -1]
        excess = slopes - slopes.public(limits)
        signs = self._cohort.sealer.signs(self._cohort.adding(ZEROS), excess, 30, 40)
        pulls: Floats = (signs[:, 1] < 0) * 1.0 - (signs[:, 0] > 0)
        return pulls

    def _slopes_after(self, step: Floats) -> Sealed:
        # With few digits, which leaves room for the long trial steps along collinear columns.
        moves = self._hessian.public(step[:, None] / self._scales[:, None], 50)
        return self._gradient + (self._hessian @ moves)[:, 0]

    def _settled(self, inverse: Inverse) -> tuple[Sealed, int]:
        """The projection on the directions that have not been inverted, and their number."""
        inverse.step(0.98)
        inverse.step(0.9995)
        inverse.measure()
        return inverse.remainder, round(inverse.distance)

    def _directions(self, projection: Sealed, count: int) -> Floats:
        """Columns that span it."""
        probes = (
            draws.public(len(self.theta) * max(count, 1), "directions").reshape(len(self.theta), -1) - 0.5
        )
        found = self._cohort.sealer.open(
            self._cohort.adding(RELATIONS), projection @ projection.public(probes), 30
        )
        return found * self.objective.free[:, None]

    def _weights(self, projection: Sealed, count: int) -> Floats:
        weights: Floats = np.abs(self._directions(projection, count)).max(axis=1)
        return weights


def _relations(directions: Floats) -> dict[int, Floats]:
    """By elimination from the last parameter: those that depend on earlier ones, with the others' weights."""
    rest, found = [each / reproducible.largest(each) for each in directions.T], dict[int, Floats]()
    for at in reversed(range(len(directions))):
        if not rest or abs(rest[best := int(np.argmax([abs(each[at]) for each in rest]))][at]) < 1e-4:
            continue
        pivot = rest.pop(best)
        pivot = pivot / pivot[at]
        rest = [(left := each - each[at] * pivot) / reproducible.largest(left) for each in rest]
        found = {key: each - each[at] * pivot for key, each in found.items()} | {at: pivot}
    return {
        at: np.where((np.abs(each) > 1e-4) & (np.arange(len(each)) != at), each, 0.0)
        for at, each in found.items()
    }
