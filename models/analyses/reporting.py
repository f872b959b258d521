"""The keys of a result that describe a model and its scores, alike for exact and private jobs."""

from typing import Any

from p2pnode.models.analyses.analysis import asked
from p2pnode.models.model import Fit
from p2pnode.models.plan import Plan
from p2pnode.models.preprocessing import Category, Preprocessing
from p2pnode.models.results.finding import values_of
from p2pnode.models.results.performance import Performance, ScoreCurves


def of_fit(plan: Plan, preprocessing: Preprocessing, fit: Fit, rows: int, test_rows: int) -> dict[str, Any]:
    columns = preprocessing.columns()
    return {
        "model": plan.model,
        "rows": rows,
        "test_rows": test_rows,
        "rounds": fit.rounds,
        "converged": fit.converged,
        **asked(plan),
        "mean": {column.name: column.mean for column in columns},
        "std": {column.name: column.std for column in columns},
        "baselines": _baselines(plan, preprocessing),
        **_knots(preprocessing),
        **_label(preprocessing),
        **fit.report,
    }


def of_scores(
    plan: Plan, preprocessing: Preprocessing, fit: Fit, metrics: dict[str, Any], curves: ScoreCurves
) -> dict[str, Any]:
    performance = Performance(
        metrics=in_class_order(metrics, preprocessing),
        metrics_on="test" if plan.holdout else "training",
        curves=curves,
        history=list(fit.history),
    )
    return values_of(performance)


def in_class_order(metrics: dict[str, Any], preprocessing: Preprocessing) -> dict[str, Any]:
    if "confusion" not in metrics or not preprocessing.classes:
        return metrics
    order, confusion = preprocessing.class_order(), metrics["confusion"]
    return metrics | {"confusion": [[confusion[actual][called] for called in order] for actual in order]}


def _baselines(plan: Plan, preprocessing: Preprocessing) -> dict[str, str]:
    categories = [
        each for each in preprocessing.features if isinstance(each, Category) and preprocessing.first_level
    ]
    if design := preprocessing.design:
        contrasted = {basis.feature for basis in design.bases() if basis.first}
        categories = [each for each in categories if each.name in contrasted]
    if plan.inference and isinstance(label := preprocessing.label, Category) and len(label.levels) != 2:
        categories.append(label)
    return {each.name: each.levels[0] for each in categories}


def _knots(preprocessing: Preprocessing) -> dict[str, Any]:
    bases = preprocessing.design.bases() if preprocessing.design else []
    knots = {each.names[0]: list(each.knots) for each in bases if each.knots}
    return {"knots": knots} if knots else {}


def _label(preprocessing: Preprocessing) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if preprocessing.label is not None:
        found["label"] = preprocessing.label.name
    if preprocessing.classes:
        found["classes"] = preprocessing.sorted_classes()
    if preprocessing.threshold:
        found["threshold"] = preprocessing.threshold
    if len(preprocessing.classes) == 2:
        found["positive"] = preprocessing.classes[1]
    return found
