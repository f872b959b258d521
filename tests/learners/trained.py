"""One small model of each kind, trained once for the tests that only use it."""

from functools import cache

import numpy as np

from tests.learners.datasets import FEATURES, mixed
from tests.models.helpers import train

_TREES = {"max_iter": 8, "max_leaf_nodes": 6}
_MLP = {"hidden_layer_sizes": (6, 4), "max_iter": 8, "learning_rate_init": 0.02}
_REVERSED = {"levels": {"sick": ("1", "0")}}

CASES = {
    "linear": ("linear", "amount", {}),
    "ridge": ("ridge", "amount", {}),
    "lasso": ("lasso", "amount", {}),
    "elastic-net": ("elastic-net", "amount", {}),
    "logistic": ("logistic", "sick", {}),
    "logistic reversed": ("logistic", "sick", _REVERSED),
    "threshold": ("logistic", "sick", {"threshold": 0.3}),
    "threshold reversed": ("boosted-trees", "sick", {"threshold": 0.3, "params": _TREES} | _REVERSED),
    "multinomial": ("logistic", "kind", {"levels": {"kind": ("low", "middle", "high")}}),
    "poisson": ("poisson", "claims", {}),
    "poisson rate": ("poisson", "claims", {"exposure": "exposure"}),
    "negative-binomial": ("negative-binomial", "claims", {}),
    "formula": (
        "logistic",
        None,
        {"formula": "sick ~ colour * a + rcs(stamp, 4) + log(exposure) + offset(time / 99)"},
    ),
    "formula rate": (
        "poisson",
        None,
        {"formula": "claims ~ 0 + grade + C(died):I(a^2)", "exposure": "exposure"},
    ),
    "formula cox": ("cox", None, {"formula": "Surv(time, died) ~ grade + sqrt(abs(a)) + offset(-exposure)"}),
    "formula mlp": (
        "mlp",
        None,
        {"formula": "amount ~ I(2^a / exposure^-1.5) + log10(time) + C(a > 0)", "params": _MLP},
    ),
    "formula tests": (
        "linear",
        None,
        {"formula": "amount ~ I(a >= 0 and colour != 'blue' or not time in (1, 2)) + log1p(exp(a))"},
    ),
    "formula powers": (
        "linear",
        None,
        {"formula": "amount ~ I(a^claims / 9^claims) + I((-0.5)^claims) + I(died^claims)"},
    ),
    "formula edges": (
        "linear",
        None,
        {"formula": "amount ~ a + I(claims / 10 > 0.3) + I(3 * claims / 49 == 3 / 49)"},
    ),
    "gamma": ("gamma", "time", {}),
    "cox": ("cox", "died", {"time": "time"}),
    "kmeans": ("kmeans", None, {"params": {"n_clusters": 4, "n_init": 1}}),
    "mlp number": ("mlp", "amount", {"params": _MLP | {"activation": "tanh"}}),
    "mlp reversed": ("mlp", "sick", {"params": _MLP | {"activation": "logistic"}} | _REVERSED),
    "mlp classes": ("mlp", "kind", {"params": _MLP, "levels": {"kind": ("middle",)}}),
    "trees number": ("boosted-trees", "amount", {"params": _TREES}),
    "trees reversed": ("boosted-trees", "sick", {"params": _TREES} | _REVERSED),
    "trees classes": ("boosted-trees", "kind", {"params": _TREES, "levels": {"kind": ("middle",)}}),
    "trees bare": ("boosted-trees", "sick", {"params": _TREES | {"min_samples_leaf": 5000}}),
}


@cache
def trained(case):
    model, label, options = CASES[case]
    return train([mixed()], model, label, features=FEATURES, **options)


def untidy():
    """New raw rows, with the columns in another order."""
    frame = mixed(200, seed=1)
    spellings = [" RED ", "dark GREEN", "GRÜN", "purple", "?", "NA", " ", "Blue\t"]
    frame.loc[: len(spellings) - 1, "colour"] = spellings
    frame.loc[10:13, "grade"] = ["1.0", " 2 ", "7", None]
    frame.loc[20:22, "stamp"] = np.nan
    return frame[frame.columns[::-1]]
