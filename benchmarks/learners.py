"""Trees, networks, k-means and a wide regression on four daemons, beside XGBoost and pooled scikit-learn."""

import json
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale

from benchmarks import tables
from benchmarks.common import Options, below, duration, print_table, scratch
from benchmarks.daemons import SETTLE_SECONDS, idle_memory, megabytes, peak_memory, typed
from benchmarks.delay import ROUND_TRIP, far_apart
from benchmarks.tables import Dealt
from p2pnode.demo.consortium import Consortium, Daemon

RUNS = 3  # ours and the reference take turns
ROWS = 54_000
SITES = "a", "b", "c", "d"
ADULT_TREES = "adult", "--model", "boosted-trees", "--label", "income", "--positive", ">50K"

Row = Sequence[str]


def measure(options: Options) -> None:
    head = "Job", "Reference", "p2pnode", "Target", "Score; the reference's"
    print_table("Trees, networks and clusters", head, _rows(options))


def _rows(options: Options) -> Iterator[Row]:
    people, houses = tables.adult(options.data), tables.houses(round(ROWS * options.scale))
    adult = Dealt.at_random("adult", people)
    with scratch() as folder, Consortium(folder) as consortium:
        daemons, dealt = consortium.add(*SITES), Dealt.at_random("houses", houses)
        for each in adult, dealt, Dealt.at_random("codes", tables.codes(40_000, 11, 900)):
            each.share(daemons, folder)
        yield _against_xgboost(options, daemons[-1], folder / "two.json")
        yield from _against_pooled(daemons[-1], dealt, folder)
        sample = people.sample(len(houses), replace=True)
        yield _predict(options, "`predict` with trees, two classes", folder / "two.json", sample, 2)
        yield _predict(options, "The same, five classes", folder / "grade.json", houses, 3)
        with peak_memory(daemons[-1], every=0.02) as peak:
            seconds, _ = _train(daemons[-1], "codes", "--model", "logistic", "--label", "y")
        yield (
            "`logistic`, 11 categories of 900 levels, 40,000 rows",
            "",
            *below(peak.size, 250e6, megabytes),
            f"In {duration(seconds)}",
        )
        yield "An idle daemon after all these", "", *idle_memory(daemons), ""
    with scratch() as folder, far_apart(folder, SITES) as daemons:
        adult.share(daemons, folder)
        seconds, result = _train(daemons[-1], *ADULT_TREES)
        job = f"Trees on adult, with a round trip of {duration(ROUND_TRIP)}"
        yield job, "", *below(seconds, 35, duration), f"AUC {result['metrics']['auc']:.4f}"


def _train(daemon: Daemon, *arguments: object) -> tuple[float, dict[str, Any]]:
    time.sleep(SETTLE_SECONDS)  # so that every site starts a new process, as for a job on its own
    seconds, printed = typed(daemon, "train", *arguments, "--parties", len(SITES), "--json")
    return seconds, json.loads(printed)


def _against_xgboost(options: Options, daemon: Daemon, file: Path) -> Row:
    ours, theirs = [], []
    for _ in range(RUNS):
        seconds, result = _train(daemon, *ADULT_TREES, "--out", file)
        ours.append((seconds, result["metrics"]["auc"]))
        if options.peers:
            script = [options.peers_python, options.peers / "xgboost_federated.py"]
            printed = subprocess.check_output(script, text=True, stderr=subprocess.DEVNULL)
            found = next(json.loads(line) for line in printed.splitlines() if line.startswith("{"))
            theirs.append((found["median_s"], found["auc"]))
    seconds, auc = _medians(ours)
    if not theirs:
        return "Trees on adult", "not run", duration(seconds), "", f"AUC {auc:.4f}"
    reference, their_auc = _medians(theirs)
    scores = f"AUC {auc:.4f}; {their_auc:.4f}"
    return (
        "Trees on adult",
        f"XGBoost, {duration(reference)}",
        *below(seconds, 2 * reference, duration),
        scores,
    )


def _against_pooled(daemon: Daemon, houses: Dealt, folder: Path) -> Iterator[Row]:
    rows, held = pd.concat([*houses.train, *houses.test]), sum(map(len, houses.test))
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
    numbers = rows.select_dtypes("number")
    warnings.simplefilter("ignore", ConvergenceWarning)
    for title, model, label, score, times, estimator in (
        (f"Trees on {len(rows):,} rows", "boosted-trees", "price", "r2", 8, HistGradientBoostingRegressor()),
        ("The same, five classes", "boosted-trees", "grade", "accuracy", 8, HistGradientBoostingClassifier()),
        ("`mlp`, five classes", "mlp", "grade", "accuracy", 1, MLPClassifier()),
        ("`kmeans`, seven numbers", "kmeans", "", "inertia", 2, KMeans(n_init=10)),
    ):
        x, y = (rows.drop(columns=label), rows[label]) if label else (numbers, numbers.iloc[:, 0])
        x = x if model == "boosted-trees" else scale(pd.get_dummies(x, drop_first=True, dtype=float))
        asked = ["--label", label] if label else ["--features", ",".join(numbers)]
        file, ours, theirs = folder / f"{label if model == 'boosted-trees' else model}.json", [], []
        for _ in range(RUNS):
            seconds, result = _train(daemon, "houses", "--model", model, *asked, "--out", file)
            ours.append((seconds, result["metrics"][score]))
            start = time.perf_counter()
            estimator.fit(x[:-held], y[:-held])
            theirs.append((time.perf_counter() - start, abs(estimator.score(x[-held:], y[-held:]))))
        (seconds, own), (reference, pooled) = _medians(ours), _medians(theirs)
        verdict = below(seconds, times * reference, duration)
        yield title, f"scikit-learn, {duration(reference)}", *verdict, f"`{score}` {own:.5g}; {pooled:.5g}"


def _predict(options: Options, title: str, model: Path, rows: pd.DataFrame, speedup: int) -> Row:
    """The target is to be `speedup` times as fast as the first release."""
    rows.to_csv(file := model.with_name("new.csv"), index=False)

    def timed(checkout: Path | None) -> float:
        start = time.perf_counter()
        command = [sys.executable, "-m", "p2pnode", "predict", str(model), str(file)]
        subprocess.run(command, cwd=checkout, check=True, capture_output=True)
        return time.perf_counter() - start

    seconds, before = _medians([(timed(None), timed(options.released)) for _ in range(2 * RUNS - 1)])
    if not options.released:
        return title, "not run", duration(seconds), "", ""
    return title, f"Release 0.1.0, {duration(before)}", *below(seconds, before / speedup, duration), ""


def _medians(runs: Sequence[tuple[float, float]]) -> list[float]:
    return list(map(statistics.median, zip(*runs, strict=True)))
