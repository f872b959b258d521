"""What each solver shows the cohort."""

from p2pnode.models.plan import Plan
from p2pnode.models.sealing import KEYS, in_a_pair
from p2pnode.models.seam import Release
from p2pnode.models.solvers import sealed
from p2pnode.models.solvers.choice import NEWTON
from p2pnode.models.solvers.descent import CHANGES, CURVATURE
from p2pnode.models.solvers.objective import GRADIENT, HESSIAN
from p2pnode.mpc.committee import MIN_MEMBERS

_GRADIENTS = "the joint loss and gradient, from enough of which single rows can be worked out."
_HESSIAN = "weighted sums of products of each pair of columns. A cell of it can rest on one row."
_SEALED = [KEYS, sealed.LOSS, sealed.DERIVATIVES, sealed.PROGRESS, sealed.STEP, sealed.RELATIONS]


def releases(plan: Plan) -> list[Release]:
    if plan.solver in NEWTON:
        return _of_newton(plan)
    checks = [*_SEALED, in_a_pair(HESSIAN, f"With no penalty, they see the Hessian: {_HESSIAN}")]
    if plan.solver == "lbfgs":
        return [Release(GRADIENT, f"In each round, {_GRADIENTS}"), *checks]
    rate = [CURVATURE] if plan.params.get("learning_rate", "auto") == "auto" else []
    return [
        CHANGES,
        *rate,
        Release(GRADIENT, "At the end, up to twice, the joint loss and gradient."),
        *checks,
    ]


def _of_newton(plan: Plan) -> list[Release]:
    wide = f"With over {sealed.MAX_PARAMETERS} parameters, in each round"
    found = list(_SEALED)
    if not plan.inference:
        found.append(sealed.ZEROS)
    found.append(Release(GRADIENT, f"{wide}, {_GRADIENTS}", fewest=MIN_MEMBERS))
    if plan.solver == "newton":
        found.append(Release(HESSIAN, f"{wide}, the joint Hessian: {_HESSIAN}", fewest=MIN_MEMBERS))
    return [
        *found,
        in_a_pair(GRADIENT, "They see each round's gradient."),
        in_a_pair(HESSIAN, f"They see the Hessian: {_HESSIAN}"),
    ]
