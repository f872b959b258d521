"""What a fit found, as plain rows: a model's terms, or the columns of `stats`."""

from collections.abc import Mapping
from typing import Any

Result = Mapping[str, Any]
Row = dict[str, Any]

INTERCEPT = "(intercept)"


def terms(result: Result) -> list[Row]:
    """A row for each coefficient, with the `std` of its column and whatever inference adds."""
    if "coef" not in result:
        return []
    intercept = result.get("intercept")
    outputs = (
        [(f"{name}: ", intercept[name], slopes) for name, slopes in result["coef"].items()]
        if isinstance(intercept, Mapping)
        else [("", intercept, result["coef"])]
    )
    rows = {
        prefix + name: {"term": prefix + name, "estimate": estimate, "std": result["std"].get(name)}
        for prefix, constant, slopes in outputs
        for name, estimate in ({INTERCEPT: constant} | slopes).items()
        if estimate is not None
    }
    if inference := result.get("inference"):
        return [row | {"std": rows[row["term"]]["std"]} for row in inference["terms"]]
    return list(rows.values())


def clusters(result: Result) -> list[Row]:
    found = zip(result.get("cluster_sizes", ()), result.get("centres", ()), strict=True)
    return [{"(cluster)": at, "(rows)": size, **centre} for at, (size, centre) in enumerate(found)]


def importances(result: Result) -> list[Row]:
    ranked = sorted(result.get("importances", {}).items(), key=lambda item: -item[1])
    return [{"column": name, "importance": share} for name, share in ranked]


def numeric_columns(result: Result) -> list[Row]:
    return [
        {"column": name}
        | {key: column[key] for key in ("count", "missing", "mean", "std")}
        | dict(zip(("25%", "50%", "75%"), column["quartiles"] or [None] * 3, strict=True))
        for name, column in result["columns"].items()
        if column["kind"] == "numeric"
    ]


def levels(result: Result) -> list[Row]:
    return [
        {"column": name, "level": level, "count": rows, "share": rows / (column["count"] + column["missing"])}
        for name, column in result["columns"].items()
        if column["kind"] == "category"
        for level, rows in [
            *column["levels"].items(),
            *((f"({rest})", column[rest]) for rest in ("other", "missing") if column[rest]),
        ]
    ]
