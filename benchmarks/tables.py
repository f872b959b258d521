"""The tables that the benchmarks deal out to four sites."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.daemons import share
from p2pnode.demo.consortium import Daemon

ADULT = (
    "age,workclass,fnlwgt,education,education-num,marital-status,occupation,relationship,race,sex,"
    "capital-gain,capital-loss,hours-per-week,native-country,income"
)


@dataclass(frozen=True)
class Dealt:
    name: str
    train: list[pd.DataFrame]
    test: list[pd.DataFrame]

    @classmethod
    def at_random(cls, name: str, rows: pd.DataFrame) -> "Dealt":
        """With a fifth held out."""
        random = np.random.default_rng(0)
        site, held = random.integers(0, 4, len(rows)), random.random(len(rows)) < 0.2
        train, test = ([rows[(site == at) & (held == side)] for at in range(4)] for side in (False, True))
        return cls(name, train, test)

    def share(self, daemons: Sequence[Daemon], folder: Path) -> None:
        for daemon, train, test in zip(daemons, self.train, self.test, strict=True):
            train.to_csv(folder / "train.csv", index=False)
            test.to_csv(folder / "test.csv", index=False)
            share(daemon, self.name, folder / "train.csv", "--test", folder / "test.csv", "--budget", 1000)


def adult(data: Path) -> pd.DataFrame:
    return pd.read_csv(
        data / "adult/adult.data", names=ADULT.split(","), skipinitialspace=True, na_values="?"
    )


def houses(rows: int) -> pd.DataFrame:
    """Seven numbers, several of them correlated, and three categories. `grade` has five classes."""
    random = np.random.default_rng(0)
    area, (age, slope, shape, noise, luck) = random.lognormal(4.5, 0.4, rows), random.normal(size=(5, rows))
    town, roof = random.integers(0, 8, rows), random.integers(0, 7, rows)
    quality = np.sin(2 * slope) - age * (roof % 2) + np.abs(shape) + noise / 2
    columns = {
        "area": area,
        "width": np.sqrt(area) * np.exp(shape / 10),
        "depth": np.sqrt(area) / np.exp(shape / 10),
        "height": 3 + area / 50 + random.normal(0, 0.3, rows),
        "age": 40 + 10 * age,
        "slope": slope,
        "price": area * (20 + town + 2 * quality + luck),
        "town": np.char.add("town ", town.astype(str)),
        "roof": np.char.add("roof ", roof.astype(str)),
        "grade": pd.qcut(quality, 5, labels=list("ABCDE")).astype(str),
    }
    return pd.DataFrame(columns).round(2)


def codes(rows: int, columns: int, levels: int) -> pd.DataFrame:
    """Categories, and a label `y` that is logistic in them."""
    random = np.random.default_rng(0)
    drawn = random.integers(0, levels, (columns, rows))
    score = np.take_along_axis(random.normal(0, 0.4, (columns, levels)), drawn, 1).sum(axis=0)
    found = {f"c{at}": np.char.add("v", each.astype(str)) for at, each in enumerate(drawn)}
    return pd.DataFrame(found | {"y": 1 * (score + random.logistic(size=rows) > 0)})


def patients(rows: int) -> pd.DataFrame:
    """With missing values, a treatment that depends on age, and up to 250 wards."""
    random = np.random.default_rng(0)
    age, bmi, stage = random.normal(60, 12, rows), random.normal(27, 4, rows), random.integers(0, 4, rows)
    ward = random.integers(0, wards := min(rows // 125, 250), rows)
    treated = (age - 60) / 30 + random.logistic(size=rows) > 0
    risk = (
        (age - 60) / 20
        + np.square(bmi - 25) / 100
        + stage / 3
        - treated / 2
        + random.normal(0, 0.4, wards)[ward]
    )
    days, followed = random.exponential(900 * np.exp(-risk / 2)), random.uniform(100, 1500, rows)
    columns = {
        "age": age,
        "bmi": np.where(random.random(rows) < 0.05, np.nan, bmi),
        "sbp": 100 + age / 2 + 4 * risk + random.normal(0, 12, rows),
        "sex": random.choice(["f", "m"], rows),
        "stage": np.array(["I", "II", "III", "IV"])[stage],
        "arm": np.where(treated, "treated", "control"),
        "ward": np.char.add("ward ", ward.astype(str)),
        "days": np.ceil(np.minimum(days, followed)),
        "died": 1 * (days < followed),
        "readmitted": 1 * (risk + random.logistic(size=rows) > 1),
    }
    return pd.DataFrame(columns).round(1)
