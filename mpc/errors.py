"""Why a joint computation stopped, by who may be told."""


class CohortError(Exception):
    """Members disagree, or one broke the protocol. `member` is that one, where it is known."""

    def __init__(self, message: str, member: bytes | None = None) -> None:
        super().__init__(message)
        self.member = member


class PeerStopped(CohortError):
    """`member` found a fault, and is not known to be its cause."""


class Unencodable(Exception):
    """One of this site's own values cannot enter a sum. Only its owner may read the message."""
