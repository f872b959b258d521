"""What each file that a cohort signs calls itself."""

MODEL_FORMAT = "p2pnode-model"
STATS_FORMAT = "p2pnode-stats"  # the figures of any one analysis
STUDY_FORMAT = "p2pnode-study"
