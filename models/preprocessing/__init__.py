"""Joint preprocessing, from raw rows to what a model sees. `standardise.py` runs its steps."""

from p2pnode.models.preprocessing.batches import numbers, take
from p2pnode.models.preprocessing.columns import MISSING, OTHER, Category, Number
from p2pnode.models.preprocessing.fitted import Encoding, Preprocessing
from p2pnode.models.preprocessing.table import Table

__all__ = ["MISSING", "OTHER", "Category", "Encoding", "Number", "Preprocessing", "Table", "numbers", "take"]
