"""Differential privacy: the one way in which a private analysis reaches its cohort, and what rests on it."""
