"""What an analyst asks of `train` or `stats`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from p2pnode.models.plan import Parameter, Solver


class Study(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The model and its columns."""

    model: str
    label: str | None = None
    features: tuple[str, ...] = ()
    positive: tuple[str, ...] = ()
    levels: dict[str, tuple[str, ...]] = {}
    missing: Literal["impute", "drop"] = "impute"
    exposure: str | None = None
    time: str | None = None
    solver: Solver = "auto"
    params: dict[str, Parameter] = {}
    holdout: bool = True
    inference: bool = False


class Partners(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Who should take part, and how long to wait for them."""

    named: tuple[str, ...] = ()
    parties: int | None = None
    min_parties: int | None = None
    deadline: Annotated[float, Meta(gt=0)] | None = None
    wait: bool = False
    local: bool = False
