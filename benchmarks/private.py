"""What privacy costs in accuracy and in time, on four real daemons."""

import json
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import roc_auc_score

import p2pnode
from benchmarks.common import Options, below, duration, print_table, scratch
from benchmarks.daemons import typed
from benchmarks.heart import SITES
from benchmarks.tables import Dealt, adult
from p2pnode.demo.consortium import Consortium, Daemon

RUNS = 5
EPSILONS = 0.5, 1, 3


@dataclass(frozen=True)
class Study:
    rows: Dealt
    label: str
    positive: str


def _studies(data: Path) -> Iterator[Study]:
    yield Study(Dealt.at_random("adult", adult(data)), "income", ">50K")
    telco = pd.read_csv(data / "telco/Telco-Customer-Churn.csv", na_values=" ")
    yield Study(Dealt.at_random("telco", telco.drop(columns="customerID")), "Churn", "Yes")
    yield Study(Dealt.at_random("loans", pd.read_csv(data / "loans/lending_club.csv")), "Class", "bad")
    train, test = (
        [pd.read_csv(data / "heart" / f"{site}-{part}.csv") for site in SITES] for part in ("train", "test")
    )
    yield Study(Dealt("heart", train, test), "disease", "1")


def measure(options: Options) -> None:
    scores, times = [], []
    with scratch() as folder, Consortium(folder) as consortium:
        daemons = consortium.add(*SITES)
        for study in _studies(options.data):
            study.rows.share(daemons, folder)
            name, models = study.rows.name, ["logistic", "boosted-trees", "mlp"]
            for model in [*models, "kmeans", "stats"] if name == "adult" else models:
                found, (exact, private) = _compare(daemons[-1], study, model, folder / "model.json")
                if found:
                    scores.append((name, model, *found))
                times.append((name, model, duration(exact), *below(private, max(2 * exact, 2), duration)))
    head = "Table", "Model", "Exact", *(f"ε = {each}" for each in EPSILONS)
    print_table(f"AUC, or inertia over scikit-learn's: the mean of {RUNS} runs, and the worst", head, scores)
    print_table("The command's time, at ε = 1", ("Table", "Analysis", "Exact", "Private", "Target"), times)


def _command(study: Study, model: str) -> list[str]:
    if model == "stats":
        return ["stats", study.rows.name]
    train = ["train", study.rows.name, "--model", model]
    if model == "kmeans":
        return [*train, "--features", ",".join(study.rows.train[0].select_dtypes("number"))]
    return [*train, "--label", study.label, "--positive", study.positive]


def _compare(daemon: Daemon, study: Study, model: str, file: Path) -> tuple[list[str], Sequence[float]]:
    """The scores, exact and at each ε; and the times, exact and at ε = 1."""
    cells, seconds = [], {}
    exact_runs = 1 if model in ("mlp", "boosted-trees") else 3
    for epsilon in (None, 1) if model == "stats" else (None, *EPSILONS):
        runs, private = [], ["--epsilon", epsilon] if epsilon else []
        for _ in range(RUNS if epsilon else exact_runs):
            taken, printed = typed(daemon, *_command(study, model), "--json", "--out", file, *private)
            runs.append((taken, 0.0 if model == "stats" else _score(study, json.loads(printed), file)))
        seconds[epsilon] = statistics.median(taken for taken, _ in runs)
        values = [score for _, score in runs]
        worst = f" ({(max if model == 'kmeans' else min)(values):.3f})" if epsilon else ""
        cells.append(f"{statistics.mean(values):.3f}{worst}")
    return [] if model == "stats" else cells, (seconds[None], seconds[1])


def _score(study: Study, result: dict[str, Any], file: Path) -> float:
    """From the model and the pooled rows, since a private result's own scores have noise."""
    if "centres" in result:
        rows = pd.concat(study.rows.train).select_dtypes("number")
        x = ((rows - rows.mean()) / rows.std(ddof=0)).to_numpy()
        found = pd.DataFrame(result["centres"]).reindex(columns=rows.columns).fillna(rows.mean())
        centres = ((found - rows.mean()) / rows.std(ddof=0)).to_numpy()
        best = KMeans(8, n_init=10, random_state=0).fit(x).inertia_
        return float(np.square(x[:, None] - centres).sum(axis=2).min(axis=1).sum() / best)
    held = pd.concat(study.rows.test)
    estimator = p2pnode.load(file, allow_unknown=list(held))
    positive = result["classes"].index(study.positive)
    chances = estimator.predict_proba(held.drop(columns=study.label))[:, positive]
    return float(roc_auc_score(held[study.label].astype(str) == study.positive, chances))
