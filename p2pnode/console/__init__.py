"""The web console: a client of the control API, served by the daemon to its owner's browser."""
