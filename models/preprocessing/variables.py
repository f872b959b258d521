"""The columns that are worked out from those that are read, such as `log(bmi)`."""

from collections import Counter
from collections.abc import Container, Mapping

import numpy as np
from msgspec.structs import replace
from nacl.hashlib import blake2b

from p2pnode.common.names import counted, level_key, listed
from p2pnode.models.language.expressions import Node
from p2pnode.models.language.formulas import SITE
from p2pnode.models.language.values import as_categories, evaluate, is_missing
from p2pnode.models.limits import MAX_VALUE
from p2pnode.models.seam import Batch, Categories, Floats, Mask


def with_variables(variables: Mapping[str, Node], verbatim: Container[str], site: str, batch: Batch) -> Batch:
    """Each row's values rest on that row alone. One that is not defined is missing: see `undefined`."""
    columns = dict(batch.columns)
    if any(SITE in node.columns for node in variables.values()):
        columns.setdefault(SITE, Categories(np.zeros(batch.size, np.int32), [site]))
    for name, node in variables.items():
        if node.op == "identity":
            columns[name] = _identities(columns[node.parts[0].value], node.parts[0].value in verbatim)
        elif name not in columns or node.op != "column":
            values = _numbers(node, columns)
            columns[name] = as_categories(values) if node.op == "C" else values
    return replace(batch, columns=columns)


def undefined(variables: Mapping[str, Node], batch: Batch) -> Counter[str]:
    """The rows in which a variable has no value, although all that it is made from has."""
    found = Counter[str]()
    for name, node in variables.items():
        if node.op not in ("column", "identity"):
            found[name] = int((is_missing(batch.columns[name]) & ~_lacking(node, batch.columns)).sum())
    return +found


def why_undefined(variables: Mapping[str, Node], rows: Counter[str]) -> str:
    causes = {
        "log": "a logarithm of zero or less",
        "sqrt": "a root of a negative number",
        "/": "a division by zero",
    }
    name, count = rows.most_common(1)[0]
    ops = {each.op[:3] if each.op.startswith("log") else each.op for each in variables[name].walk()}
    why = " or ".join(cause for op, cause in causes.items() if op in ops) or "no finite number"
    return f"{name} is {why} in {counted(count, 'row')}. Look at {listed(variables[name].columns)} there."


def _numbers(node: Node, columns: Mapping[str, Floats | Categories]) -> Floats:
    node = node.parts[0] if node.op == "C" else node
    values = evaluate(node, columns.__getitem__) * 1.0
    defined = (np.abs(values) <= MAX_VALUE) & ~_lacking(node, columns)
    # Else a comparison would hide a logarithm of zero, and count it as false.
    for part in node.walk():
        if part is not node and part.parts and part.columns and part.type == "numeric":
            defined &= np.isfinite(evaluate(part, columns.__getitem__)) | _lacking(part, columns)
    return np.where(defined, values, np.nan)


def _lacking(node: Node, columns: Mapping[str, Floats | Categories]) -> Mask:
    """Unlike a filter, a formula's comparison has no value where a column has none, unless it asks that."""
    lacking: Mask = np.any([is_missing(columns[name]) for name in node.columns], axis=0)
    return lacking & (not any(each.op.endswith("missing") for each in node.walk()))


def _identities(column: Floats | Categories, verbatim: bool) -> Floats:
    """A number for each group, the same in every batch."""
    if not isinstance(column, Categories):
        return column
    used, places = np.unique(column.codes, return_inverse=True)
    keys = (level_key(column.names[code], verbatim) if code >= 0 else "" for code in used.tolist())
    numbers = [int.from_bytes(blake2b(key.encode(), 16).digest()[:8]) >> 2 for key in keys]
    return np.array(numbers, np.uint64).view(np.float64)[places]
