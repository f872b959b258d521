"""What follows from the joint rows in bands of scores: curves, and the AUC's interval. Nothing is opened."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from p2pnode.models import reproducible
from p2pnode.models.confidence import REACH
from p2pnode.models.groups import merge_bins
from p2pnode.models.results.performance import Calibration, PrecisionRecall, Roc, ScoreCurves
from p2pnode.models.seam import Floats

ROC_POINTS = 100
CALIBRATION_POINTS = 10


@dataclass(frozen=True)
class Bands:
    """In rising order of score, and none empty."""

    rows: Floats
    positives: Floats
    predicted: Floats  # the total of the rows' probabilities
    lowest: Floats  # the log odds at which each begins

    def curves(self) -> ScoreCurves:
        fine, coarse = self._merged(ROC_POINTS), self._merged(CALIBRATION_POINTS)
        called, hits = fine.rows[::-1].cumsum(), fine.positives[::-1].cumsum()
        recall, false_alarms = (hits / hits[-1]).tolist(), called - hits
        thresholds = [1 / (1 + reproducible.exp(min(-each, 700.0))) for each in fine.lowest[:0:-1].tolist()]
        return ScoreCurves(
            Roc([0.0, *(false_alarms / false_alarms[-1]).tolist()], [0.0, *recall], [1.0, *thresholds, 0.0]),
            Calibration(
                (coarse.predicted / coarse.rows).tolist(),
                (coarse.positives / coarse.rows).tolist(),
                coarse.rows.astype(int).tolist(),
            ),
            PrecisionRecall((hits / called).tolist(), recall, [*thresholds, 0.0]),
        )

    def interval(self, auc: float) -> list[float] | None:
        """By DeLong's variance, with the rows of a band as ties. None if the bands show no spread."""
        classes, variance = (self.positives, self.rows - self.positives), 0.0
        for own, other in (classes, classes[::-1]):
            if (count := math.fsum(own)) < 2:
                return None
            places = (other.cumsum() - other / 2) / math.fsum(other)
            places -= reproducible.dot(own, places) / count
            variance += reproducible.dot(own, places * places) / (count * (count - 1))
        reach = REACH * math.sqrt(variance)
        return [max(auc - reach, 0.0), min(auc + reach, 1.0)] if reach > 1e-12 else None

    def _merged(self, points: int) -> "Bands":
        starts = merge_bins(self.rows, self.rows.sum() // points)
        rows, positives, predicted = (
            np.array([math.fsum(each[start:end]) for start, end in pairwise([*starts, len(each)])])
            for each in (self.rows, self.positives, self.predicted)
        )
        return Bands(rows, positives, predicted, self.lowest[starts])
