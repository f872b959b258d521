"""Train one model across organisations through secret-shared sums."""
