"""Unlike sites, and the pooled design that scikit-learn and statsmodels are given."""

import numpy as np
import pandas as pd

ADULT = [
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
    *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week", "native-country"),
    "income",
]


def unlike_sites(label, sizes=(150, 400, 60), columns=5, seed=0):
    """Correlated columns whose centre and spread differ by site. `label(score, rng)` draws the column y."""
    rng = np.random.default_rng(seed)
    mixing = 0.4 * rng.normal(size=(min(columns, 20), columns)) / np.sqrt(columns)
    weights = rng.normal(size=columns) * (np.arange(columns) % 3 < 2) / np.sqrt(columns)
    units = 10.0 ** (np.arange(columns) % 4 - 1)
    frames = []
    for site, rows in enumerate(sizes):
        x = rng.normal(0.7 * (site - 1), 1 + 0.3 * site, (rows, columns))
        x += x[:, : len(mixing)] @ mixing
        frame = pd.DataFrame(x * units, columns=[f"x{at}" for at in range(columns)])
        frames.append(frame.assign(y=label(x @ weights + 0.3 * site, rng)))
    return frames


def amounts(score, rng):
    return 50 + 4 * score + rng.normal(0, 2, len(score))


def yes_no(score, rng):
    return np.where(score + rng.logistic(size=len(score)) > 0.5, "yes", "no")


def grades(score, rng):
    return np.array(["low", "mid", "top"])[np.digitize(score + rng.logistic(size=len(score)), [-0.5, 1])]


def counts(score, rng):
    return rng.poisson(np.exp(score / 2))


def pooled(frames, label="y"):
    """The standardised features, with a column for each level but the first, and the label."""
    rows = pd.concat(frames, ignore_index=True)
    x = pd.get_dummies(rows.drop(columns=label), prefix_sep="=", drop_first=True, dtype=float)
    x = x.fillna(x.mean())
    return (x - x.mean()) / x.std(ddof=0).replace(0, 1), rows[label]


def standardised(report, names, coef=None):
    coef = report["coef"] if coef is None else coef
    assert set(coef) == set(names)
    return np.array([coef[name] * report["std"][name] for name in names])


def cut(frame, by, parts):
    """Sites that differ in the column `by`, with some overlap."""
    rank = frame[by].rank(pct=True) + np.random.default_rng(0).normal(0, 0.25, len(frame))
    site = pd.qcut(rank, parts, labels=False)
    return [frame[site == at] for at in range(parts)]


def hold_out(frames):
    """Every fifth row."""
    tests = [frame.iloc[::5] for frame in frames]
    return [frame.drop(test.index) for frame, test in zip(frames, tests, strict=True)], tests


def adult(data):
    return pd.read_csv(data / "adult" / "adult.data", names=ADULT, skipinitialspace=True, na_values="?")
