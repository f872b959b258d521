"""The joint results of any model, or of `stats`, as sections of a page."""

from collections.abc import Iterator, Mapping
from typing import Any

from p2pnode.report import plots, terms
from p2pnode.report.markup import Content, Element, h
from p2pnode.report.parts import MAX_ROWS, Cell, aside, facts, figure, section, table, tiles, warnings
from p2pnode.report.terms import Result, Row

MAX_MATRIX = 20  # columns of a confusion or correlation matrix

_TITLES = {
    "mlp": "MLP",
    "kmeans": "K-means",
    "auc": "AUC",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "rss": "RSS",
    "tss": "TSS",
    "aic": "AIC",
    "df_residual": "Residual df",
}
_COUNTS = ("tp", "fp", "tn", "fn")


def title_of(key: str) -> str:
    return _TITLES.get(key, key.replace("_", " ").capitalize())


def scores(metrics: Mapping[str, Any]) -> dict[str, float]:
    """The metrics that are single figures, with AUC first."""
    found = {key: value for key, value in metrics.items() if isinstance(value, int | float)}
    return {key: found[key] for key in sorted(found, key=lambda key: key != "auc") if key not in _COUNTS}


def heading(model: str, label: str | None) -> str:
    if model == "stats":
        return "Joint statistics"
    return f"{title_of(model)} model" + (f" of {label}" if label else "")


def findings(result: Result, own: Element | None) -> Iterator[Content]:
    """`own` is what one site adds for itself, if anything."""
    yield warnings(result["warnings"])
    if result["model"] == "stats":
        yield from _statistics(result)
        yield own
        return
    yield _performance(result)
    yield own
    if rows := terms.terms(result):
        yield _coefficients(result, rows)
    if rows := terms.importances(result):
        yield _importances(rows)
    if "centres" in result:
        yield _clusters(result)
    if "confusion" in result["metrics"] or "tp" in result["metrics"]:
        yield _confusion(result)


def data_facts(result: Result) -> Element:
    def each(key: str, form: str) -> str:
        return "; ".join(form.format(name, figure(value)) for name, value in result.get(key, {}).items())

    held = f" for training, {result['test_rows']:,} held out" if result.get("test_rows") else ""
    return facts(
        [
            ("Sites", ", ".join(result["members"])),
            ("Joint rows", f"{result['rows']:,}{held}"),
            ("Rows left out", result["left_out"] and f"{result['left_out']:,}"),
            ("Classes", ", ".join(result.get("classes", ()))),
            ("Positive class", result.get("positive")),
            ("Baselines", each("baselines", "{}={}")),
            ("Gaps filled in", each("filled", "{}: {}")),
            ("Rare levels folded", each("folded", "{}: {} rows")),
            ("Columns left out", each("dropped", "{}: {}")),
        ]
    )


def _performance(result: Result) -> Element:
    metrics, curves = result["metrics"], result["curves"]
    rows = (
        f"the cohort's {result['test_rows']:,} held-out rows"
        if result["metrics_on"] == "test"
        else "the rows that it was trained on, which flatters a model"
    )
    shown = [
        (title_of(key), f"{value:.3f}" if 0.1 <= abs(value) < 10 else figure(value))
        for key, value in scores(metrics).items()
    ]
    return section(
        "Performance",
        [aside(f"Scored on {rows}."), tiles(shown)] if shown else None,
        h(
            "div.plots",
            plots.roc(curves["roc"], metrics["auc"]) if "roc" in curves else None,
            plots.calibration(curves["calibration"]) if "calibration" in curves else None,
            plots.convergence(list(enumerate(result["history"], 1))),
        ),
    )


def _coefficients(result: Result, rows: list[Row]) -> Element:
    def effect(row: Row, key: str) -> Any:
        return None if row.get(key) is None else row[key] * (row["std"] or 0.0)

    if len(rows) > MAX_ROWS:
        rows = sorted(rows, key=lambda row: -abs(effect(row, "estimate")))
    strips = plots.intervals(
        [(effect(row, "estimate"), effect(row, "low"), effect(row, "high")) for row in rows[:MAX_ROWS]]
    )
    inference = result.get("inference") or {}
    columns = {"Coefficient": "estimate"}
    if ratio := inference.get("ratio"):
        columns |= {f"{ratio.capitalize()} ratio": "ratio", "95% from": "ratio_low", "to": "ratio_high"}
    elif inference:
        columns |= {"95% from": "low", "to": "high"}
    if inference:
        columns = {"Coefficient": "estimate", "Std error": "std_error"} | columns | {"p": "p_value"}
    cells: list[list[Cell]] = [
        [
            row["term"],
            *(row[key] for key in columns.values()),
            *([] if inference else [None if row["std"] is None else effect(row, "estimate")]),
            "" if row["std"] is None or at >= MAX_ROWS else strips[at],
        ]
        for at, row in enumerate(rows)
    ]
    return section(
        "Coefficients",
        aside(
            "In the columns' own units. The plot has them on one scale: the effect of one standard deviation",
            ", with its 95% interval." if inference else ". For intervals, train with inference.",
        ),
        table(["Term", *columns, *([] if inference else ["Standardised"]), "Effect"], cells),
        facts((title_of(key), figure(value)) for key, value in scores(inference).items()),
    )


def _importances(rows: list[Row]) -> Element:
    most = rows[0]["importance"] or 1.0
    cells = [[row["column"], row["importance"], plots.bar(row["importance"] / most)] for row in rows]
    return section(
        "Importance",
        aside("Each column's share of what the trees' splits gained on the training rows."),
        table(["Column", "Share", "Beside the largest"], cells),
    )


def _clusters(result: Result) -> Element:
    centres, sizes = result["centres"][:MAX_MATRIX], result["cluster_sizes"]

    def cell(name: str, value: float) -> Element:
        scale = result["std"][name] or 1.0
        distance = (value - result["mean"][name]) / scale
        value *= abs(value) > 1e-9 * scale  # a zero comes back from standardising as 1e-16
        return plots.shaded(figure(value + 0.0), max(-1.0, min(distance / 2, 1.0)))

    rows: list[list[Cell]] = [["Rows", *sizes[:MAX_MATRIX]]]
    rows += [[name, *(cell(name, centre[name]) for centre in centres)] for name in centres[0]]
    return section(
        "Clusters",
        aside(
            "Their centres, in the columns' own units, shaded by the distance from the joint mean.",
            f" These are the {MAX_MATRIX} largest of {len(sizes)}." if len(sizes) > MAX_MATRIX else None,
        ),
        h("div.matrix", table(["Cluster", *map(str, range(len(centres)))], rows)),
    )


def _confusion(result: Result) -> Element:
    metrics, classes = result["metrics"], result["classes"]
    matrix = metrics.get("confusion") or [[metrics["tn"], metrics["fp"]], [metrics["fn"], metrics["tp"]]]
    if len(classes) > MAX_MATRIX:
        hits = [[classes[at], sum(row), row[at]] for at, row in enumerate(matrix)]
        return section("Rows by class", table(["Class", "Rows", "Predicted rightly"], hits))
    rows = [
        [name, *(plots.shaded(f"{count:,}", count / (sum(row) or 1)) for count in row)]
        for name, row in zip(classes, matrix, strict=True)
    ]
    return section("Confusion", h("div.matrix", table(["Actual ↓  Predicted →", *classes], rows)))


def _statistics(result: Result) -> Iterator[Element]:
    if numbers := terms.numeric_columns(result):
        yield section(
            "Numeric columns",
            aside("Quartiles are approximate. No minimum or maximum is released."),
            table([title_of(key) for key in numbers[0]], [list(row.values()) for row in numbers]),
        )
    if levels := terms.levels(result):
        rows = [
            [
                "" if at and levels[at - 1]["column"] == row["column"] else row["column"],
                *(row["level"], row["count"], round(100 * row["share"], 1), plots.bar(row["share"])),
            ]
            for at, row in enumerate(levels)
        ]
        yield section("Categories", table(["Column", "Level", "Rows", "%", "Share"], rows))
    if matrix := result["correlations"]:
        yield section("Correlations", _correlations(matrix))


def _correlations(matrix: Mapping[str, Mapping[str, float | None]]) -> Content:
    names = list(matrix)
    if len(names) > MAX_MATRIX:
        pairs = [(b, a, r) for at, a in enumerate(names) for b in names[:at] if (r := matrix[a][b])]
        strongest = sorted(pairs, key=lambda pair: -abs(pair[2]))[:MAX_MATRIX]
        return [aside("The strongest pairs."), table(["Column", "With", "r"], strongest)]
    rows = [
        [name, *(None if r is None else plots.shaded(f"{r:.2f}", r) for r in matrix[name].values())]
        for name in names
    ]
    return h("div.matrix", table(["Column", *names], rows))
