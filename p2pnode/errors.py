"""The failure that a user can act on."""


class UserError(Exception):
    """Its message names the cause and the next step, and is shown without a traceback."""


def first_cause(error: BaseException) -> BaseException:
    """What failed first in a group of tasks."""
    return first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
