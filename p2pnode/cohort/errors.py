"""How a cohort's operations fail."""

from p2pnode.mpc.errors import CohortError, Unencodable

__all__ = ["CannotResume", "CohortError", "OwnFault", "Stopped", "Unencodable"]


class Stopped(Exception):
    """The session was closed, so the algorithm must unwind."""


class OwnFault(CohortError):
    """This member cannot go on from its journal. The others could, without it."""


class CannotResume(OwnFault):
    """The journal no longer holds the job's first totals."""
