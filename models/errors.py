"""Why a fit stopped, by who may be told."""


class ModelError(Exception):
    """A bad plan, a bad model file or a joint fit that failed. Its message rests on nothing private."""

    def __init__(self, message: str, private: str = "") -> None:
        """`private` adds what only this site's owner may read."""
        super().__init__(message)
        self.private = private


class SiteError(ModelError):
    """A fault in this site's own rows. Only its owner may read the message."""


class Separated(ModelError):
    """The columns part the outcome's classes, so no finite coefficients fit best."""


class RowsError(ModelError, ValueError):
    """Rows that a model cannot take. A ValueError too, which is what scikit-learn's tools expect."""


def constant_warning(name: str) -> str:
    """Preprocessing and a solver can each find this, and it is said once."""
    return f"The column {name!r} is constant, so it has no effect."
