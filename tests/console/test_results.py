"""Every model's result can be shown, and the plots put things where they belong."""

import re
from types import SimpleNamespace

import msgspec
import pytest

from p2pnode.cohort.inprocess import run_together
from p2pnode.data.options import Summary
from p2pnode.jobs.planning import KnownTable, make_plan
from p2pnode.models import registry
from p2pnode.models.analyses import dispatch
from p2pnode.models.preprocessing.frames import to_batch
from p2pnode.models.results.blocks import Axis, Curve, Effect, Series
from p2pnode.models.results.performance import convergence
from p2pnode.models.rows import LocalRows
from p2pnode.models.seam import Site, SiteRows
from p2pnode.notebook.result import Result
from p2pnode.report import plots
from p2pnode.report.markup import h, html
from p2pnode.report.parts import MAX_ROWS
from tests.console.study import COLUMN, LEVEL, Parsed, rows
from tests.models.helpers import analyse

FEW = {"max_iter": 3}
CASES = [
    ("linear", {"label": "visits", "inference": True}, ["95% from", "AIC", "R²"]),
    *(
        (name, {"label": "visits"}, ["Standardised", "worth joining"])
        for name in ("ridge", "lasso", "elastic-net")
    ),
    ("logistic", {"label": "ill"}, ["ROC", "Calibration", "Confusion", "worth joining"]),
    ("logistic", {"label": "ward"}, [f"{LEVEL}: {COLUMN}", "Confusion"]),
    ("logistic", {"label": "ward", "inference": True}, [f"west: {COLUMN}", "Odds ratio"]),
    ("poisson", {"label": "visits", "exposure": "days", "inference": True}, ["Rate ratio"]),
    ("gamma", {"label": "days", "inference": True}, ["Mean ratio", "Dispersion"]),
    ("cox", {"label": "ill", "time": "days", "inference": True}, ["Hazard ratio", "Concordance"]),
    ("mlp", {"label": "ill", "params": FEW}, ["ROC", "has not converged"]),
    ("boosted-trees", {"label": "visits", "params": FEW}, ["Importance", "Stopped as planned", COLUMN]),
    ("kmeans", {"params": {"n_clusters": 2, "n_init": 1}}, ["Clusters", "Inertia", COLUMN]),
    ("stats", {}, ["Correlations", LEVEL]),
    ("stats", {"by": "ward"}, ["Table 1", "ANOVA", LEVEL, COLUMN]),
    ("survival", {"label": "ill", "time": "days", "by": "ward"}, ["Median", "Log-rank", "At risk", LEVEL]),
    (
        "negative-binomial",
        {"formula": "visits ~ ward", "covariance": True},
        ["Overdispersion", "Joint tests", LEVEL],
    ),
    ("linear", {"formula": "days ~ ill + (1|ward)"}, ["Random intercepts", "residual"]),
    (
        "linear",
        {"formula": "days ~ ill", "propensity": "ill ~ ward", "forest": True},
        ["Balance", "Cochran", "site 1"],
    ),
]


def result_of(model, **options):
    kinds = {name: "category" if name == "ward" else "numeric" for name in rows(0)}
    plan = dispatch.check_plan(
        make_plan(
            {"model": model, **options}, KnownTable(Summary(name="t", rows=0, test_rows=0, columns=kinds))
        )
    )
    owner = SimpleNamespace(standardised=lambda: None, progress=lambda *_: None, confirm=lambda _: None)

    def member(at, cohort):
        train, test = to_batch(rows(at), kinds), to_batch(rows(at + 9, 40 * plan.holdout), kinds)
        site = Site(
            SiteRows(LocalRows(lambda: iter([train])), LocalRows(lambda: iter([test]))),
            bytes([at]) * 32,
            owner,
            f"site {at}",
        )
        return analyse(plan, site, cohort)

    outcome = run_together(2, member)[0]
    values = {"job": "", "members": ["a", "b"], "private": outcome.private, **outcome.report}
    return Result(msgspec.json.decode(msgspec.json.encode(values)), outcome.document, [outcome.private])


def test_every_built_in_model_has_a_case():
    assert {model for model, *_ in CASES} == {*registry.BUILT_IN, "stats", "survival"}


@pytest.mark.parametrize(("model", "options", "expected"), CASES)
def test_a_result_is_shown_with_its_names_as_text(model, options, expected):
    result = result_of(model, **options)
    shown = Parsed(result._repr_html_())
    assert shown.is_inert()
    assert [words for words in expected if words not in shown.text] == []
    assert not re.search(r"(?<!C=)\b(nan|inf|None)\b", f"{shown.text} {shown.attributes}")
    summary = result.summary()
    assert Parsed(summary._repr_html_()).is_inert()
    assert len(summary.to_pandas()) == len(repr(summary).splitlines()) - 1 > 0


def test_a_wide_model_shows_its_largest_effects():
    result = result_of("ridge", label="visits")
    coef = {f"x{at}": float(at) for at in range(MAX_ROWS + 7)}
    wide = Result({**result.values, "coef": coef, "std": dict.fromkeys(coef, 1.0)}, b"", [])
    words = Parsed(wide._repr_html_()).text.split()
    assert f"x{MAX_ROWS + 6}" in words and "x7" in words and "x6" not in words


def test_text_cannot_leave_an_attribute_or_turn_a_line_around():
    parsed = Parsed(html(h("p", "a\u202eb", title=LEVEL)))
    assert (parsed.tags, parsed.attributes, parsed.text) == (["p"], [("title", LEVEL)], "a\\u202eb ")


def points(figure):
    text = dict(Parsed(html(figure)).attributes)["points"]
    return [tuple(map(float, point.split(","))) for point in text.split()]


def test_a_perfect_roc_curve_goes_up_and_then_right():
    start, corner, end = points(
        plots.chart(
            Curve(caption="ROC", x=Axis("x"), y=Axis("y"), series=[Series("", [(0, 0), (0, 1), (1, 1)])])
        )
    )
    assert start[0] == corner[0] < end[0] and start[1] > corner[1] == end[1]


def test_convergence_has_a_log_scale_and_a_bounded_size():
    a, b, c, zero = (
        y for _, y in points(plots.chart(*convergence([(1, 1.0), (2, 1e-3), (3, 1e-6), (4, 0.0)])))
    )
    assert b - a == pytest.approx(c - b, abs=0.2) and a < b < c <= zero
    long = plots.chart(*convergence([(at, 1 / at) for at in range(1, 100_001)]))
    assert len(points(long)) <= plots.MAX_POINTS and "100,000 rounds" in html(long)
    assert convergence([(1, 0.0)]) == []


def test_intervals_share_one_scale():
    strips = plots.intervals([Effect(1.0, 0.0, 2.0), Effect(-1.0, -2.0, 0.0)])
    (zero, right), (same, left) = ([v for k, v in Parsed(html(s)).attributes if k == "d"] for s in strips)
    assert (zero, same, right, left) == ("M90.0 -8V28", "M90.0 -8V28", "M90.0 10H174.0", "M6.0 10H90.0")
