"""How a cohort's operations fail."""

from p2pnode.mpc.errors import CohortError, Unencodable

__all__ = ["CannotResume", "CohortError", "Stopped", "Unencodable"]


class Stopped(Exception):
    """The session was closed, so the algorithm must unwind."""


class CannotResume(CohortError):
    """The journal no longer holds the job's first totals."""
