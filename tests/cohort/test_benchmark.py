import json
import subprocess
import sys
from pathlib import Path


def test_the_benchmark_reports_error_and_traffic():
    command = [sys.executable, "-m", "benchmarks.secure_sum", "--parties=3", "--length=50000", "--rounds=9"]
    result = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    assert result["median_s"] > 0
    assert result["max_abs_error"] < 1e-15
    assert 4 / 3 < result["bytes_sent_per_member"] / (8 * 50_000) < 1.4
