"""What a job runs: joint statistics, or the training and evaluation of a model."""
