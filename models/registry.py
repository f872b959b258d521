"""The models that this node has. Each is imported only when a job or a model file names it."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from p2pnode.models.errors import ModelError
from p2pnode.models.names import suggestion

if TYPE_CHECKING:
    from p2pnode.models.model import Model

BUILT_IN = {
    "linear": "p2pnode.models.glm:Linear",
    "ridge": "p2pnode.models.glm:Ridge",
    "lasso": "p2pnode.models.glm:Lasso",
    "elastic-net": "p2pnode.models.glm:ElasticNet",
    "logistic": "p2pnode.models.glm:Logistic",
    "poisson": "p2pnode.models.glm:Poisson",
}


def installed() -> list[str]:
    return sorted(BUILT_IN)


def find(name: str) -> "Model":
    if name not in BUILT_IN:
        raise ModelError(f"No model named {name!r} is installed here. {suggestion(name, installed())}")
    model: Model = resolve_name(BUILT_IN[name])()
    return model
