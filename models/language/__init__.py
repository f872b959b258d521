"""Filters and formulas: text that is parsed into closed trees, and never run as code."""
