"""Measurements of the real path. See docs/performance.md."""
