"""Public tables, cut into unlike sites."""

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from tests.models.frames import adult as whole_adult


def held_out(frame, seed=0):
    """Training rows, and a fifth for testing."""
    test = np.random.default_rng(seed).random(len(frame)) < 0.2
    return frame[~test], frame[test]


def cut(frame, key, sites):
    """Sites of equal size, in order of `key`."""
    return [frame.iloc[rows] for rows in np.array_split(np.argsort(np.asarray(key), kind="stable"), sites)]


def split_sites(frames, seed=0):
    return tuple(map(list, zip(*(held_out(frame, seed) for frame in frames), strict=True)))


def adult(data):
    """Four sites, from young to old."""
    frame = whole_adult(data)
    return split_sites(cut(frame, frame["age"] + np.random.default_rng(0).normal(0, 8, len(frame)), 4))


def digits(seed=0):
    """Five sites. Nine in ten rows of a digit are at the site that has it and its neighbour."""
    frame = load_digits(as_frame=True).frame
    random = np.random.default_rng(seed)
    site = np.where(random.random(len(frame)) < 0.9, frame["target"] // 2, random.integers(0, 5, len(frame)))
    return split_sites([frame[site == at] for at in range(5)], seed)


def penguins(data):
    """A site for each island."""
    frame = pd.read_csv(data / "penguins" / "penguins.csv")
    return [rows.drop(columns="island") for _, rows in frame.groupby("island")]


def lung(data):
    """Three sites, each of several institutions."""
    frame = pd.read_csv(data / "lung" / "cancer.csv").dropna(subset="inst")
    columns = ["time", "status", "age", "sex", "ph.ecog", "ph.karno", "wt.loss"]
    return [rows[columns] for _, rows in frame.groupby(np.digitize(frame["inst"], [5, 13]))]


def mixed(rows=600, seed=0):
    """Numbers with gaps and a large offset, categories with gaps and rare levels, and labels of each kind."""
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, rows))
    colour = random.choice(["red", "Dark green", "blue", "grün", None], rows, p=[0.3, 0.3, 0.2, 0.1, 0.1])
    colour[random.choice(rows, 12, replace=False)] = [f"rare {at}" for at in range(12)]
    grade = random.choice(["1", "2", "2.5"], rows)
    signal = a - b + 1.5 * (colour == "blue") - (grade == "2")
    noisy = signal + random.normal(0, 0.5, rows)
    exposure = random.uniform(0.5, 2, rows)
    return pd.DataFrame(
        {
            "a": np.where(random.random(rows) < 0.1, np.nan, a),
            "colour": colour,
            "stamp": 1e9 + b,
            "grade": grade,
            "amount": 100 + 10 * noisy,
            "sick": (noisy > 0).astype(int),
            "kind": np.array(["low", "middle", "high"])[np.digitize(noisy, [-1, 1])],
            "claims": random.poisson(exposure * np.exp(signal / 3)),
            "exposure": exposure,
            "time": np.ceil(20 * random.exponential(np.exp(-signal / 2))),
            "died": (random.random(rows) < 0.7).astype(int),
        }
    )


FEATURES = ["a", "colour", "stamp", "grade"]


def pooled_trees(estimator, frames, tests, label):
    """scikit-learn's trees on the pooled rows, and the test rows as they take them."""
    fitted, held = pd.concat(frames), pd.concat(tests)
    text = fitted.drop(columns=label).select_dtypes(exclude="number")
    levels = {name: pd.CategoricalDtype(pd.concat([text, held])[name].dropna().unique()) for name in text}
    x, held_x = (each.drop(columns=label).astype(levels) for each in (fitted, held))
    return estimator.fit(x, fitted[label]), held_x
