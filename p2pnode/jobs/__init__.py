"""A job's life on one node, from request to result."""
