"""The models that this node has. Each is imported only when a job or a model file names it."""

import logging
import re
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from p2pnode.common.names import suggestion
from p2pnode.models.errors import ModelError
from p2pnode.models.options import COMMANDS, STUDY, TRAIN, is_a_model

if TYPE_CHECKING:
    from p2pnode.models.model import Model

log = logging.getLogger(__name__)

BUILT_IN = {
    "linear": "p2pnode.models.linear.gaussian:Linear",
    "ridge": "p2pnode.models.linear.gaussian:Ridge",
    "lasso": "p2pnode.models.linear.gaussian:Lasso",
    "elastic-net": "p2pnode.models.linear.gaussian:ElasticNet",
    "logistic": "p2pnode.models.linear.binomial:Logistic",
    "poisson": "p2pnode.models.linear.poisson:Poisson",
    "gamma": "p2pnode.models.linear.gamma:Gamma",
    "negative-binomial": "p2pnode.models.linear.negative_binomial:NegativeBinomial",
    "cox": "p2pnode.models.survival.cox:Cox",
    "mlp": "p2pnode.models.neural.mlp:MLP",
    "boosted-trees": "p2pnode.models.trees.boosting:BoostedTrees",
    "kmeans": "p2pnode.models.kmeans.model:KMeans",
}

GROUP = "p2pnode.models"  # of entry points
MAX_PLUGINS = 100  # so that an offer can list them all

_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")


def installed() -> list[str]:
    return sorted(BUILT_IN | _plugins())


def analyses() -> list[str]:
    """All that a job can name."""
    return sorted({*installed(), *COMMANDS, STUDY} - {TRAIN})


def is_built_in(analysis: str) -> bool:
    return analysis in BUILT_IN or not is_a_model(analysis)


def find(name: str) -> "Model":
    from p2pnode.models.model import Model

    if name in BUILT_IN:
        model: Model = resolve_name(BUILT_IN[name])()
        return model
    if name not in _plugins():
        raise ModelError(f"No model named {name!r} is installed here. {suggestion(name, installed())}")
    try:
        model = resolve_name(_plugins()[name])()
        if not isinstance(model, Model) or not model.label:
            raise TypeError("it is not a subclass of p2pnode.models.model.Model")
    except (Exception, SystemExit) as error:
        # Peers may be told this message, so the details, which can name local paths, go to the log.
        log.warning("The plug-in %s does not load: %s: %s", name, type(error).__name__, error)
        raise ModelError(
            f"The plug-in for the model {name!r} is broken ({type(error).__name__}). "
            "Install it again, or remove it, and restart the node."
        ) from error
    return model


@cache
def _plugins() -> dict[str, str]:
    """The object that each entry point names. Read once, so a running job's models stay what they were."""
    from importlib.metadata import distributions

    found: dict[str, str] = {}
    for package in distributions():
        try:
            points = list(package.entry_points.select(group=GROUP))
        except (TypeError, ValueError) as error:  # entry_points() would fail for all packages
            log.warning("The entry points of %s cannot be read: %s", package.name, error)
            continue
        for point in points:
            if is_built_in(point.name) or not _NAME.fullmatch(point.name) or len(found) == MAX_PLUGINS:
                log.warning(
                    "The plug-in %r is ignored: its name is taken or invalid, or too many", point.name
                )
            else:
                found.setdefault(point.name, point.value)
    return found
