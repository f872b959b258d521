"""The result of `train` or `stats`, as tables for a terminal."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from p2pnode.common.names import listed
from p2pnode.report import terms
from p2pnode.text import printable, table

Result = Mapping[str, Any]

MAX_LINES = 60  # of one table; --json has the rest
MAX_MATRIX = 12  # columns of a matrix

_COUNTS = ("tp", "fp", "tn", "fn")
_NOT_COMPARED = (*_COUNTS, "rss", "tss", "deviance", "inertia")


def render_result(result: Result) -> str:
    if result["model"] == "stats":
        body = [*_columns(result), *_correlations(result["correlations"])]
    else:
        body = [
            *_coefficients(result),
            *_structure(result),
            *_metrics(result),
            *_worth(result.get("private") or {}),
        ]
    return "\n\n".join(filter(None, [_lines(_heading(result)), *body, _lines(_remarks(result))]))


def _heading(result: Result) -> Iterator[str]:
    members = ", ".join(result.get("members") or ()) or "this site"
    rows = f"{result['rows']:,} rows"
    if result.get("test_rows"):
        rows += f", and {result['test_rows']:,} held out"
    if result["model"] == "stats":
        yield f"Joint statistics of {members}: {rows}."
    else:
        label = f" of {result['label']}" if "label" in result else ""
        yield f"{result['model']} model{label}, by {members}: {rows}."
        state = "Converged" if result["converged"] else "NOT CONVERGED"
        solver = f" of {result['solver']}" if "solver" in result else ""
        params = ", ".join(f"{name}={value}" for name, value in result.get("params", {}).items())
        yield f"{state} after {result['rounds']} rounds{solver}{f' ({params})' if params else ''}."
    if "positive" in result:
        yield f"Positive class: {result['positive']}."
    if result.get("baselines"):
        yield f"Baselines: {', '.join(f'{name}={level}' for name, level in result['baselines'].items())}."
    if result.get("job"):
        yield f"Job {result['job']}"
    if result.get("model_hash") and result["model"] != "stats":
        yield f"Model hash {result['model_hash']}"


def _coefficients(result: Result) -> Iterator[str]:
    if inference := result.get("inference"):
        yield _terms(inference)
        totals = {"deviance": "Deviance", "log_likelihood": "log-likelihood", "aic": "AIC"}
        yield ", ".join(
            f"{title} {_figure(inference[key], 7)}" for key, title in totals.items() if key in inference
        )
    elif isinstance(result.get("intercept"), Mapping):
        classes = list(result["coef"])[:MAX_MATRIX]
        rows = [[name, *(result["coef"][each][name] for each in classes)] for name in result["mean"]]
        yield _table(["term", *classes], [["(intercept)", *map(result["intercept"].get, classes)], *rows])
    elif "coef" in result:
        mean, std = result["mean"], result["std"]
        rows = [
            [name, coef, coef * std[name], mean[name], std[name]] for name, coef in result["coef"].items()
        ]
        if "intercept" in result:
            rows.insert(0, ["(intercept)", result["intercept"], "", "", ""])
        yield _table(["term", "coefficient", "standardised", "mean", "std"], rows)


def _structure(result: Result) -> Iterator[str]:
    if ranked := terms.importances(result):
        yield _table(
            ["column", "importance"], [[row["column"], f"{row['importance']:.1%}"] for row in ranked]
        )
    if "centres" in result:
        centres = result["centres"][:MAX_MATRIX]
        rows = [[name, *(centre[name] for centre in centres)] for name in result["mean"]]
        sizes = ["(rows)", *result["cluster_sizes"][:MAX_MATRIX]]
        yield _table(["cluster", *map(str, range(len(centres)))], [sizes, *rows])


def _terms(inference: Result) -> str:
    ratio = inference.get("ratio")
    keys = ("ratio", "ratio_low", "ratio_high") if ratio else ("low", "high")
    titles = [f"{ratio} ratio"] * bool(ratio) + ["95% from", "to"]
    return _table(
        ["term", "coefficient", "std error", "p", *titles],
        [
            [row[key] for key in ("term", "estimate", "std_error", "p_value", *keys)]
            for row in inference["terms"]
        ],
    )


def _metrics(result: Result) -> Iterator[str]:
    metrics = result["metrics"]
    if figures := [
        [name, value] for name, value in metrics.items() if _is_figure(value) and name not in _COUNTS
    ]:
        yield _table([f"on the {result['metrics_on']} rows", ""], figures)
    if "tp" in metrics:
        yield "  ".join(f"{name.upper()} {metrics[name]}" for name in _COUNTS)
    if "confusion" in metrics and len(result["classes"]) <= MAX_MATRIX:
        rows = [[name, *row] for name, row in zip(result["classes"], metrics["confusion"], strict=True)]
        yield _table(["actual \\ predicted", *result["classes"]], rows)


def _worth(private: Result) -> Iterator[str]:
    if joint := private.get("joint"):
        local = private.get("local") or {}
        names = [name for name, value in joint.items() if _is_figure(value) and name not in _NOT_COMPARED]
        rows = [[name, joint[name], local.get(name)] for name in names]
        yield (
            f"Was it worth joining? On this site's {private['test_rows']:,} held-out rows (not shared):\n"
            + _table(["", "joint model", "this site alone"], rows)
        )


def _columns(result: Result) -> Iterator[str]:
    if numbers := [list(row.values()) for row in terms.numeric_columns(result)]:
        yield _table(["column", "count", "missing", "mean", "std", "~25%", "~50%", "~75%"], numbers, None)
    levels = [
        ["" if at else name, row["level"], row["count"], f"{row['share']:.1%}"]
        for name, rows in groupby(terms.levels(result), lambda row: row["column"])
        for at, row in enumerate(rows)
    ]
    if levels:
        yield _table(["column", "level", "rows", "share"], levels, None)


def _correlations(matrix: Mapping[str, Mapping[str, float | None]]) -> Iterator[str]:
    names = list(matrix)
    if len(names) > MAX_MATRIX:
        pairs = [
            (a, b, r) for at, a in enumerate(names) for b in names[:at] if (r := matrix[a][b]) is not None
        ]
        strongest = sorted(pairs, key=lambda pair: -abs(pair[2]))[:MAX_MATRIX]
        yield _table(["strongest correlations", "", "r"], [[b, a, f"{r:+.2f}"] for a, b, r in strongest])
    elif names:
        rows = [[a, *(None if r is None else f"{r:+.2f}" for r in matrix[a].values())] for a in names]
        yield _table(["correlation", *names], rows)


def _remarks(result: Result) -> Iterator[str]:
    if absent := result.get("not_in_cohort"):
        yield f"Not in the cohort: {listed((f'{name} ({why})' for name, why in absent.items()), 8)}."
    if result.get("left_out"):
        yield f"Rows left out: {result['left_out']:,}."
    for key, title in (("filled", "Gaps filled"), ("folded", "Rows with a rare level, folded")):
        if result.get(key):
            yield f"{title}: {', '.join(f'{name} {rows:,}' for name, rows in result[key].items())}."
    yield from (f"Warning: {warning}" for warning in result["warnings"])
    yield from (f"Note: {note}" for note in (result.get("private") or {}).get("notes", ()))


def _lines(lines: Iterator[str]) -> str:
    return "\n".join(map(printable, lines))


def _table(header: list[str], rows: list[list[Any]], most: int | None = MAX_LINES) -> str:
    shown = rows[:most]
    rest = (
        f"\n... and {len(rows) - len(shown):,} more; --json has them all." if len(shown) < len(rows) else ""
    )
    return table(header, [[_figure(cell) for cell in row] for row in shown]) + rest


def _is_figure(value: object) -> bool:
    return value is None or isinstance(value, int | float)


def _figure(value: object, digits: int = 4) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"
    return "-" if value is None else str(value)
