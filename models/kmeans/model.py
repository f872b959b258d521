"""k-means on secretly weighted cluster totals, from a start that is made of joint means and no row."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np

from p2pnode.models import draws
from p2pnode.models.errors import ModelError
from p2pnode.models.evaluation import Evaluation, Scored
from p2pnode.models.kmeans.clusters import MAX_CLUSTERS, Centroids, described, nearest
from p2pnode.models.kmeans.private import PrivateKMeans
from p2pnode.models.kmeans.search import START_INERTIA, TOTALS, TRIAL_COUNTS, TRIAL_TOTALS, Search, tally
from p2pnode.models.limits import FLOOR, MAX_ROUNDS, RAW_SQUARES
from p2pnode.models.model import Fit, Model, Parameters, Training
from p2pnode.models.plan import LabelUse, Plan
from p2pnode.models.predictor import Predictor
from p2pnode.models.preprocessing import Preprocessing, Table
from p2pnode.models.seam import Cohort, Floats, Release, Rows
from p2pnode.models.settings import Setting

MAX_STARTS = 100

FINAL_SIZES = Release("cluster sizes and inertia", "The exact size of each final cluster, and the inertia.")
TEST_INERTIA = Release(
    "inertia of the scored rows",
    "To score the model: the joint inertia about its centres, and about the mean.",
)


class KMeans(Model):
    label = "none"
    encoding = "one-hot"
    private_form = PrivateKMeans()
    settings: ClassVar[Mapping[str, Setting]] = {
        "n_clusters": Setting(int, 8, low=1, high=MAX_CLUSTERS),
        "n_init": Setting(int, "auto", low=1, high=MAX_STARTS, choices=("auto",)),
        "max_iter": Setting(int, 300, low=1, high=MAX_ROUNDS),
        "tol": Setting(float, 1e-4, high=1),
        "random_state": draws.RANDOM_STATE,
    }

    def disclosures(self, plan: Plan) -> list[Release]:
        return [TRIAL_COUNTS, TRIAL_TOTALS, START_INERTIA, FINAL_SIZES]

    def evaluation_releases(self, use: LabelUse) -> list[Release]:
        return [TEST_INERTIA]

    def fit(self, training: Training) -> Fit:
        wanted = training.settings["n_clusters"]
        if wanted * FLOOR > training.count:
            raise ModelError(
                f"A cluster needs {FLOOR} rows, so {training.count} joint training rows cannot form "
                f"{wanted}. Lower --param n_clusters."
            )
        search = Search.of(training)
        starts, converged = search.refine(search.start())
        centres = search.best([np.clip(each, *_ranges(training.preprocessing)) for each in starts])
        own = training.rows.add_up(partial(tally, centres))
        sizes, inertia = np.split(training.cohort.sum(FINAL_SIZES, own, **TOTALS), [-1])
        return described(training, centres, sizes, float(inertia[0]), search.history, converged)

    def predict(self, preprocessing: Preprocessing, parameters: Parameters, table: Table) -> Floats:
        return nearest(parameters["centres"], table.x)[0].astype(np.float64)

    def outputs(self, preprocessing: Preprocessing, parameters: Parameters, table: Table) -> dict[str, Any]:
        return {"prediction": self.predict(preprocessing, parameters, table).astype(np.int64)}

    def predictor(self, preprocessing: Preprocessing, parameters: Parameters) -> Predictor:
        return Predictor(Centroids(parameters["centres"]), None)

    def validate(self, preprocessing: Preprocessing, parameters: Parameters) -> None:
        centres = parameters["centres"]
        if centres.shape[1:] != (preprocessing.width,) or not len(centres) or preprocessing.label is not None:
            raise ValueError("its centres do not fit its columns")

    def score(self, preprocessing: Preprocessing, parameters: Parameters, table: Table) -> Scored:
        """The squared distances to the nearest centre, and to the joint mean."""
        return Scored(nearest(parameters["centres"], table.x)[1], np.square(table.x).sum(axis=1), {})

    def evaluate(self, preprocessing: Preprocessing, rows: Rows[Scored], cohort: Cohort) -> Evaluation:
        own = rows.add_up(lambda batch: np.array([batch.predicted.sum(), batch.y.sum()]))
        inertia, total = cohort.sum(TEST_INERTIA, own, **RAW_SQUARES).tolist()
        return Evaluation({"inertia": inertia, "explained": 1 - inertia / total if total else None})


def _ranges(preprocessing: Preprocessing) -> Floats:
    """Noise must not move a constant column, nor the share of a level or a flag beyond 0 and 1."""
    ends = [
        (np.arange(2) - each.mean) / each.scale if each.is_flag else np.array([-np.inf, np.inf])
        for each in preprocessing.columns()
    ]
    return np.where([bool(each.std) for each in preprocessing.columns()], np.transpose(ends), 0.0)
