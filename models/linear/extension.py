"""A parameter that a generalised linear model estimates beside its coefficients, by profile likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from p2pnode.models.linear.family import Family
from p2pnode.models.linear.problem import Problem
from p2pnode.models.model import Parameters
from p2pnode.models.preprocessing import Table
from p2pnode.models.seam import Floats
from p2pnode.models.solvers.profile import Nuisance, Profile


class Extension(Nuisance, ABC):
    has_likelihood = True  # that can be reported, and compared between models

    @abstractmethod
    def findings(self, found: Profile, dispersion: float) -> tuple[dict[str, object], list[str]]:
        """Keys of the result, and warnings."""

    def varied(self, value: float) -> tuple[Family, Problem] | None:
        """What the model's family and problem become at this value, if its rows are still independent."""
        return None

    def slopes(self, value: float, theta: Floats) -> Callable[[Table], Floats]:
        """Each row's part of `slope`, for a sandwich."""
        raise NotImplementedError

    def parameters(self, value: float) -> Parameters:
        """More arrays for the model file."""
        return {}

    def own_figures(self, found: Profile) -> dict[str, object]:
        """For this site alone."""
        return {}
