"""Gradient-boosted trees from joint histograms."""
