"""One file, dealt out to the demo's sites."""

import json
import subprocess
import sys

import pytest

from tests.data.tables import people, text


@pytest.mark.slow
def test_the_options_for_reading_apply_once_to_every_row(tmp_path):
    rows = [[age, age % 2, ("AA", "Aa")[age % 4 // 3], change] for age, _, _, change, _ in people(150)]
    (tmp_path / "t.csv").write_text("Survey\n" + text(rows, ["age", "odd", "g", "change"], delimiter=";"))
    options = "--skip-rows 1 --separator ; --rename g=gene --verbatim g --recode odd:0=1 --recode odd:1=0"
    study = "--label change --model linear --no-holdout --json"
    command = [sys.executable, "-m", "p2pnode", "demo", tmp_path / "t.csv", *options.split(), *study.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["rows"], list(result["coef"])) == (150, ["age", "odd", "gene=Aa"])
    assert result["mean"]["odd"] == pytest.approx(sum(row[1] == 0 for row in rows) / 150)
