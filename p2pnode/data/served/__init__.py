"""The record of rows served, which protects against differencing."""
