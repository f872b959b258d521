"""The level of confidence intervals."""

from statistics import NormalDist

LEVEL = 0.95
REACH = NormalDist().inv_cdf((1 + LEVEL) / 2)  # of an interval, in standard errors
