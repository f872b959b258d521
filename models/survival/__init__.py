"""Models of the time to an event."""
