"""A node's notice that it was restored from a backup. It changes no state: its height is its meaning."""

from p2pnode.chain.codec import Record


class Restored(Record, frozen=True, tag="restored"):
    """The lost copy of the node cannot have signed above the block that holds this."""
