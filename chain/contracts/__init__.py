"""Native contracts: deterministic, integer-only, and aware of height but not of time."""
