"""How the chain says no. Any other exception is a bug of our own."""


class Invalid(Exception):
    """Bytes that no honest node makes: malformed, not canonical, too large or badly signed."""


class Rejected(Exception):
    """A well-formed transaction that the contracts refuse in this state. The message is for the user."""
