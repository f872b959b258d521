"""Reports printed to PDF in a wide font: every word whole, on the sheet, and at full size."""

import re

import numpy as np
import pandas as pd
import pytest

from p2pnode.models.results.presentation import present
from p2pnode.report import paper
from p2pnode.report.pages import draw_result
from tests.console.steps import SHEETS, printed_whole
from tests.models.helpers import train

NAMES = "trestbps", "cholesterol_mg_dl", "household_income", "previous_admissions", "thalach"


def report(model, label=None, **options):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(1, 0.2, (1500, len(NAMES))) * [130, 240, 50_000, 2, 150], columns=NAMES)
    rows["ward"] = random.choice([f"department_{at}" for at in range(9)], len(rows))
    rows["ill"] = 1 * (random.logistic(size=len(rows)) > (rows.household_income - 50_000) / 24_000)
    found = train([rows[::2], rows[1::2]], model, label, **options).report
    return paper.document("Report", model, "", draw_result(paper.on_paper(present(found))))


@pytest.mark.parametrize("sheet", SHEETS)
@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("logistic", {"label": "ill", "inference": True, "covariance": True}),
        ("kmeans", {"params": {"n_clusters": 16, "n_init": 1}}),
        ("stats", {}),
    ],
)
def test_a_report_prints_whole(page, tmp_path, sheet, model, options):
    (file := tmp_path / "report.html").write_text(report(model, **options))
    sheets = printed_whole(page, file, sheet)
    printed = " ".join(sheets)
    assert all(name in printed for name in NAMES) and len(sheets) <= 5
    if model == "logistic":  # an odds ratio near 1 keeps the digits that tell it from 1
        assert re.search(r"household_income 0\.9999\d\d 0\.9999\d\d 0\.9999\d\d", printed)
