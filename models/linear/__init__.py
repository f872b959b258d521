"""Generalised linear models: families, links, coefficients and their standard errors."""
