"""Three ways in which a member gets its partners' rows from exact jobs, tried on private ones."""

import json

import numpy as np
import pandas as pd
import pytest

from p2pnode.models.neural import blurring
from tests.models.helpers import train

FEATURES = ["age", "pulse", "pressure", "weight"]


def patients(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.integers(40, 140, (rows, 4)), columns=FEATURES).astype(float)
    return frame.assign(y=random.integers(0, 2, rows))


PARTNERS = [patients(60, 1), patients(60, 2)]
THEIRS = pd.concat(PARTNERS)


def recovered(guesses, columns=FEATURES):
    """The partners' rows that are among the guesses, to the last digit."""
    return len(set(map(tuple, np.rint(guesses).tolist())) & set(map(tuple, THEIRS[columns].values.tolist())))


def scales(run):
    features = json.loads(run.document)["preprocessing"]["features"]
    return (np.array([each.get(key, 1.0) for each in features]) for key in ("mean", "std"))


@np.errstate(all="ignore")
def by_relu_crossings(epsilon):
    """When one row crosses a unit's boundary between two rounds, that unit's gradient jumps by the row."""
    units, params = 400, {"hidden_layer_sizes": (400,), "max_iter": 150, "random_state": 1}
    creeping = {"learning_rate_init": 1e-5, "local_steps": 1, "n_iter_no_change": 1000}
    options = {"epsilon": epsilon, "bounds": dict.fromkeys(FEATURES, (40, 140))} if epsilon else {}
    run = train(
        [patients(60, 0), *PARTNERS], "mlp", "y", params=params | ({} if epsilon else creeping), **options
    )
    first = slice(0, 5 * units) if epsilon else slice(1, 1 + 5 * units)
    layers = np.array(
        [each.value[first].reshape(5, units) for each in run.released if "gradient" in each.what]
    )
    steps = np.diff(np.roll(layers, -1, axis=1) if epsilon else layers, axis=0)  # the biases last
    jumps = (steps[1:-1] - (steps[:-2] + steps[2:]) / 2).transpose(0, 2, 1).reshape(-1, 5)
    clear = jumps[np.argsort(-np.abs(jumps[:, 4]))[:2000]]
    mean, std = scales(run)
    return recovered(clear[:, :4] / clear[:, 4:] * std + mean)


def by_classes_of_a_measurement(epsilon):
    """Made-up rows make each age a class. Under a huge penalty, its coefficients are its rows' sum."""
    ages, others = np.arange(40.0, 140.0), FEATURES[1:]
    own = patients(1200, 0).assign(age=np.repeat(ages, 12))
    named = {"age": tuple(f"{age:g}" for age in ages)}
    options = {"epsilon": epsilon, "bounds": dict.fromkeys(others, (40, 140))} if epsilon else {}
    run = train(
        [own, *PARTNERS], "logistic", "age", features=others, levels=named, params={"C": 1e-14}, **options
    )
    mean, std = scales(run)
    sums = np.reshape(json.loads(run.document)["parameters"]["coef"]["values"], (100, 3)) / 1e-14
    theirs = sums - ((own[others] - mean) / std).groupby(own.age).sum().values
    return recovered(np.column_stack([ages, theirs * std + mean]))


def by_steering(epsilon):
    """Made-up rows make the model a step. Two steps, on either side of a patient, differ by that patient."""
    partners = [PARTNERS[0].copy(), PARTNERS[1]]
    partners[0].loc[0, ["weight", "y"]] = [200.0, 1]
    target, base = partners[0].loc[0, FEATURES].values, patients(50_000, 0)
    apart = np.where(base.y, 1, -1) * np.random.default_rng(0).uniform(5, 6, len(base))

    def their_gradient(step):
        own = base.assign(weight=step + apart)
        report = train([own, *partners], "logistic", "y", batch_rows=65_536, epsilon=epsilon).report
        x = np.column_stack([np.ones(len(own)), own[FEATURES]])
        slopes, std = (np.array([report[key].get(name, 0.0) for name in FEATURES]) for key in ("coef", "std"))
        chances = 1 / (1 + np.exp(-np.clip(x @ np.append(report["intercept"], slopes), -500, 500)))
        return -x.T @ (chances - own.y.values) - np.append(0, slopes * std**2)

    difference = their_gradient(230) - their_gradient(170)
    return int((np.rint(difference[1:] / difference[0]) == target).all())


@pytest.mark.parametrize(
    ("attack", "exactly"), [(by_relu_crossings, 60), (by_classes_of_a_measurement, 25), (by_steering, 1)]
)
def test_a_whole_default_budget_gives_no_row_away(attack, exactly, monkeypatch):
    monkeypatch.setattr(blurring, "NOISE", 0)  # an exact network's own guard
    assert attack(None) >= exactly
    assert attack(4.0) == 0
