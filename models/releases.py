"""What an analysis declares that the cohort will see, and the cohort that holds it to that."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from p2pnode.models.errors import ModelError
from p2pnode.models.seam import Cohort, Floats, Operation, Release

ANYTHING = "*"  # the name of a release that covers all others
EARLIER = Release("where the fit was", "If a device is lost, the coefficients that the fit had reached.")


class DeclaredCohort:
    """Refuses a release that was not declared, before anything of it leaves."""

    def __init__(self, cohort: Cohort, declared: Iterable[Release], one_owner: bool = False) -> None:
        self._cohort, self.one_owner = cohort, one_owner
        self._declared = {
            (release.name, release.operation)
            for release in declared
            if release.is_for(cohort.size, one_owner)
        }

    @property
    def size(self) -> int:
        return self._cohort.size

    def sum(self, what: Release | str, values: Floats, *, magnitude: int, precision: int) -> Floats:
        return self._cohort.sum(self._checked(what, "sum"), values, magnitude=magnitude, precision=precision)

    def agree(self, what: Release | str, own: Floats, accept: Callable[[Floats], bool]) -> Floats:
        return self._cohort.agree(self._checked(what, "agree"), own, accept)

    def union(self, what: Release | str, names: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        return self._cohort.union(self._checked(what, "union"), names)

    def _checked(self, what: Release | str, operation: Operation) -> str:
        if self._declared.isdisjoint([(str(what), operation), (ANYTHING, "sum")]):
            raise ModelError(
                f"The analysis did not declare the {operation} of {str(what)!r}, so no owner has approved "
                "it, and it was withheld. Its author must add it to `disclosures`."
            )
        return str(what)
