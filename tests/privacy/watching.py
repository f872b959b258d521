"""One site of a private job, with the rest of its cohort played by the test."""

import math
from dataclasses import dataclass, field
from unittest.mock import patch

import numpy as np
import pandas as pd

from p2pnode.models.analyses import dispatch
from p2pnode.models.errors import ModelError
from p2pnode.models.privacy import curator
from p2pnode.models.privacy.noise import discrete_gaussian
from p2pnode.models.seam import Site
from tests.learners.datasets import FEATURES
from tests.models.helpers import RecordingOwner, make_plan, site_rows

# Every private analysis, with each kind of label that it takes.
CASES = {
    "stats": ("stats", None, {}),
    "stats with bounds": ("stats", None, {"bounds": {"a": (-1, 1)}, "missing": "drop"}),
    "linear": ("linear", "amount", {}),
    "ridge": ("ridge", "amount", {"holdout": False}),
    "logistic": ("logistic", "sick", {"params": {"class_weight": "balanced"}}),
    "multinomial": ("logistic", "kind", {}),
    "poisson": ("poisson", "claims", {"exposure": "exposure", "params": {"alpha": 0}}),
    "trees": ("boosted-trees", "sick", {}),
    "trees of classes": ("boosted-trees", "kind", {}),
    "trees of amounts": ("boosted-trees", "amount", {}),
    "kmeans": ("kmeans", None, {"params": {"n_clusters": 3}}),
    "mlp": ("mlp", "kind", {"params": {"hidden_layer_sizes": (6, 4), "max_iter": 20}}),
    "mlp of amounts": ("mlp", "amount", {"params": {"activation": "tanh", "max_iter": 20}}),
}


def plan_for(case, frame, epsilon):
    model, label, options = CASES[case]
    return dispatch.check_plan(make_plan(frame, model, label, FEATURES, epsilon=epsilon, **options))


@dataclass
class Sent:
    operation: str
    what: str
    value: object  # a sum's is in the integers to which the noise is added
    sigma: float = 0.0
    noise: object = 0


@dataclass
class Partners:
    """They add nothing, and so see all that the site gives. Or else they answer from a script."""

    script: list | None = None
    lie: object = None
    size: int = 3
    sent: list = field(default_factory=list)
    answers: list = field(default_factory=list)
    sigma: float = 0.0  # and noise: of the site's last draw
    noise: object = 0
    ending: object = None

    def _answer(self, sent, honest):
        self.sent.append(sent)
        self.answers.append(honest if self.script is None else self.script[len(self.answers)])
        return self.answers[-1]

    def sum(self, what, values, *, magnitude, precision):
        assert precision == 0 and (np.abs(values) < 2.0**magnitude).all()
        total = np.rint(values) if self.lie is None else self.lie(np.rint(values))
        return self._answer(Sent("sum", str(what), values * 2.0**12, self.sigma, self.noise), total).copy()

    def agree(self, what, own, accept):
        return self._answer(Sent("agree", str(what), own.tolist()), own).copy()

    def union(self, what, names):
        names = {key: list(each) for key, each in names.items()}
        return self._answer(Sent("union", str(what), names), names)

    @property
    def sums(self):
        return [each for each in self.sent if each.operation == "sum"]

    @property
    def rest(self):
        """All that they saw but the values in sums."""
        shown = [(e.operation, e.what, len(e.value) if e.operation == "sum" else e.value) for e in self.sent]
        return shown, self.ending


def watch(plan, train, test, partners, **options):
    given = [train, test] if plan.holdout else [pd.concat([train, test]), test.iloc[:0]]
    return watch_rows(plan, site_rows(plan, *given, batch_rows=128), partners, **options)


def watch_rows(plan, rows, partners, *, seed=0, noise=1.0):
    """Run the site, with its noise scaled by `noise`. Gives the partners, who have seen it all."""

    def draw(key, size, bits):
        partners.sigma = 2.0**bits
        partners.noise = np.rint(noise * discrete_gaussian(key, size, bits)).astype(np.int64) if noise else 0
        return partners.noise

    owner = RecordingOwner([])
    with patch.object(curator, "discrete_gaussian", draw):
        try:
            outcome = dispatch.run(plan, Site(rows, seed.to_bytes(32), owner), partners)
            partners.ending = outcome.document, outcome.report, owner.rounds, owner.confirmed
        except ModelError as error:
            partners.ending = str(error)
    return partners


def losses(one, other):
    """The rho of each sum, from the distance between what two tables gave it before any noise."""
    pairs = zip(one.sums, other.sums, strict=True)
    return [math.fsum(np.square((a.value - b.value) / a.sigma)) / 2 for a, b in pairs]
