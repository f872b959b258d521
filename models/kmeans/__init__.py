"""k-means clustering, exact and private."""
