"""The values of an expression in a batch of rows."""

import operator
from collections.abc import Callable, Container
from functools import reduce
from typing import Any

import numpy as np

from p2pnode.common.names import level_key
from p2pnode.models.language.expressions import FUNCTIONS, Node
from p2pnode.models.seam import Categories, Floats, Mask

Columns = Callable[[str], Floats | Categories]

_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in FUNCTIONS},
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "negative": np.negative,
    "not": np.logical_not,
    "and": lambda *parts: reduce(operator.and_, parts),
    "or": lambda *parts: reduce(operator.or_, parts),
    "in": lambda values, *wanted: np.isin(values, wanted),
    "not in": lambda values, *wanted: ~np.isin(values, wanted),
}


def is_missing(column: Floats | Categories) -> Mask:
    return column.codes < 0 if isinstance(column, Categories) else np.isnan(column)


@np.errstate(all="ignore")
def evaluate(node: Node, columns: Columns, verbatim: Container[str] = ()) -> Any:
    """As in pandas, a missing value equals nothing, and is neither above nor below anything."""
    if not node.parts:
        return columns(node.value) if node.op == "column" else float(node.value)
    if node.op in ("is missing", "is not missing"):
        return is_missing(evaluate(node.parts[0], columns)) == (node.op == "is missing")
    if node.parts[0].type == "category":
        return _among_levels(node, columns, verbatim) == (node.op in ("==", "in"))
    return _OPERATIONS[node.op](*(evaluate(part, columns, verbatim) for part in node.parts))


def _among_levels(node: Node, columns: Columns, verbatim: Container[str]) -> Any:
    subject, *levels = sorted(node.parts, key=lambda part: part.op != "column")
    wanted = {level_key(each.value, subject.value in verbatim) for each in levels}
    column = columns(subject.value)
    if not isinstance(column, Categories):  # it is empty at this site
        return np.zeros(len(column), bool)
    found = [level_key(name, subject.value in verbatim) in wanted for name in column.names]
    return np.array([*found, False])[column.codes]


def as_categories(column: Floats | Categories) -> Categories:
    """Numbers as levels, spelt in the shortest way."""
    if isinstance(column, Categories):
        return column
    values, codes = np.unique(column, return_inverse=True)
    names = [np.format_float_positional(value + 0.0, trim="-") for value in values[~np.isnan(values)]]
    return Categories(np.where(np.isnan(column), -1, codes).astype(np.int32), names)
