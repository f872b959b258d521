"""A made-up trial at four clinics, and statsmodels' names for its terms."""

import re

import numpy as np
import pandas as pd
import pytest

from tests.models.helpers import train


def clinic(at, rows):
    random = np.random.default_rng(at)
    age, bmi = np.round(random.normal(50 + 2 * at, 11, rows)), random.lognormal(3.2, 0.2, rows)
    arm, stage = random.choice(["C", "T"], rows), random.choice(["I", "II", "III"], rows)
    ward, years = random.integers(0, 12, rows), random.uniform(0.5, 3, rows)
    effect = (
        (age - 50) / 25
        - (0.3 + 0.25 * at) * (arm == "T")
        + 0.4 * (stage == "III")
        + [0, 0.7, -0.5, 0.3][at % 4]
    )
    effect += random.normal(0, 0.6, 12)[ward]
    days = random.exponential(300 * np.exp(-effect))
    followed = np.minimum(random.uniform(0, 1500, rows), 900)
    return pd.DataFrame(
        {
            "arm": arm,
            "age": age,
            "bmi": np.where(random.random(rows) < 0.04, np.nan, bmi),
            "stage": stage,
            "kids": random.integers(0, 4, rows),
            "ward": [f"w{each}" for each in ward],
            "years": years,
            "w": random.uniform(0.3, 3, rows),
            "score": 100 + 8 * effect + random.normal(0, 4 + age / 20, rows),
            "ill": 1 * (effect + random.logistic(size=rows) > 0.5),
            "visits": random.poisson(years * np.exp(effect / 2) * random.gamma(2, 0.5, rows)),
            "cost": random.gamma(3, 50 * np.exp(effect / 3)),
            "days": np.minimum(days, followed),
            "died": 1 * (days <= followed),
        }
    )


CLINICS = [clinic(at, rows) for at, rows in enumerate((260, 340, 200, 300))]


def pooled(frames=CLINICS, complete=True):
    rows = pd.concat([each.assign(site=f"s{at}") for at, each in enumerate(frames)], ignore_index=True)
    rows["group"] = rows.site + rows.ward
    return rows.dropna().reset_index(drop=True) if complete else rows


def fit(model, formula, frames=CLINICS, **options):
    return train(frames, model, formula=formula, **{"inference": True} | options)


def ours(name):
    name = re.sub(r"\[(?:T\.)?(.*?)\]", r"=\1", name).replace("np.", "").replace(" ** ", "^")
    return "(intercept)" if name == "Intercept" else name


def assert_matches(report, params, errors, rel=1e-6):
    terms = {frozenset(each["term"].split(":")): each for each in report["inference"]["terms"]}
    theirs = {frozenset(ours(name).split(":")): name for name in params.index}
    assert terms.keys() == theirs.keys()
    for key, name in theirs.items():
        assert terms[key]["estimate"] == pytest.approx(params[name], rel=rel, abs=rel * errors[name]), name
        assert terms[key]["std_error"] == pytest.approx(errors[name], rel=rel), name


def spline(x, knots):
    """As Hmisc's rcspline.eval."""
    cube, t = (lambda knot: np.maximum(x - knot, 0) ** 3), knots
    curved = [
        cube(each)
        - cube(t[-2]) * (t[-1] - each) / (t[-1] - t[-2])
        + cube(t[-1]) * (t[-2] - each) / (t[-1] - t[-2])
        for each in t[:-2]
    ]
    return np.column_stack([x, *np.divide(curved, (t[-1] - t[0]) ** 2)])
