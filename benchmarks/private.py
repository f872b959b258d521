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
from benchmarks.daemons import share, typed
from benchmarks.heart import SITES
from p2pnode.demo.consortium import Consortium, Daemon

RUNS = 5
EPSILONS = 0.5, 1, 3
ADULT = (
    "age,workclass,fnlwgt,education,education-num,marital-status,occupation,relationship,race,sex,"
    "capital-gain,capital-loss,hours-per-week,native-country,income"
)


@dataclass(frozen=True)
class Study:
    name: str
    label: str
    positive: str
    train: list[pd.DataFrame]
    test: list[pd.DataFrame]

    @classmethod
    def dealt(cls, name: str, label: str, positive: str, rows: pd.DataFrame) -> "Study":
        """To four sites at random, with a fifth held out."""
        random = np.random.default_rng(0)
        site, held = random.integers(0, 4, len(rows)), random.random(len(rows)) < 0.2
        train, test = ([rows[(site == at) & (held == side)] for at in range(4)] for side in (False, True))
        return cls(name, label, positive, train, test)


def _studies(data: Path) -> Iterator[Study]:
    adult = pd.read_csv(
        data / "adult/adult.data", names=ADULT.split(","), skipinitialspace=True, na_values="?"
    )
    yield Study.dealt("adult", "income", ">50K", adult)
    telco = pd.read_csv(data / "telco/Telco-Customer-Churn.csv", na_values=" ")
    yield Study.dealt("telco", "Churn", "Yes", telco.drop(columns="customerID"))
    yield Study.dealt("loans", "Class", "bad", pd.read_csv(data / "loans/lending_club.csv"))
    train, test = (
        [pd.read_csv(data / "heart" / f"{site}-{part}.csv") for site in SITES] for part in ("train", "test")
    )
    yield Study("heart", "disease", "1", train, test)


def measure(options: Options) -> None:
    scores, times = [], []
    with scratch() as folder, Consortium(folder) as consortium:
        daemons = consortium.add(*SITES)
        for study in _studies(options.data):
            for daemon, train, test in zip(daemons, study.train, study.test, strict=True):
                train.to_csv(folder / "train.csv", index=False)
                test.to_csv(folder / "test.csv", index=False)
                share(
                    daemon, study.name, folder / "train.csv", "--test", folder / "test.csv", "--budget", 1000
                )
            for model in ("logistic", "boosted-trees", "mlp", *["kmeans", "stats"] * (study.name == "adult")):
                found, seconds = _compare(daemons[-1], study, model, folder / "model.json")
                scores += [(study.name, model, *found)] * bool(found)
                exact, private = seconds
                times.append(
                    (study.name, model, duration(exact), *below(private, max(2 * exact, 2), duration))
                )
    head = "Table", "Model", "Exact", *(f"ε = {each}" for each in EPSILONS)
    print_table(f"AUC, or inertia over scikit-learn's: the mean of {RUNS} runs, and the worst", head, scores)
    print_table("The command's time, at ε = 1", ("Table", "Analysis", "Exact", "Private", "Target"), times)


def _compare(daemon: Daemon, study: Study, model: str, file: Path) -> tuple[list[str], Sequence[float]]:
    numeric = study.train[0].select_dtypes("number").columns
    asked = {
        "stats": ["stats", study.name],
        "kmeans": ["train", study.name, "--model", model, "--features", ",".join(numeric)],
    }.get(
        model, ["train", study.name, "--model", model, "--label", study.label, "--positive", study.positive]
    )
    cells, seconds = [], {}
    for epsilon in (None, 1) if model == "stats" else (None, *EPSILONS):
        runs = []
        for _ in range(RUNS if epsilon else 1 if model in ("mlp", "boosted-trees") else 3):
            taken, printed = typed(
                daemon, *asked, "--json", "--out", file, *["--epsilon", epsilon] * bool(epsilon)
            )
            runs.append((taken, 0.0 if model == "stats" else _score(study, json.loads(printed), file)))
        seconds[epsilon] = statistics.median(taken for taken, _ in runs)
        values = [score for _, score in runs]
        worst = f" ({(max if model == 'kmeans' else min)(values):.3f})" if epsilon else ""
        cells.append(f"{statistics.mean(values):.3f}{worst}")
    return [] if model == "stats" else cells, (seconds[None], seconds[1])


def _score(study: Study, result: dict[str, Any], file: Path) -> float:
    """From the model and the pooled rows, since a private result's own scores have noise."""
    if "centres" in result:
        rows = pd.concat(study.train).select_dtypes("number")
        x = ((rows - rows.mean()) / rows.std(ddof=0)).to_numpy()
        found = pd.DataFrame(result["centres"]).reindex(columns=rows.columns).fillna(rows.mean())
        centres = ((found - rows.mean()) / rows.std(ddof=0)).to_numpy()
        best = KMeans(8, n_init=10, random_state=0).fit(x).inertia_
        return float(np.square(x[:, None] - centres).sum(axis=2).min(axis=1).sum() / best)
    held = pd.concat(study.test)
    estimator = p2pnode.load(file, allow_unknown=list(held))
    chances = estimator.predict_proba(held.drop(columns=study.label))[
        :, result["classes"].index(study.positive)
    ]
    return float(roc_auc_score(held[study.label].astype(str) == study.positive, chances))
