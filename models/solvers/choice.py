"""Which solver minimises a convex objective, and the checks around it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from p2pnode.models.errors import ModelError
from p2pnode.models.limits import MAX_NEWTON_PARAMETERS, MAX_ROUNDS
from p2pnode.models.model import Fit, Parameters, Training
from p2pnode.models.plan import Plan
from p2pnode.models.sealing import sealing
from p2pnode.models.seam import Floats
from p2pnode.models.settings import Setting
from p2pnode.models.solvers import handover, sealed
from p2pnode.models.solvers.descent import local_descent, safe_rate
from p2pnode.models.solvers.lbfgs import lbfgs
from p2pnode.models.solvers.newton import newton, remaining
from p2pnode.models.solvers.objective import Objective
from p2pnode.models.solvers.quadratic import OpenQuadratic, Quadratic
from p2pnode.models.stopping import Stop

NARROW = 400  # parameters, up to which `auto` picks Newton for one or two sites

SETTINGS = {
    "tol": Setting(float, "auto", above=True, high=1, choices=("auto",)),
    "max_iter": Setting(int, "auto", low=1, high=MAX_ROUNDS, choices=("auto",)),
}
DESCENT_SETTINGS = {
    "learning_rate": Setting(float, "auto", above=True, high=1e9, choices=("auto",)),
    "local_steps": Setting(int, 20, low=1, high=1_000),
}
NEWTON = ("auto", "newton")
DESCENTS = ("local-gd", "average")

# The threshold, the rounds that make a trend flat, and the most rounds.
_STOPS = {
    "newton": (1e-7, 8, 100),
    "lbfgs": (1e-9, 100, 5_000),
    "local-gd": (1e-7, 50, 5_000),
    "average": (1e-7, 50, 5_000),
}


@dataclass(frozen=True, kw_only=True)
class Solution:
    theta: Floats
    model: Quadratic  # its objective has collinear columns no longer free
    solver: str
    stop: Stop
    converged: bool
    warnings: list[str]

    @property
    def objective(self) -> Objective:
        return self.model.objective

    def as_fit(self, parameters: Parameters, report: Mapping[str, Any]) -> Fit:
        report = {"solver": self.solver, "stopped_by": self.stop.reason, **report}
        return Fit(
            parameters, len(self.stop.history), self.converged, self.stop.history, report, self.warnings
        )


def check_size(plan: Plan, size: int) -> None:
    if size > MAX_NEWTON_PARAMETERS and (plan.solver == "newton" or plan.inference):
        raise ModelError(
            f"The model has {size} parameters, and Newton's method and --inference take up to "
            f"{MAX_NEWTON_PARAMETERS}. Use --solver lbfgs without --inference, or name fewer --features."
        )


def solve(
    objective: Objective, training: Training, peak: float = 1.0, needs_hessian: bool = False
) -> Solution:
    """`peak` is how far the curvature may grow beyond its value at the start."""
    plan, settings, size = training.plan, training.settings, len(objective.start)
    needs_hessian |= plan.inference
    cohort = sealing(objective.cohort)
    seals = cohort is not None and size <= sealed.MAX_PARAMETERS
    solver: str = plan.solver
    if solver == "auto":
        solver = "newton" if seals or needs_hessian or (cohort is None and size <= NARROW) else "lbfgs"
    check_size(plan, size)
    # A Hessian that is too large to seal is opened only if the job asks for that solver.
    has_hessian = seals or (size <= MAX_NEWTON_PARAMETERS and (cohort is None or plan.solver == "newton"))
    if needs_hessian and not has_hessian:
        raise ModelError(
            f"The model has {size} parameters, and only up to {sealed.MAX_PARAMETERS} can be sealed. "
            "Name fewer --features, or add --solver newton, which shows the cohort the Hessian."
        )
    model = sealed.SealedQuadratic(objective, cohort) if cohort and seals else OpenQuadratic(objective)
    stop = _stop(solver, objective, training)

    warnings: list[str] = []
    examined = not objective.penalised and has_hessian
    if examined or solver == "newton":
        model.move(objective.start, True)
    if examined:
        warnings, objective = model.hold_collinear(), model.objective
    elif not objective.penalised:
        warnings.append(
            "The table is too wide to be checked for collinearity or separation. Consider a penalty."
        )

    resumed = replace(objective, start=handover.start(objective, training))
    if solver == "newton":
        if not np.array_equal(resumed.start, objective.start):
            model.move(resumed.start, True)
        theta = newton(model, stop)
    elif solver == "lbfgs":
        theta = lbfgs(resumed, stop)
    else:
        adapt = settings["learning_rate"] == "auto"
        theta = local_descent(
            resumed,
            training.own_count,
            stop,
            rate=safe_rate(objective, training.own_count, peak) if adapt else settings["learning_rate"],
            steps=settings["local_steps"],
            corrected=solver == "local-gd",
            adapt=adapt,
        )
    warnings += stop.warnings()
    converged = stop.converged
    if solver == "average" and objective.cohort.size > 1:
        warnings.append("Plain averaging does not reach the pooled fit where sites differ; local-gd does.")
    elif examined and solver != "newton" and (distance := remaining(model, theta)) > 1e4 * stop.threshold:
        warnings.append(f"The coefficients are about {distance:.2g} from the optimum. Use --solver newton.")
        converged = False
    return Solution(
        theta=theta, model=model, solver=solver, stop=stop, converged=converged, warnings=warnings
    )


def _stop(solver: str, objective: Objective, training: Training) -> Stop:
    threshold, patience, rounds = _STOPS[solver]
    tol, max_iter = training.settings["tol"], training.settings["max_iter"]
    stop = Stop(
        threshold if tol == "auto" else tol,
        patience,
        rounds if max_iter == "auto" else max_iter,
        training.progress,
    )
    if reached := training.reached:
        stop.note = lambda theta: reached(handover.point(objective, theta))
    return stop
