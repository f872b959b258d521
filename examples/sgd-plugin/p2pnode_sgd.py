"""Adds `train --model sgd`: a linear classifier with a smoothed hinge loss."""

from sklearn.linear_model import SGDClassifier

from p2pnode.models.incremental import Incremental
from p2pnode.models.settings import Setting


class SGD(Incremental):
    estimator = SGDClassifier(loss="modified_huber", learning_rate="invscaling", eta0=0.01)
    settings = {"alpha": Setting(float, 1e-4, high=1e3)}  # noqa: RUF012
