"""A table's stored rows, and those of them that a job selects."""
