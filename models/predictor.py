"""A fitted model as data: how it scores a row, and the link from scores to predictions. Exporters read it."""

from dataclasses import dataclass

from p2pnode.models.links import LinkFunction
from p2pnode.models.seam import Floats


@dataclass(frozen=True)
class LinearScores:
    coef: Floats  # outputs by standardised columns
    intercept: Floats  # by output


@dataclass(frozen=True)
class Predictor:
    scores: object  # LinearScores, or a type of the model's own that an exporter may know
    link: LinkFunction | None  # None if the scores are no mean, as for clusters
