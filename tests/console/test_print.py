"""Reports printed to PDF in a wide font: every word whole, on the sheet, and at full size."""

import re

import numpy as np
import pandas as pd
import pypdfium2
import pytest

from p2pnode.models.results.presentation import present
from p2pnode.report import paper
from p2pnode.report.pages import draw_result
from tests.models.helpers import train

NAMES = "trestbps", "cholesterol_mg_dl", "household_income", "previous_admissions", "thalach"
SHEETS = {"A4": 210, "Letter": 215.9}  # in mm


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
    page.goto(file.as_uri())
    page.add_style_tag(content=".p2pnode { font-family: 'DejaVu Sans' !important }")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": int((SHEETS[sheet] - 32) / 25.4 * 96), "height": 900})
    # Else the browser would shrink the whole sheet to fit.
    assert page.locator("html").evaluate("root => root.scrollWidth <= root.clientWidth")
    shown = set(re.findall(r"\w{4,}", page.locator("body").inner_text()))
    sheets = pypdfium2.PdfDocument(page.pdf(format=sheet, path=tmp_path / "report.pdf"))
    printed = " ".join(each.get_textpage().get_text_range() for each in sheets)
    assert set(NAMES) <= shown <= set(re.findall(r"\w+", printed))
    assert len(sheets) <= 5
    if model == "logistic":  # an odds ratio near 1 keeps the digits that tell it from 1
        assert re.search(r"household_income 0\.9999\d\d 0\.9999\d\d 0\.9999\d\d", printed)
