"""The local control API, which only the node's owner can call."""
