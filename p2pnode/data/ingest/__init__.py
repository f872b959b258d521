"""Taking a snapshot of a file."""
