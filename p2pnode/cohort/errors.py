"""How a cohort's operations fail."""

from p2pnode.mpc.errors import CohortError, Unencodable

__all__ = ["CohortError", "Stopped", "Unencodable"]


class Stopped(Exception):
    """The session was closed, so the algorithm must unwind."""
