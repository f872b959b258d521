"""The failure that a user can act on."""


class UserError(Exception):
    """Its message names the cause and the next step, and is shown without a traceback."""
