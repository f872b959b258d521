"""Estimators, solvers, preprocessing, metrics and the model file. No network."""
