"""The floors that no job can lower, and the limits past which a job is refused."""

FLOOR = 5  # rows behind any level, leaf, cluster or published bin, and between two row sets
MIN_ROWS = 2 * FLOOR  # usable rows at a site
ROWS_PER_PARAMETER = 3  # joint rows for each parameter of a linear model

MAX_FEATURES = 5_000  # columns in a plan
MAX_LEVELS = 1_000  # of one category; the smallest of any more are folded
MAX_CLASSES = 100
MAX_WIDTH = 10_000  # columns once categories are expanded
MAX_PRIVATE_FEATURES, MAX_PRIVATE_WIDTH = 500, 1_000  # the same two limits, under --epsilon
MAX_NEWTON_PARAMETERS = 1_000
MAX_FOLDS = 20
MAX_ROUNDS = 100_000
MAX_VALUE = 1e30  # in size, for any cell
MAX_EXPONENT = 69.0  # of a predicted rate or hazard, which is then about MAX_VALUE

# Fixed-point ranges for sums over raw cells: up to 2**40 rows of MAX_VALUE, and full precision at 1e-30.
COUNT_BITS = 48
RAW_SUMS = {"magnitude": 142, "precision": 154}
RAW_SQUARES = {"magnitude": 244, "precision": 254}
# Means over standardised rows are small, and need little more than a float's precision.
MEANS = {"magnitude": 50, "precision": 62}
